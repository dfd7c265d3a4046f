"""On a few real tables, the models beat the trivial baselines. The scoreboard has the rest."""

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["steel_energy", "phishing", "football_result"])
def test_better_than_the_last_target_and_the_running_mean(corpus, name):
    X = pd.read_parquet(corpus / "models" / f"{name}.parquet")[:5000]
    y, X = X.pop("target"), X.drop(columns="time", errors="ignore")
    if name == "steel_energy":
        truth, power, found = y.to_frame(), 1, cs.regress(X, y).prediction[:, None]
    else:
        truth, power = pd.get_dummies(y).astype(float), 2
        found = cs.classify(X, y, classes=truth.columns).probabilities
    ours, last, mean = (
        (np.abs(np.asarray(each) - truth.to_numpy()) ** power)[50:].mean()
        for each in (found, truth.shift(), truth.expanding().mean().shift())
    )
    assert ours < min(last, mean)
