"""``clipsgd forecast``: the next values of each series in a file, with a band."""

import argparse

from clipsgd_jax.cli import runtime
from clipsgd_jax.cli.options import (
    add_series_options,
    add_stream_options,
    add_table_options,
)

MOST_STEPS = 100_000


def _steps(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MOST_STEPS):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {MOST_STEPS:,}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps",
        type=_steps,
        required=True,
        metavar="N",
        help="how far to look ahead, in each series' usual steps",
    )
    add_table_options(
        parser,
        columns="the series (default: every numeric column)",
        plot="draw the latest values, the forecast and its band",
        needs_file=False,
    )
    settings = add_stream_options(
        parser,
        state="continue from this file, with or without FILE; a state of track's is only read",
        alarms=False,
    )
    add_series_options(parser, settings)
    parser.set_defaults(joint=None, false_alarm_rate=None, direction=None, bands=False)
    parser.set_defaults(refuse=parser.error)


def run(options: argparse.Namespace) -> int:
    if not options.files and options.state is None:
        options.refuse("give a FILE, a --state, or both")
    runtime.configure()
    from clipsgd_jax.cli.forecaster import forecast_file

    return forecast_file(options)
