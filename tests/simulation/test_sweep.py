import math
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clipsgd_jax as cs
from clipsgd_jax.data.runs import percentile
from clipsgd_jax.simulation import batches

s = cs.streams
STILL = s.Mean(1, noise=s.Gaussian(0.0), start=1.0)
CONSTANT = cs.ClippedSGD(cs.losses.mean, 0.5, 10.0)
RATES = {"learning_rate": [0.1, 0.25, 0.5, 0.75, 1.0]}


def doubling(alpha=0.5):
    return cs.ClippedSGD(
        cs.losses.mean, cs.schedules.DoublingRate(alpha), cs.schedules.DoublingClip()
    )


def walk(kappa=0.5):
    return s.Mean(3, s.PowerWalk(kappa, 60))


def bursts(burst=1):
    return s.Corruption(s.Every(10, burst), s.Constant(9.0))


def still_regret(rates, steps):
    return np.array([sum((1 - rate) ** t for t in range(1, steps + 1)) for rate in rates])


@pytest.mark.parametrize("batch_size", [None, 4])
def test_each_cell_is_the_simulation_with_its_setting_and_seed(batch_size):
    grid = {"kappa": [0, 0.9], "alpha": [0.2, 0.5, 1], "burst": [0, 3]}
    options = {"steps": 60, "points": 4}
    result = cs.sweep(
        doubling(),
        walk(),
        grid,
        seeds=[5, 2, 9],
        adversary=bursts(),
        batch_size=batch_size,
        **options,
    )
    assert {name: values.tolist() for name, values in result.axes.items()} == grid
    for index in np.ndindex(2, 3, 2, 3):
        kappa, alpha, burst, seed = (
            v[i] for v, i in zip([*grid.values(), [5, 2, 9]], index, strict=True)
        )
        one = cs.simulate(
            doubling(float(alpha)),
            walk(float(kappa)),
            seed=seed,
            adversary=bursts(burst),
            **options,
        )
        assert result.curve[index] == pytest.approx(np.asarray(one.curve), rel=1e-5)
        assert result.path_length[index] == pytest.approx(float(one.path_length), rel=1e-5)
        assert result.corruptions[index] == 6 * burst
    assert result.median == pytest.approx(np.median(result.regret, axis=-1))
    assert result.p05 == pytest.approx(np.percentile(result.regret, 5, axis=-1))
    assert result.p95 == pytest.approx(np.percentile(result.regret, 95, axis=-1))
    assert np.array_equal(result.select(kappa=0.3 * 3, burst=3).regret, result.regret[1, :, 1])


@pytest.mark.parametrize("batch_size", [None, 5])
def test_a_sweep_compiles_once_and_new_values_compile_nothing(compilations, batch_size):
    options = {"steps": 17, "batch_size": batch_size}
    cs.sweep(
        doubling(), walk(), {"alpha": [0.1, 0.2, 0.3], "kappa": [0.1, 0.2]}, seeds=3, **options
    )
    assert len(compilations) == 1
    grid = {"alpha": np.array([0.9, 0.8, 0.7]), "kappa": [0, 1]}
    cs.sweep(
        doubling(), s.Mean(3, s.PowerWalk(0.5, 99), start=4.0), grid, seeds=[7, 8, 9], **options
    )
    assert len(compilations) == 1


@pytest.mark.parametrize(
    "estimator", [CONSTANT, cs.from_optax(cs.losses.mean, optax.sgd, learning_rate=1)]
)
def test_regret_has_its_closed_form_and_the_best_setting_is_named(estimator):
    result = cs.sweep(estimator, STILL, RATES, steps=8, seeds=2)
    assert result.median == pytest.approx(still_regret(RATES["learning_rate"], 8), rel=1e-5)
    assert result.best == {"learning_rate": 1.0}
    assert result.rows()[-1] == {"learning_rate": 1.0, "median": 0, "p05": 0, "p95": 0}


def test_a_sweep_keeps_float64():
    with jax.enable_x64():
        result = cs.sweep(CONSTANT, STILL, RATES, steps=8, seeds=2)
    assert result.median == pytest.approx(still_regret(RATES["learning_rate"], 8), rel=1e-13)


def test_the_self_tuning_estimator_can_be_swept():
    adversary = s.Corruption(s.Every(100, 10), s.Constant(1000.0))
    grid = {"patience": [3, 20]}
    result = cs.sweep(
        cs.SelfTuning(cs.losses.mean), s.Mean(1), grid, steps=300, seeds=2, adversary=adversary
    )
    assert result.best == {"patience": 20}  # Only the longer patience outlasts a burst.


def test_names_in_a_tuple_move_together():
    grid = {("learning_rate", "start"): [(0.5, 2.0), (0.25, 4.0)]}
    result = cs.sweep(CONSTANT, STILL, grid, steps=8, seeds=1)
    assert result.median == pytest.approx(still_regret([0.5, 0.25], 8) * [2, 4])
    assert result.best == {"learning_rate": 0.5, "start": 2.0}


