import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.experiments import nab
from clipsgd_jax.experiments.mnist import average_precision

SERIES = nab.Series("group", np.zeros(1000), [(300, 399), (800, 899)])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], 0),
        ([300, 800], 100),
        ([149, 300, 301, 399], 50),  # Probation and repeats within a window are free.
        ([350], 25 * (1 + np.tanh(1.25) / np.tanh(2.5))),
        ([150, 799], -25 * 0.22),
        ([498], -25 * 0.11 * np.tanh(2.5)),
    ],
)
def test_the_standard_profile(rows, expected):
    assert nab.score([SERIES], [np.isin(np.arange(1000), rows)]) == pytest.approx(expected)


def test_the_default_alarms_on_nab(data_dir):
    corpus = nab.load(data_dir / "nab.tar.gz")
    assert nab.score(corpus, [cs.track(series.values).alarm for series in corpus]) >= 74


def test_the_joint_score_on_smd(data_dir):
    precisions = []
    for machine in ("1-6", "2-1", "3-4"):
        train, test = (
            np.loadtxt(data_dir / f"smd/machine-{machine}_{half}.csv.gz", delimiter=",", skiprows=1)
            for half in ("train", "test")
        )
        scores = cs.track(test[:, :-1], state=cs.track(train, joint=True).state).score
        precisions.append(average_precision(test[:, -1] > 0, scores))
    assert np.mean(precisions) >= 0.5
