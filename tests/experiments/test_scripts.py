import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("task", ["mean", "regression"])
def test_the_script_to_copy_makes_the_papers_sweep(task, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", str(tmp_path / "figure.png")])
    made = runpy.run_path(str(ROOT / "scripts" / f"{task}_sweep.py"))
    table = pd.read_csv(ROOT / "results" / "paper" / "regret.csv")
    rows = table[(table.task == task) & (table.method == "clipped_sgd") & (table.case == "paper")]
    published = rows.pivot(index="kappa", columns="alpha", values="median").loc[made["KAPPAS"]]
    np.testing.assert_allclose(made["result"].median, published, rtol=0.02)
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_self_tuning_trains_a_network_as_well_as_tuned_sgd(data_dir):
    script = runpy.run_path(str(ROOT / "scripts" / "mnist_classifier.py"))
    found = script["measure"](script["datasets"].mnist(data_dir), "clean", range(1))
    tuned = found.pop("SGD at its best rate")
    assert tuned > 92
    assert all(percent > tuned - 0.5 for name, percent in found.items() if name != "DoG")
