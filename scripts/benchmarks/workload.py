"""The work that every program is given."""

import numpy as np

STEPS, DIMENSION, SEEDS = 10_000, 256, 30
ALPHAS = np.linspace(0, 1, 11, dtype=np.float32)
KAPPAS = np.array([0.5, 0.25, 0.15, 0], np.float32)

CLIP = 1e4  # Never reached on one stream, so peers that do not clip run the same algorithm.
SERIES_ROWS, WINDOW = 1024, 100
DAY = 24  # In rows of an hour.


def sweep_answer(regret: np.ndarray) -> np.ndarray:
    """The median of (α, κ, seed) regrets for α ≤ 0.8. Beyond that it depends much on the seeds."""
    return np.median(regret, axis=-1)[:9]


def stream(dimension: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Features, targets and a learning rate."""
    rows = min(1_000_000 // dimension, 100_000)
    features = np.random.default_rng(0).standard_normal((rows, dimension), np.float32)
    noise = np.random.default_rng(1).standard_normal(rows, np.float32)
    return features, features.sum(axis=1) * dimension**-0.5 + noise, 0.1 / dimension


def series(count: int, rows: int = SERIES_ROWS, cycle: int = 0) -> np.ndarray:
    """Drifting series with heavy tails, one in each column, with a cycle of that many rows."""
    random = np.random.default_rng(0)
    drift = random.normal(0, 0.05, (rows, count)).cumsum(axis=0)
    shape = 10 * np.sin(2 * np.pi * np.arange(rows) / cycle)[:, None] if cycle else 0
    return 100 + drift + shape + random.standard_t(3, drift.shape)


def times(rows: int, unit: str = "h") -> np.ndarray:
    """One to each of NumPy's units, such as "h" or "D"."""
    return np.datetime64("2026-01-01T00:00") + np.arange(rows).astype(f"m8[{unit}]")


def table(width: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Features in different units, and targets with drifting weights and heavy tails."""
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, width))
    weights = 1 + random.normal(0, 0.002, features.shape).cumsum(axis=0)
    targets = np.vecdot(features, weights) + random.standard_t(3, rows)
    return features * np.geomspace(0.1, 100, width), targets


def curved(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function (1991): curves and an interaction, in five features of ten."""
    random = np.random.default_rng(0)
    a, b, c, d, e, *_ = (features := random.random((rows, 10))).T
    targets = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return features, targets + random.standard_normal(rows)


def as_dicts(features: np.ndarray) -> list[dict[int, float]]:
    """Rows as river takes them."""
    return [dict(enumerate(row)) for row in features.tolist()]


def as_examples(features: np.ndarray, targets: np.ndarray) -> list[str]:
    """Rows as Vowpal Wabbit takes them."""
    line = " ".join(["%.9g |", *(f"{j}:%.9g" for j in range(features.shape[1]))])
    return [line % tuple(row) for row in np.column_stack([targets, features]).tolist()]
