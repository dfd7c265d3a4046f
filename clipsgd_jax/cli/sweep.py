"""``clipsgd sweep``: score a grid of α and clip levels on a user's file."""

import argparse

from clipsgd_jax.cli import runtime
from clipsgd_jax.cli.options import add_key_option, add_table_options, add_target_options


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers, got {text!r}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add_table_options(
        parser,
        columns="the features (default: every other numeric column)",
        plot="draw the grid of losses",
    )
    add_key_option(parser, "score a separate model")
    grid = parser.add_argument_group("the grid")
    for option, meaning in [
        ("--alphas", "exponents of the learning rate 1/H^alpha (default: 0, 0.1, ..., 1)"),
        ("--clip-norms", "clip levels, in standardised units (default: 0.25, 0.5, ..., 32)"),
    ]:
        grid.add_argument(
            option, type=_numbers, nargs="+", action="extend", metavar="X", help=meaning
        )


def run(options: argparse.Namespace) -> None:
    runtime.configure(experiments=True)
    from clipsgd_jax.cli.grid_report import sweep_file

    sweep_file(options)
