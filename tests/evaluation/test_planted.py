import numpy as np
import pytest

from evaluation.planted import Host


def test_incidents_are_sized_by_the_moves_of_the_series_less_its_cycle():
    rows = np.arange(40_000)
    values = 1000 + 100 * (rows % 10) + np.random.default_rng(0).normal(size=len(rows))
    found = Host(values, [10]).incidents(39_000, -1)
    assert sorted(found) == ["dip", "leak", "outage", "spike", "step", "stuck"]
    # The difference of two means of w standard Gaussians has the deviation √(2/w).
    usual = {width: 2.576 * np.sqrt(2 / width) for width in (1, 8, 64, 128)}
    last = {
        "spike": 4 * usual[1],
        "dip": 3 * usual[8],
        "step": 3 * usual[64],
        "leak": 9 * usual[128],
    }
    for kind, size in last.items():
        change = found[kind] - values[39_000:][: len(found[kind])]
        assert change[-1] == pytest.approx(-size, rel=0.15)
