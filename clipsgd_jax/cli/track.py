"""``clipsgd track``: the level, score and alarms of each series in a file or pipe."""

import argparse

from clipsgd_jax.cli import runtime
from clipsgd_jax.cli.options import (
    add_bands_option,
    add_series_options,
    add_stream_options,
    add_table_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(
        parser,
        columns="the series (default: every numeric column)",
        plot="draw the values, the estimate, the band, the incidents and the score",
    )
    settings = add_stream_options(parser)
    add_series_options(parser, settings)
    add_bands_option(parser)
    settings.add_argument(
        "--joint",
        action="store_true",
        default=None,
        help="give each row one score, and name the columns behind each alarm",
    )


def run(options: argparse.Namespace) -> int:
    runtime.configure()
    from clipsgd_jax.cli.streaming import stream
    from clipsgd_jax.cli.tracker import TrackModel

    return stream(options, TrackModel)
