from pathlib import Path

import numpy as np
import pytest

from clipsgd_jax.cli.grid import Grid
from clipsgd_jax.cli.standardiser import Standardiser

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).normal(size=(3, 3000))


def test_real_units_give_the_error_of_the_noise(clipsgd, write):
    features = {"a": 1.7e9 + 1e4 * NOISE[0], "b": 1e-6 * NOISE[1], "constant": np.ones(3000)}
    features["a"][0] = 1e30
    target = 5e4 + 300 * NOISE[0] - 200 * NOISE[1] + 20 * NOISE[2]
    write("m.csv", **features, y=target)
    result = clipsgd("sweep m.csv --target y --plot grid.png")
    assert len(result.rows) == 88
    assert 20 * np.sqrt(2 / np.pi) < result.column("loss").min() < 35
    assert (
        f"previous target): mean absolute error {np.abs(np.diff(target)).mean():.4g}" in result.err
    )
    assert Path("grid.png").exists()


def test_a_two_valued_target_is_classified(clipsgd, write):
    labels = np.where(NOISE[0] > 0, "UP", "DOWN")
    write("m.csv", x=1e5 + NOISE[0], y=labels)
    result = clipsgd("sweep m.csv --target y --alphas 0.2,0.4 --clip-norms 1 4 --out grid.csv")
    table = np.genfromtxt("grid.csv", delimiter=",", names=True)
    assert table[["alpha", "clip_norm"]].tolist() == [(0.2, 1), (0.2, 4), (0.4, 1), (0.4, 4)]
    assert table["accuracy"].min() > 0.95
    assert f"best: alpha {table['alpha'][table['loss'].argmin()]:g}" in result.out
    assert f"accuracy {np.mean(labels[1:] == labels[:-1]):.1%}" in result.out.splitlines()[1]


def test_scores_match_a_plain_loop_however_rows_arrive():
    features, target = NOISE[:2, :400].T, (NOISE[0] + NOISE[2] > 0)[:400] * 1.0
    center, spread = Standardiser(2).before_each(features)
    standard = np.divide(features - center, spread, out=np.zeros((400, 2)), where=spread > 0)
    weights, losses = np.zeros(3), []
    for row, (x, y) in enumerate(
        zip(np.c_[standard.clip(-6, 6), np.ones(400)], target, strict=True)
    ):
        probability = 1 / (1 + np.exp(-x @ weights))
        losses.append(-np.log(probability if y else 1 - probability))
        gradient = (probability - y) * x
        rate = 2 ** (-0.5 * np.ceil(np.log2(row + 1)))
        weights -= rate * gradient * min(1, 0.7 / np.linalg.norm(gradient))
    grid = Grid([0.5], [0.7], 2, classify=True)
    for piece in np.split(np.arange(400), [1, 7, 250]):
        grid.add(features[piece], target[piece])
    assert grid.finish()[0][0, 0] == pytest.approx(np.mean(losses[1:]), rel=1e-9)


def test_each_key_is_scored_as_if_it_were_alone(clipsgd, write):
    keys = np.random.default_rng(1).choice(["=web", "db", "few"], 400, p=[0.55, 0.42, 0.03])
    keys[-1] = "one"
    x = NOISE[0, :400]
    y = np.where(keys == "db", 1e4 - 500 * x, x) + 0.1 * NOISE[1, :400]
    write("m.csv", loss=keys, x=x, y=y)
    options = "--target y --alphas 0.3 0.6 --clip-norms 2"
    result = clipsgd(f"sweep m.csv --by loss {options} --plot grid.png")
    assert list(result.rows[0]) == ["loss_2", "alpha", "clip_norm", "loss", "rms_error"]
    found = np.array([row["loss_2"] for row in result.rows])
    assert sorted(set(found)) == ["'=web", "db", "few", "one"]
    assert np.isnan(result.column("loss")[found == "one"]).all()
    assert "[one] too few rows" in result.err

    write("db.csv", x=x[keys == "db"], y=y[keys == "db"])
    alone = clipsgd(f"sweep db.csv {options}")
    for name in ("loss", "rms_error"):
        assert result.column(name)[found == "db"] == pytest.approx(alone.column(name), rel=1e-9)
    steps = np.concatenate([np.diff(y[keys == key]) for key in set(keys)])
    assert (
        f"\nbaseline (the previous target): mean absolute error {np.abs(steps).mean():.4g}"
        in result.err
    )


def test_keys_of_one_row_each_are_named_as_the_fault(clipsgd, write):
    write("m.csv", id=[f"r{row}" for row in range(30)], x=NOISE[0, :30], y=NOISE[1, :30])
    result = clipsgd("sweep m.csv --by id --target y")
    assert (result.status, result.out) == (1, "")
    assert "a key that has at least two rows" in result.err


def test_standardising_uses_no_later_row():
    rows = np.tile(NOISE.T, (3, 1))
    changed = np.where(np.arange(9000)[:, None] >= 7000, 1e9, rows)
    first, second = (np.array(Standardiser(3).before_each(each)) for each in (rows, changed))
    np.testing.assert_array_equal(first[:, :7001], second[:, :7001])
    np.testing.assert_allclose(first[:, -1], [[0] * 3, [1] * 3], atol=0.1)


def test_electricity_beats_the_previous_label(clipsgd, data_dir):
    result = clipsgd(f"sweep {data_dir}/elec2.csv.gz --target class --alphas 0.2 --clip-norms 4")
    assert "accuracy 85.3%" in result.err
    assert result.column("accuracy")[0] > 0.88
