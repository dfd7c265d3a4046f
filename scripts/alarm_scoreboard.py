"""Score the alarms on NAB, SMD and Shuttle beside river's detectors, and on clean data.

Needs the bench extra. Writes alarm_scoreboard.csv, alarm_calibration.csv and, with --held-out,
alarm_held_out.csv. No score is point-adjusted.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

from clipsgd_jax.cli.runtime import configure

configure()

import jax  # noqa: E402
import numpy as np  # noqa: E402
from river import anomaly, preprocessing  # noqa: E402

import clipsgd_jax as cs  # noqa: E402
from clipsgd_jax.adaptive import detector, rarity  # noqa: E402
from clipsgd_jax.experiments import nab, tables  # noqa: E402
from clipsgd_jax.experiments.mnist import average_precision  # noqa: E402

MACHINES = ("1-6", "2-1", "3-4")
# From the outputs that NAB publishes, on the 24 series that docs/alarms.md names.
PUBLISHED = {
    "ARTime": 73.8,
    "Numenta HTM": 68.4,
    "CAD OSE": 68.2,
    "earthgecko Skyline": 57.9,
    "Random Cut Forest": 53.3,
}
STARTS = (0, 23, 51, 90, 140, 200)
VARIANTS = 16
NOISES = {
    "Gaussian": lambda random, shape: random.normal(size=shape),
    "Student t(2.5)": lambda random, shape: random.standard_t(2.5, shape),
    "Pareto(2.5)": lambda random, shape: random.pareto(2.5, shape),
    "Poisson(0.1)": lambda random, shape: random.poisson(0.1, shape),
}


def half_space_trees(table: np.ndarray) -> np.ndarray:
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scores = []
    for row in table.tolist():
        sample = dict(enumerate(row))
        scores.append(model.score_one(sample))
        model.learn_one(sample)
    return np.array(scores)


def gaussian_scorer(table: np.ndarray) -> np.ndarray:
    """It takes one number, so a row gets the mean of its columns' scores."""
    scores = np.zeros(table.shape)
    for column, values in enumerate(table.T.tolist()):
        model = anomaly.GaussianScorer()
        for row, value in enumerate(values):
            scores[row, column] = model.score_one(None, value)
            model.learn_one(None, value)
    return scores.mean(axis=1)


