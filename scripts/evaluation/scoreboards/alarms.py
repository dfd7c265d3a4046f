"""Scores and alarms against labelled incidents, on one column or on several jointly."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import corpus, library, measures
from evaluation.measures import Peaks
from evaluation.rivals import baselines
from evaluation.scoreboards import board
from evaluation.scoreboards.board import OURS, Board, Figure, Request

PLAIN = "plain z-score"
THRESHOLDS = (2 ** np.arange(0, 5.1, 0.25)).tolist()  # For the plain z-score: 1 to 32.
PEAKS = ["score", "alarm", "plain"]


def _measure(stream: corpus.Labelled, joint: bool) -> Row:
    values, labels = stream.read()
    time = corpus.times(stream.path)
    ours = (
        library.joint_alarms(values, time) if joint else library.series_alarms(values[:, 0], time)
    )
    scores, alarms, plain = (
        measures.peaks(each, labels, stream.first_scored_row)
        for each in (ours.score, ours.alarm, baselines.plain_z_score(values))
    )
    return {
        "family": stream.family,
        "name": stream.name,
        "half": stream.half,
        "incidents": len(scores.incidents),
        "clean blocks": len(scores.clean),
        "caught": np.count_nonzero(alarms.incidents),
        "false alarms": np.count_nonzero(alarms.clean),
        f"incident AP: {OURS}": measures.average_precision(scores),
        f"incident AP: {PLAIN}": measures.average_precision(plain),
    } | dict(zip(PEAKS, (scores, alarms, plain), strict=True))


def _above(scores: Peaks, threshold: float) -> Peaks:
    return Peaks(scores.incidents > threshold, scores.clean > threshold)


def _best_threshold(families: list[Peaks]) -> float:
    """The one threshold with the best mean F1 over the families."""

    def total_f1(threshold: float) -> float:
        return sum(measures.alarm_quality(_above(each, threshold))["F1"] for each in families)

    return max(THRESHOLDS, key=total_f1)


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    families = {
        family: [measures.pool(rows[kind]) for kind in PEAKS]
        for family, rows in streams.groupby("family")
    }
    threshold = _best_threshold([plain for _, _, plain in families.values()])
    figures = []
    for family, (ours, our_alarms, plain) in families.items():
        methods = {OURS: (ours, our_alarms), PLAIN: (plain, _above(plain, threshold))}
        for method, (scores, alarms) in methods.items():
            found = {"incident AP": measures.average_precision(scores)}
            found |= measures.alarm_quality(alarms)
            figures += [Figure(family, name, method, value) for name, value in found.items()]
    yield from figures
    for (measure, method), rows in pd.DataFrame(figures).groupby(["measure", "method"], sort=False):
        yield Figure("overall", measure, method, rows["value"].mean(skipna=False))
    yield Figure("overall", "threshold", PLAIN, threshold)


def score(request: Request, *, joint: bool = False) -> Board:
    """Each family's incidents are pooled, and the families are averaged."""
    folder = board.required(request.corpus, "--data-dir")
    chosen = corpus.labelled(folder, request.half, request.only, joint=joint)
    streams = board.tabulate(chosen, lambda stream: _measure(stream, joint), request)
    return Board(streams.drop(columns=PEAKS), board.by_half(streams, _figures))