def test_a_run_that_diverged_counts_as_the_worst():
    plain = cs.ClippedSGD(cs.losses.mean, 0.5, math.inf)
    result = cs.sweep(plain, STILL, {"learning_rate": [1e6, 0.5]}, steps=50, seeds=2)
    assert result.median[0] == np.inf
    assert result.best == {"learning_rate": 0.5}
    assert percentile(np.array([1, 2, 3, 4, np.nan]), 50) == 3
    assert percentile(np.array([1, 2, 3, 4, np.nan]), 95) == np.inf


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"alpah": [1]}, {}, "did you mean 'alpha'"),
        ({"dimension": [1, 2]}, {}, "needs a sweep for each value"),
        ({"scale": [1]}, {}, "ambiguous.*estimator.clip_norm.scale, stream.noise.scale"),
        ({"learning_rate": [1]}, {}, "sweep one of estimator.learning_rate.alpha"),
        ({"alpha": [1], "learning_rate.alpha": [1]}, {}, "twice"),
        ({"alpha": [0.5, -1]}, {}, "alpha must be finite and not negative, got -1"),
        ({"noise.scale": [1, np.nan]}, {}, "scale must be finite"),
        ({"alpha": []}, {}, "at least one value"),
        ({"alpha": 0.5}, {}, "at least one value"),
        ({"alpha": ["a"]}, {}, "list of numbers"),
        ({("alpha", "beta"): [1, 2]}, {}, "rows with 2 values"),
        ([0.5], {}, "maps names to values"),
        ({}, {"seeds": 0}, "seeds must be from 1"),
        ({}, {"seeds": [0.5]}, "seeds must be given as integers"),
        ({}, {"batch_size": 0}, "batch_size must be from 1"),
        (dict.fromkeys(["alpha", "beta", "kappa"], range(1000)), {}, "exceed the limit"),
    ],
)
def test_mistakes_are_named(grid, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.sweep(doubling(), walk(), grid, steps=5, **options)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), st.integers(1, 200), st.integers(1, 5))
def test_tiles_fit_their_budget_and_cover_the_grid(shape, runs, devices):
    tile = batches.tile_shape(shape, range(len(shape)), runs, devices)
    assert math.prod(tile) <= runs
    covered = np.zeros(shape, bool)
    for positions in batches.tiles(shape, tile):
        covered[np.ix_(*positions)] = True
    assert covered.all()


def test_an_uneven_grid_is_shared_among_three_devices():
    program = f"""
import jax, clipsgd_jax as cs
assert len(jax.devices()) == 3
stream = cs.streams.Mean(1, noise=cs.streams.Gaussian(0.0), start=1.0)
result = cs.sweep(cs.ClippedSGD(cs.losses.mean, 0.5, 10.0), stream, {RATES}, steps=8, seeds=7)
print(*result.regret.ravel())
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    expected = still_regret(RATES["learning_rate"], 8).repeat(7)
    assert np.array(printed.split(), float) == pytest.approx(expected, rel=1e-5)


class TestCheckpoint:
    def sweep(self, folder, estimator=CONSTANT, grid=RATES, **options):
        options = {"steps": 8, "seeds": 2, "batch_size": 2} | options
        return cs.sweep(estimator, STILL, grid, checkpoint=folder, **options)

    def test_an_interrupted_sweep_resumes_even_with_another_batch_size(
        self, tmp_path, compilations
    ):
        def interrupt(done, total):
            if done >= 4:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.sweep(tmp_path, progress=interrupt)
        seen = []
        result = self.sweep(tmp_path, batch_size=3, progress=lambda *counts: seen.append(counts))
        assert 4 <= seen[0][0] < 10
        assert seen[-1] == (10, 10)
        expected = still_regret(RATES["learning_rate"], 8).repeat(2)
        assert result.regret.ravel() == pytest.approx(expected, rel=1e-5)
        compilations.clear()
        assert np.array_equal(self.sweep(tmp_path, batch_size=7).regret, result.regret)
        assert not compilations

    @pytest.mark.parametrize(
        "change",
        [
            {"steps": 9},
            {"seeds": [0, 2]},
            {"grid": {"learning_rate": [0.1, 0.25, 0.5, 0.75, 0.9]}},
            {"estimator": cs.ClippedSGD(cs.losses.mean, 0.5, 11.0)},
            {"estimator": cs.ClippedSGD(lambda at, x: 2 * cs.losses.mean(at, x), 0.5, 10.0)},
        ],
    )
    def test_another_sweep_is_refused_and_loses_nothing(self, tmp_path, change):
        self.sweep(tmp_path)
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(ValueError, match="holds another sweep"):
            self.sweep(tmp_path, **change)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    def test_a_damaged_batch_is_named_and_can_be_run_again(self, tmp_path):
        whole = self.sweep(tmp_path)
        path = min(tmp_path.iterdir())
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            self.sweep(tmp_path)
        path.unlink()
        assert np.array_equal(self.sweep(tmp_path).regret, whole.regret)
