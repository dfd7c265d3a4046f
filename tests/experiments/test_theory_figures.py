"""The experiments on the theory, at a small size, against what can be worked out on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from clipsgd_jax.experiments import adversaries, dimension, rates, tables, tuning
from clipsgd_jax.experiments.regret import Setup

pytestmark = pytest.mark.slow


def shrink(monkeypatch, module, **settings):
    for name, value in settings.items():
        monkeypatch.setattr(module, name, value)


def test_rates(tmp_path, monkeypatch):
    shrink(monkeypatch, rates, HORIZONS=(1000, 10_000), FITTED=2, SEEDS=4)
    regrets, exponents = map(tables.read, rates.reproduce(tmp_path)[:2])
    stationary = exponents.where(scenario="stationary")
    stationary = {name: column[:5] for name, column in stationary.items()}  # The paper's rules.
    assert_allclose(stationary["predicted"], [3 / 4, 2 / 3, 0.55, 8 / 9, 5 / 6], rtol=1e-6)
    # The error is about σ√(η/2) a row, and the start costs 1/η.
    alpha = stationary["alpha"]
    assert_allclose(stationary["median"], np.maximum(1 - alpha / 2, alpha), atol=0.08)
    misprint = exponents.where(rule="Corollary 4.8", scenario="drift")
    assert_allclose([misprint["misprinted"], misprint["predicted"]], [[2 / 3], [0.95]], rtol=1e-6)
    assert_allclose(exponents.where(scenario="printed")["median"], 1, atol=0.02)
    bounded = np.isfinite(regrets["bound_printed"])
    assert bounded.sum() == 26
    assert (regrets["p95"] < regrets["bound_printed"])[bounded].all()
    guarded = regrets.where(rule=rates.GUARDED)
    assert len(guarded["p95"]) == 8 and (guarded["p95"] < guarded["bound_proved"]).all()
    for rule in (rates.GUARDED, rates.UNGUARDED):
        assert (exponents.where(rule=rule)["median"] < 1).all()


def test_dimension(tmp_path, monkeypatch):
    shrink(monkeypatch, dimension, ROWS=2000, SEEDS=4, DIMENSIONS=(16, 256))
    by_dimension, by_diameter, noiseless, steps = map(
        tables.read, dimension.reproduce(tmp_path)[:4]
    )
    small, large = by_dimension.where(variance="fixed", corruptions=0)["median"]
    assert_allclose(large, small, rtol=0.1)
    assert np.ptp(by_diameter.where(rule="Theorem 5.1", corruptions=0)["median"][1:]) == 0
    assert np.isinf(noiseless.where(form="printed")["regret"]).all()
    # The flat coordinate moves 1/√2 of the path, and lags by M/m − 1 = 3 rows.
    assert_allclose(noiseless.where(form="repaired")["regret_per_path"][0], 3 / 2**0.5, rtol=0.01)
    # Above η = 2/M the steep coordinate swings for good: at η = 1/m, across the whole unit ball.
    assert (steps["regret"] > steps["bound_printed"]).tolist() == [False, False, True, True]
    assert_allclose(steps["regret"][-1], 2000, rtol=0.01)


def test_tuning(tmp_path, monkeypatch):
    setup = Setup(steps=200, dimension=4, seeds=2)
    shrink(monkeypatch, tuning, SETUP=setup, HORIZONS=[128, 256], DOUBLING_ALPHAS=(0.0,))
    shrink(monkeypatch, tuning, CASES=dict(list(tuning.CASES.items())[1:2]))
    grid, _, doubling, _, best = tuning.reproduce(tmp_path)
    drifting = tables.read(best).where(reading="printed-drift")["median"]
    assert drifting[0] < drifting[-1]
    pushed = tables.read(grid).where(task="mean", alpha=0)["median"]
    assert pushed[-1] > 2 * pushed[0]
    # At α = 0 both take the same steps, and differ only in how soon the clip level grows.
    assert_allclose(tables.read(doubling)["median"], 1, atol=0.1)


def test_adversaries(tmp_path, monkeypatch):
    periodic = {"periodic": adversaries.ADVERSARIES["periodic"]}
    shrink(monkeypatch, adversaries, SEEDS=2, BUDGETS=(0, 1000), ADVERSARIES=periodic)
    table, best = map(tables.read, adversaries.reproduce(tmp_path)[:2])

    def regret(method, outliers):
        return table.where(method=method, outliers=outliers, corruptions=1000)["median"]

    # A push of η·g fades over 1/η rows, so it costs about g: its size, or else λ.
    sizes, sigma = adversaries.SIZES, adversaries.SIGMA
    for outliers, size in sizes.items():
        assert_allclose(regret("plain_sgd", outliers), 1000 * size, rtol=0.1)
        assert regret("tightly_clipped", outliers) < 2 * 1000 * sigma
    assert_allclose(regret("clipped_sgd", "huge"), 1000 * 2 * 8192**0.25, rtol=0.1)
    guarded = table.where(method="guarded")
    assert (guarded["largest"] < guarded["bound"]).all()
    # From an independent implementation: α falls only where it lowers λ too.
    assert_allclose(best.where(rule="theorem_5_1")["median"], [0.6, 0.15], atol=0.051)
    assert np.diff(best.where(rule="fixed_beta")["median"]) >= 0
