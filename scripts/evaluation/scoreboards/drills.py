"""The share of plain incidents, planted in real series, that raise an alarm."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import corpus, library
from evaluation.planted import KINDS, Host
from evaluation.rivals import baselines
from evaluation.scoreboards import board
from evaluation.scoreboards.alarms import PLAIN
from evaluation.scoreboards.board import OURS, Board, Figure, Request

LEAST_ROWS = 700
PLAIN_RATE = 1e-3  # The share of a series' untouched rows that pass the z-score's threshold.
UNTOUCHED = "alarms per 1,000 rows", "share firing"


def _measure(series: corpus.Series, random: np.random.Generator) -> Row:
    values, time = series.read(), corpus.times(series.path)
    host, late = Host(values, series.periods), slice(len(values) // 2, None)
    untouched = library.series_alarms(values, time)
    threshold = np.quantile(baselines.plain_z_score(values[:, None])[late], 1 - PLAIN_RATE)
    planted = [
        (kind, row, rows)
        for row in host.places(random)
        for kind, rows in host.incidents(row, random.choice([-1, 1])).items()
        if not untouched.firing[row : row + len(rows)].any()
    ]
    ours = library.alarms_in_place_of(values, time, [each[1:] for each in planted])
    counts = {f"{kind}: {each}": 0 for kind in KINDS for each in ("trials", OURS, PLAIN)}
    for (kind, row, rows), caught in zip(planted, ours, strict=True):
        plain = baselines.plain_z_score(np.append(values[:row], rows)[:, None])[row:]
        for each, count in (("trials", 1), (OURS, caught), (PLAIN, plain.max() > threshold)):
            counts[f"{kind}: {each}"] += int(count)
    noise = 1000 * untouched.alarm[late].mean(), untouched.firing[late].mean()
    labels = {"family": series.family, "name": series.name, "half": series.half}
    return labels | counts | dict(zip(UNTOUCHED, noise, strict=True))


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    trials = {kind: count for kind in KINDS if (count := streams[f"{kind}: trials"].sum())}
    for method in (OURS, PLAIN):
        shares = {kind: streams[f"{kind}: {method}"].sum() / trials[kind] for kind in trials}
        yield from (Figure(kind, "caught", method, share) for kind, share in shares.items())
        yield Figure("overall", "caught", method, float(np.mean([*shares.values()])))
    for name in UNTOUCHED:
        yield Figure("overall", name, OURS, streams.groupby("family")[name].mean().mean())


def score(request: Request) -> Board:
    """Each kind's trials are pooled, and the kinds are averaged."""
    chosen = corpus.series(board.required(request.corpus, "--data-dir"), request.half, request.only)
    long, random = (
        [each for each in chosen if len(each.read()) >= LEAST_ROWS],
        np.random.default_rng(1),
    )
    streams = board.tabulate(long, lambda series: _measure(series, random), request)
    return Board(streams, board.by_half(streams, _figures))
