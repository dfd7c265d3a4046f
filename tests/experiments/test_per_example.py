import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "scripts" / "per_example.py"


def test_a_network_learns_through_corrupted_labels_only_if_each_example_is_clipped():
    pytest.importorskip("equinox")
    example = runpy.run_path(str(SCRIPT))
    each, mean = (
        example["train"](method, 0.3, 3.0, seed=0, steps=600)[-1]
        for method in ("per_example", "batch_mean")
    )
    constant = 0.5 + 0.25  # The variances of sin 2x and of xy/2.
    assert each < constant / 5
    assert mean > constant * 100
