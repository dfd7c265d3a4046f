import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clipsgd_jax as cs
from clipsgd_jax import adversaries, schedules, streams

ROWS = 100
RATE, LEVEL = schedules.DoublingRate(0.5), schedules.DoublingClip(0.25)
ESTIMATOR = cs.ClippedSGD(cs.losses.mean, RATE, LEVEL)
HORIZONS = 2.0 ** np.ceil(np.log2(np.arange(1, ROWS + 1)))


def attacked_rows(adversary, seed=0):
    state = ESTIMATOR.init(0.0)
    result = adversaries.attack(ESTIMATOR, state, np.zeros(ROWS), adversary=adversary, seed=seed)
    return (np.flatnonzero(result.corrupted) + 1).tolist()


def test_timing_of_the_simple_adversaries():
    assert attacked_rows(adversaries.Periodic(3, ROWS)) == [34, 67, 100]
    assert attacked_rows(adversaries.Periodic(0, ROWS)) == []
    assert len(attacked_rows(adversaries.Periodic(500, ROWS))) == ROWS
    assert attacked_rows(adversaries.Burst(3, start=7)) == [7, 8, 9]
    assert attacked_rows(adversaries.AlongError(3, start=7, period=10)) == [7, 17, 27]


def test_random_spends_its_budget_evenly():
    chosen = np.array([attacked_rows(adversaries.Random(20, ROWS), seed) for seed in range(100)])
    assert chosen.shape == (100, 20)
    assert_allclose(np.histogram(chosen, bins=4, range=(0.5, 100.5))[0], 500, rtol=0.15)


@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 0.25), (0.1, 0.4), (0.3, 0.3)])
@pytest.mark.parametrize("budget", [0, 5, 50])
def test_largest_steps_are_those_that_sorting_finds(alpha, beta, budget):
    settings = schedules.DoublingRate(alpha), schedules.DoublingClip(beta)
    expected = np.sort(np.argsort(-(HORIZONS ** (beta - alpha)), kind="stable")[:budget]) + 1
    assert attacked_rows(adversaries.LargestSteps(budget, ROWS, *settings)) == expected.tolist()


@pytest.mark.parametrize(
    ("loss", "start", "samples", "end"),
    [
        (cs.losses.mean, np.array([3.0, 4.0]), np.zeros((5, 2)), [6, 8]),
        (cs.losses.mean, {"a": 3.0, "b": 4.0}, {"a": np.zeros(5), "b": np.zeros(5)}, [6, 8]),
        (cs.losses.linear_regression, np.array([3.0, 4.0]), (np.ones((5, 2)), np.ones(5)), [6, 8]),
        (
            cs.losses.linear_regression,
            np.array([[1.0, 3.0], [0.0, 4.0]]),
            (np.ones((5, 2), int), np.ones((5, 2), int)),
            [1, 6, 0, 8],
        ),
    ],
)
def test_each_push_adds_the_whole_limit_to_the_error(loss, start, samples, end):
    estimator = cs.ClippedSGD(loss, 0.5, 2.0)
    truth = jax.tree.map(lambda leaf: np.zeros((5, *np.shape(leaf))), start)
    pusher = adversaries.AlongError(5)
    result = adversaries.attack(
        estimator, estimator.init(start), samples, adversary=pusher, truth=truth
    )
    assert_allclose(np.ravel(jax.tree.leaves(result.state.params)), end, atol=1e-4)


BUILDERS = {
    "periodic": lambda budget, size: adversaries.Periodic(budget, ROWS, streams.Constant(size)),
    "random": lambda budget, size: adversaries.Random(budget, ROWS, streams.Constant(-size)),
    "burst": lambda budget, size: adversaries.Burst(budget, 9, streams.Constant(size)),
    "along": lambda budget, size: adversaries.AlongError(budget, size=size),
    "largest": lambda budget, size: adversaries.LargestSteps(budget, ROWS, RATE, LEVEL, size),
}


@pytest.mark.parametrize(
    ("name", "loss", "stream"),
    [(name, cs.losses.mean, streams.Mean) for name in BUILDERS]
    + [(name, cs.losses.linear_regression, streams.Regression) for name in ("random", "along")],
)
def test_no_adversary_moves_the_estimate_past_the_limit(name, loss, stream):
    generator = np.random.default_rng(0)
    budgets = generator.integers(0, 90, 60)
    sizes = np.append(10 ** generator.uniform(0, 38, 58), [np.inf, np.nan])
    source = stream(3, streams.RandomWalk(0.1), streams.Pareto(2.1))

    def play(seed, budget, size):
        estimator, adversary = cs.ClippedSGD(loss, RATE, LEVEL), BUILDERS[name](budget, size)
        return cs.simulate(
            estimator, source, steps=ROWS, seed=seed, adversary=adversary, points=ROWS
        )

    result = jax.vmap(play)(np.arange(60), budgets, sizes)
    assert_array_equal(result.corruptions, budgets)
    moves = np.linalg.norm(np.diff(result.estimate, axis=1, prepend=0), axis=2)
    assert_allclose((moves / (2 * HORIZONS**-0.25)).max(), 1, atol=2e-5)


def test_a_user_adversary_with_a_swept_budget():
    @cs.component
    class Freeze(adversaries.Budgeted):
        def strikes(self, key, t, spent, draw, params):
            return jnp.linalg.norm(params - draw.truth) > 1

        def corrupt(self, key, draw, params):
            return params

    stream = streams.Mean(1, noise=streams.Gaussian(0.0), start=5.0)
    estimator = cs.ClippedSGD(cs.losses.mean, 1.0, 100.0)
    result = cs.sweep(
        estimator, stream, {"budget": [0, 3, 7]}, steps=10, seeds=1, adversary=Freeze(0)
    )
    assert_allclose(result.median, [0, 15, 35])


def test_the_attacked_rows_replay_to_the_same_state():
    rows = np.random.default_rng(1).normal(size=(ROWS, 2))
    rows[3] = np.nan
    state = ESTIMATOR.init(np.zeros(2))
    result = adversaries.attack(ESTIMATOR, state, rows, adversary=adversaries.AlongError(9, 50))
    assert result.corrupted.sum() == 9
    assert_allclose(result.error[:49], 0, atol=1e-6)
    replayed, _ = cs.run(ESTIMATOR, state, result.samples)
    assert_allclose(replayed.params, result.state.params, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: adversaries.Burst(-1), "budget"),
        (lambda: adversaries.Random(2.5, 10), "budget"),
        (lambda: adversaries.Periodic(1, 0), "horizon"),
        (lambda: adversaries.AlongError(1, size=0.0), "size"),
    ],
)
def test_bad_settings_are_named(build, name):
    with pytest.raises(ValueError, match=name):
        build()
