"""NAB's own score, apart for the series that the defaults were fitted to and for the others."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import library, nab
from evaluation.rivals import baselines
from evaluation.scoreboards import board
from evaluation.scoreboards.alarms import PLAIN, THRESHOLDS
from evaluation.scoreboards.board import OURS, Board, Figure, Request

FITTED = """
    TravelTime_387 Twitter_volume_AMZN Twitter_volume_CVS Twitter_volume_GOOG Twitter_volume_KO
    Twitter_volume_UPS cpu_utilization_asg_misconfiguration ec2_cpu_utilization_24ae8d
    ec2_cpu_utilization_5f5533 ec2_cpu_utilization_825cc2 ec2_cpu_utilization_c6585a
    ec2_disk_write_bytes_1ef3de ec2_network_in_257a54 elb_request_count_8c0756
    exchange-2_cpm_results exchange-3_cpm_results exchange-4_cpm_results
    iio_us-east-1_i-a2eb1cd9_NetworkIn machine_temperature_system_failure occupancy_6005
    rds_cpu_utilization_e47b3b rogue_agent_key_hold speed_6005 speed_t4013
"""


def _half(series: nab.Series) -> str:
    return "tune" if series.name in FITTED.split() else "check"


def _measure(series: nab.Series) -> Row:
    plain = baselines.plain_z_score(series.values)
    return {
        "name": series.name,
        "half": _half(series),
        "perfect points": nab.perfect([series]),
        "points": nab.points(series, library.series_alarms(series.values).alarm),
        "plain": np.array([nab.points(series, plain > threshold) for threshold in THRESHOLDS]),
    }


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    points = {OURS: streams["points"].sum(), PLAIN: streams["plain"].sum().max()}
    for method, total in points.items():
        yield Figure(
            "nab", "standard profile", method, 100 * total / sum(streams["perfect points"])
        )


def score(request: Request) -> Board:
    """The default alarms, beside the plain z-score at its best threshold for all the series."""
    chosen = [
        series
        for series in nab.load(board.required(request.extras, "--extras-dir") / "nab.tar.gz")
        if request.half in (None, _half(series)) and request.selects(series.name)
    ]
    streams = board.tabulate(chosen, _measure, request)
    return Board(streams.drop(columns="plain"), board.by_half(streams, _figures))
