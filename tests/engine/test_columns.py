"""Many joint columns run as lanes, and each is still tracked as it would be alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.engine import columns, driver
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import Settings

WIDTH, ROWS = columns.FEWEST + 2, 300


@pytest.mark.parametrize("count, lanes", [(1, 8), (8, 8), (19, 24)])
def test_a_step_over_lanes_is_the_step_of_each_column(count, lanes):
    random = np.random.default_rng(count)
    state, values = random.integers(0, 9, (count, 3)), random.integers(0, 9, count)

    def step(held, value):
        return held + value, jnp.max(held) * value

    after, found = jax.jit(columns.over_columns(step))(columns.as_lanes(state), values)
    assert after.shape == (3, lanes)
    np.testing.assert_array_equal(columns.as_columns(after, count), state + values[:, None])
    np.testing.assert_array_equal(found, state.max(axis=1) * values)


@pytest.mark.slow
def test_dated_columns_of_two_keys_are_tracked_as_they_are_alone_and_in_chunks():
    random, hours = np.random.default_rng(0), np.arange(ROWS)
    phases = 2 * np.pi * (hours[:, None] / 24 + random.random((1, WIDTH)))
    values = 100 + 20 * np.sin(phases) + random.standard_t(3, (ROWS, WIDTH))
    values[random.random(values.shape) < 0.05] = np.nan
    time = np.datetime64("2026-01-01T00") + hours.astype("m8[h]")
    keys = (hours >= 200).astype(int)

    def track(rows, **options):
        return cs.track(values[rows], time=time[rows], **options)

    whole = track(slice(None), keys=keys, joint=True)
    for key in (0, 1):
        alone = track(keys == key)
        for name in ("estimate", "expected", "lower", "upper"):
            found = getattr(whole, name)[keys == key]
            np.testing.assert_allclose(found, getattr(alone, name), rtol=1e-7, err_msg=name)
    first = track(slice(77), keys=keys[:77], joint=True)
    rest = track(slice(77, None), keys=keys[77:], state=first.state)
    np.testing.assert_array_equal(rest.expected, whole.expected[77:])
    np.testing.assert_array_equal(rest.score, whole.score[77:])


def test_the_block_of_a_call_grows_no_faster_than_the_columns():
    def values_in_a_block(width):
        monitor = assembly.for_settings(Settings(kind="track", columns=width, joint=True))
        return width * driver._steps(monitor, 1, width)

    assert values_in_a_block(1000) <= 10 * values_in_a_block(100)