def timed(run: Callable, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """The outputs, and the rows per second of CPU time, after compiling."""
    run(inputs[0][:2])
    start = time.process_time()
    outputs = [run(table) for table in inputs]
    return outputs, round(sum(map(len, inputs)) / (time.process_time() - start))


def at_best_threshold(corpus: list[nab.Series], scores: list[np.ndarray]) -> float:
    """One threshold for all series, chosen in hindsight, as on NAB's own scoreboard."""
    highest = np.sort(np.concatenate(scores))[::-1]
    levels = np.unique(highest[np.geomspace(1, 5000, 200).astype(int) - 1])
    return max(0.0, *(nab.score(corpus, [each >= level for each in scores]) for level in levels))


def labelled_tables(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each table, and the labels of its last rows: those that are scored."""

    def read(name: str) -> np.ndarray:
        return np.loadtxt(folder / f"{name}.csv.gz", delimiter=",", skiprows=1)

    for machine in MACHINES:
        train, test = (read(f"smd/machine-{machine}_{half}") for half in ("train", "test"))
        yield f"smd_{machine}", np.vstack([train, test[:, :-1]]), test[:, -1] > 0
    shuttle = read("shuttle")
    yield "shuttle", shuttle[:, :-1], shuttle[:, -1] > 0


def scoreboard(corpus: list[nab.Series], folder: Path, peers: bool) -> Iterator[tables.Row]:
    methods = {"clipsgd": lambda table: cs.track(table, joint=True).score}
    if peers:
        methods |= {"HalfSpaceTrees": half_space_trees, "GaussianScorer": gaussian_scorer}
    columns = [series.values[:, None] for series in corpus]
    for method, run in methods.items():
        if method == "clipsgd":
            alarms, speed = timed(lambda table: cs.track(table[:, 0]).alarm, columns)
            row = {"method": method, "nab": nab.score(corpus, alarms)}
        else:
            scores, speed = timed(run, columns)
            row = {"method": method, "nab": at_best_threshold(corpus, scores)}
        row["nab_rows_per_second"] = speed
        for name, table, labels in labelled_tables(folder):
            (found,), row[f"{name}_rows_per_second"] = timed(run, [table])
            row[name] = average_precision(labels, found[-len(labels) :])
        yield row | {"smd": np.mean([row[f"smd_{machine}"] for machine in MACHINES])}
    if len(corpus) == 24:
        yield from ({"method": method, "nab": score} for method, score in PUBLISHED.items())


def calibration() -> Iterator[tables.Row]:
    """False alarms over the stated rate, on a million rows each; and how often a spike alarms."""
    random = np.random.default_rng(0)
    for noise, draw in NOISES.items():
        values = draw(random, 1_000_000)
        rates = (1e-2, 1e-3, 1e-4, 1e-5)
        found = {f"{r:.0e}": cs.track(values, false_alarm_rate=r).alarm.mean() / r for r in rates}
        yield {"data": noise} | found
    spiked = random.normal(size=(2001, 2000))
    spiked[-1] = 8
    yield {"data": "8 sd after 2,000 Gaussian rows", "caught": cs.track(spiked).alarm[-1].mean()}


def points_from(corpus: list[nab.Series], start: int) -> np.ndarray:
    """Each series' points when its first rows are withheld, which moves the blocks' edges."""
    table = np.full((max(len(series.values) for series in corpus), len(corpus)), np.nan)
    for column, series in enumerate(corpus):
        table[start : len(series.values), column] = series.values[start:]
    alarms = cs.track(table).alarm.T
    return np.array([nab.points(*pair) for pair in zip(corpus, alarms, strict=True)])


def variant_points(corpus: list[nab.Series], seed: int) -> np.ndarray:
    """The points of a detector whose spans and limits are each off by up to a factor of two."""
    random = np.random.default_rng(seed)

    def vary(value: float) -> float:
        return value * 2 ** random.uniform(-1, 1)

    def varied(module: object, names: str) -> dict[str, float]:
        return {name: vary(getattr(module, name)) for name in names.split()}

    spans = detector.Averages(*map(vary, detector.SPANS))
    jax.clear_caches()
    with (
        mock.patch.multiple(rarity, **varied(rarity, "BLOCK MEMORY SINK LEAST_GAP")),
        mock.patch.multiple(
            detector, SPANS=spans, **varied(detector, "CENTER_SPAN RESIDUAL_SPAN SURPRISE_REACH")
        ),
    ):
        return points_from(corpus, 0)


def held_out(corpus: list[nab.Series]) -> Iterator[tables.Row]:
    """How much of the NAB score is luck, and how much is tuning."""

    def summary(check: str, points: np.ndarray) -> tables.Row:
        scores = 100 * points.sum(axis=1) / nab.perfect(corpus)
        return {"check": check, "mean": scores.mean(), "least": min(scores), "most": max(scores)}

    yield summary("later starts", np.array([points_from(corpus, start) for start in STARTS]))
    variants = np.array([variant_points(corpus, seed) for seed in range(VARIANTS)])
    yield summary("random constants", variants)
    groups = np.array([series.group for series in corpus])
    choices = [variants[:, groups != group].sum(axis=1).argmax() for group in groups]
    yield summary("leave one group out", variants[choices, np.arange(len(corpus))][None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--no-peers", action="store_true", help="skip river, which takes minutes")
    parser.add_argument("--held-out", action="store_true", help="also vary the detector on NAB")
    options = parser.parse_args()
    corpus = nab.load(options.data_dir / "nab.tar.gz")
    parts = {
        "scoreboard": scoreboard(corpus, options.data_dir, not options.no_peers),
        "calibration": calibration(),
    }
    if options.held_out:
        parts["held_out"] = held_out(corpus)
    for name, rows in parts.items():
        print(tables.write(options.out / f"alarm_{name}.csv", rows).read_text(), flush=True)


if __name__ == "__main__":
    main()
