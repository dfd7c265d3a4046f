"""The work that every program is given."""

import numpy as np

STEPS, DIMENSION, SEEDS = 10_000, 256, 30
ALPHAS = np.linspace(0, 1, 11, dtype=np.float32)
KAPPAS = np.array([0.5, 0.25, 0.15, 0], np.float32)

CLIP = 1e4  # Never reached on one stream, so peers that do not clip run the same algorithm.
SERIES, SERIES_ROWS, WINDOW = 4096, 1024, 100


def sweep_answer(regret: np.ndarray) -> np.ndarray:
    """The median of (α, κ, seed) regrets for α ≤ 0.8. Beyond that it depends much on the seeds."""
    return np.median(regret, axis=-1)[:9]


def stream(dimension: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Features, targets and a learning rate."""
    rows = min(1_000_000 // dimension, 100_000)
    features = np.random.default_rng(0).standard_normal((rows, dimension), np.float32)
    noise = np.random.default_rng(1).standard_normal(rows, np.float32)
    return features, features.sum(axis=1) * dimension**-0.5 + noise, 0.1 / dimension


def series(count: int = SERIES) -> np.ndarray:
    """Drifting series with heavy tails, one in each column."""
    random = np.random.default_rng(0)
    drift = random.normal(0, 0.05, (SERIES_ROWS, count)).cumsum(axis=0)
    return 100 + drift + random.standard_t(3, drift.shape)
