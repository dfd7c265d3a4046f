import numpy as np
import pytest

from clipsgd_jax.experiments import moving_mean, synthetic, tables
from clipsgd_jax.experiments.regret import Panel, Setup

pytestmark = pytest.mark.slow

# From an independent implementation with other random numbers: κ = 0.5, 100 rows corrupted,
# and α = 0, 0.2, 0.4, 0.6, 0.8.
REFERENCE = {
    "mean": [11290, 4744, 2302, 1466, 2286],
    "regression": [1703e3, 296e3, 52.5e3, 11.0e3, 6.70e3],
}


@pytest.mark.parametrize("task", REFERENCE)
def test_full_size_regret_matches_an_independent_implementation(task):
    setup = Setup(seeds=3)
    result, at = setup.run(task, "clipped_sgd"), setup.panels(task).index(Panel("paper", 0.5))
    assert result.median[at, :9:2] == pytest.approx(REFERENCE[task], rel=0.1)
    assert np.all(result.corruptions[at] == 100)
    assert result.path_length[at] == pytest.approx(np.full((11, 3), 100), rel=0.01)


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
    setup = Setup(steps=100, dimension=2, seeds=2, self_tuning_seeds=2, search_seeds=2, points=5)
    written = synthetic.regret_figures(tmp_path, setup)
    assert sum(path.read_bytes().startswith(b"\x89PNG") for path in written) == 3
    table = tables.read(tmp_path / "regret.csv")
    assert list(table) == [
        "task",
        "case",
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
    assert len(table["task"]) == 2 * 4 * 3 * (11 + 1)
    assert np.all((table["p05"] <= table["median"]) & (table["median"] <= table["p95"]))
    others = tables.read(tmp_path / "regret_self_tuning.csv")
    assert others.distinct("method") == ["best_beta", "self_tuning", "idle"]
    assert len(others["task"]) == 2 * 4 * 3 * 3

    def least(**labels):
        """The best α's regret in each panel."""
        return table.where(method="clipped_sgd", **labels)["median"].reshape(-1, 11).min(axis=1)

    # The search includes the paper's β, and here it sees all the seeds.
    assert np.all(others.where(method="best_beta")["median"] <= 1.001 * least())
    assert np.all(least(case="outliers") > least(task="mean", case="paper"))
    assert np.all(least(case="printed-drift") > least(task="regression", case="paper"))


def test_a_reading_is_not_drawn_twice():
    assert {panel.case for panel in Setup("printed-drift").panels("regression")} == {
        "clean",
        "paper",
    }
