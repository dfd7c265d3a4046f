import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from clipsgd_jax.experiments import lower_bounds, tables

pytestmark = pytest.mark.slow

T, SIZE = 10_000, 2.0
HARMONIC = np.append(0, np.cumsum(1 / np.arange(1, T + 2)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return tables.read(lower_bounds.reproduce(tmp_path_factory.mktemp("out"))[0])


def test_proposition_6_1(table):
    regret = table.where(construction="proposition_6_1")["regret"]
    assert_allclose(regret[0], T - HARMONIC[T], rtol=1e-6)
    assert_allclose(regret[:4], [9990.21, 19981.42, 10037.29, 232.27], atol=0.005)


@pytest.mark.parametrize("budget", lower_bounds.BUDGETS)
def test_two_worlds_match_their_closed_forms(table, budget):
    """Unclipped steps of 1/(t+1) give the sum of the samples over t+1."""

    def regrets(construction):
        row = table.where(
            construction=construction, corruptions=budget, method="eta=1/(t+1) lambda=inf"
        )
        return np.ravel([row["regret_world_a"], row["regret_world_b"]]) / SIZE

    t = np.arange(1, T + 1)
    lag = HARMONIC[T + 1] - 1
    fooled = np.sum(np.minimum(t, budget) / (t + 1))
    assert_allclose(regrets("proposition_2_6"), [fooled, lag], rtol=1e-6)
    late_lag = HARMONIC[T + 1] - HARMONIC[T + 1 - budget]
    assert_allclose(regrets("proposition_16_1"), [lag / 2, lag / 2 + budget - late_lag], rtol=1e-6)
    followed = np.sum(np.maximum(t - (T - budget), 0) / (t + 1))
    assert_allclose(regrets("section_11"), [budget - followed, followed], rtol=1e-6)


@pytest.mark.parametrize("build", lower_bounds.PAIRS)
def test_no_method_escapes_half_of_budget_times_size(table, build):
    rows = table.where(construction=build.__name__)
    assert len(rows["regret"]) == 20
    assert (rows["disputed_regret"] >= rows["corruptions"] * SIZE / 2 - 1e-6).all()

    (first, second), disputed, _ = build(50, 7, SIZE)
    seen = np.flatnonzero(disputed)[-1] + 1
    assert_array_equal(first.samples[:seen], second.samples[:seen])
    corrupted = [(each.samples != each.truth).any(axis=1).sum() for each in (first, second)]
    assert sorted(corrupted) == [0, 7]
