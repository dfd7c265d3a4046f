import numpy as np
import pytest

from clipsgd_jax.experiments import moving_mean, synthetic, tables
from clipsgd_jax.experiments.regret import Setup

pytestmark = pytest.mark.slow

# From an independent implementation with other random numbers: κ = 0.5, 100 rows corrupted,
# and α = 0, 0.2, 0.4, 0.6, 0.8.
REFERENCE = {
    "mean": [11290, 4744, 2302, 1466, 2286],
    "regression": [1703e3, 296e3, 52.5e3, 11.0e3, 6.70e3],
}


@pytest.mark.parametrize("task", REFERENCE)
def test_full_size_regret_matches_an_independent_implementation(task):
    result = Setup(seeds=3).run(task, "clipped_sgd").select(step_length=0.01, burst=1)
    assert result.median[:9:2] == pytest.approx(REFERENCE[task], rel=0.1)
    assert np.all(result.corruptions == 100)
    assert result.path_length == pytest.approx(np.full((11, 3), 100), rel=0.01)


def test_figure_1_matches_an_independent_implementation():
    regrets = [
        np.median(moving_mean.measure("gaussian", each).regret) for each in moving_mean.METHODS
    ]
    assert regrets == pytest.approx([1513, 11690, 5371], rel=0.05)


@pytest.mark.parametrize(
    ("reading", "length"), [("small-noise", 0.01), ("large-drift", 0.16), ("printed-drift", 1.6)]
)
def test_other_readings_scale_the_drift(reading, length):
    assert Setup(reading).step_length(0.5) == pytest.approx(length)


def test_tables_have_their_columns_and_a_row_for_each_setting(tmp_path):
    setup = Setup(steps=100, dimension=2, seeds=2, self_tuning_seeds=2, points=5)
    written = synthetic.regret_figures(tmp_path, setup)
    assert sum(path.read_bytes().startswith(b"\x89PNG") for path in written) == 3
    table = tables.read(tmp_path / "regret.csv")
    assert list(table) == [
        "task",
        "kappa",
        "corruptions",
        "method",
        "alpha",
        "median",
        "p05",
        "p95",
    ]
    assert table.distinct("method") == ["clipped_sgd", "baseline"]
    assert table.distinct("corruptions") == [0, 10]
    assert len(table["task"]) == 2 * 4 * 2 * (11 + 1)
    assert np.all((table["p05"] <= table["median"]) & (table["median"] <= table["p95"]))
    assert len(tables.read(tmp_path / "regret_self_tuning.csv")["task"]) == 2 * 4 * 2
