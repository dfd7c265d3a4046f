"""A key holds only the part of its cycle tables that its rows have filled."""

import pickle

import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.engine.paged import PAGE, Paged
from clipsgd_jax.engine.young import Young

HOURS = np.datetime64("2026-01-01T00") + np.arange(400).astype("m8[h]")
DAILY = 100 + 20 * np.sin(2 * np.pi * np.arange(400) / 24)


def bits(array):
    return np.ascontiguousarray(array).view(np.int64)


@pytest.mark.parametrize("shape", [(9, 7 * 20), (5, 3, 7 * 8), (4, 7)])
def test_it_holds_what_an_array_would(shape):
    random, plain, paged = np.random.default_rng(0), np.zeros(shape), Paged.zeros(shape)
    for _ in range(30):
        streams = random.permutation(len(plain))[: random.integers(len(plain))]
        new = random.choice([0, -0.0, np.nan, 2.5], plain[streams].shape, p=[0.97, *[0.01] * 3])
        before, earlier = plain.copy(), paged.copy()
        plain[streams] = paged[streams] = new
        assert (bits(paged[streams]) == bits(new)).all() and (bits(earlier) == bits(before)).all()
        assert (bits(pickle.loads(pickle.dumps(paged))) == bits(plain)).all()
        assert (bits(paged.every(7, 4)) == bits(plain[..., 4::7])).all()
        assert pickle.dumps(paged) == pickle.dumps(Paged.of(plain))
    assert (
        bits(paged[1:3].reshape(-1, shape[-1])) == bits(plain[1:3].reshape(-1, shape[-1]))
    ).all()
    assert not np.asarray(paged.grown(20))[len(plain) :].any()


def test_only_filled_pages_take_room():
    paged, table = Paged.zeros((1000, 100 * PAGE)), np.zeros(100 * PAGE)
    table[[0, -1]] = 1
    paged[np.arange(10)] = table
    assert paged.nbytes == 1000 * 100 * 4 + (1 + 20) * PAGE * 8


def test_a_young_vector_comes_back_to_the_bit():
    vector = np.array([0, -0.0, np.nan, 0, 3, 0])
    young = Young(vector)
    assert (bits(young) == bits(vector)).all() and [young[3], young[4], young[5]] == [0, 3, 0]


def test_a_burst_of_keys_costs_a_steady_one_nothing(tmp_path):
    burst = 600
    first = cs.track(DAILY[:300], time=HOURS[:300], keys=np.zeros(300, int)).state
    crowded = cs.track(
        np.ones(burst), time=HOURS[299].repeat(burst), keys=1 + np.arange(burst), state=first
    ).state
    cs.save(tmp_path / "state", crowded)
    assert (tmp_path / "state").stat().st_size < burst * 16_000  # A full key has 41,000 in tables.
    alone, beside = (
        cs.track(DAILY[300:], time=HOURS[300:], keys=np.zeros(100, int), state=state)
        for state in (first, cs.load(tmp_path / "state"))
    )
    np.testing.assert_array_equal(beside.expected, alone.expected)
    np.testing.assert_allclose(beside.expected, DAILY[300:], atol=0.5)

    tracker = cs.Tracker(state=crowded)
    assert sum(vector.nbytes for vector in tracker._job.vectors().by_key.values()) < burst * 16_000
    np.testing.assert_array_equal(
        tracker.state.in_use("cycles.table.array"), crowded.in_use("cycles.table.array")
    )
