"""The scoreboard's command line."""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from clipsgd_jax.cli.progress import progress
from evaluation import regret_figure, report
from evaluation.cache import Cache
from evaluation.scoreboards import (
    alarms,
    calendars,
    classics,
    clean,
    competitions,
    drills,
    forecasts,
    models,
    nab_profile,
    synthetic,
)
from evaluation.scoreboards.board import HALVES, Board, NothingToScore, Request

CORPUS_SECTIONS: dict[str, Callable[[Request], Board]] = {
    "models": models.score,
    "forecasts": forecasts.score,
    "calendars": calendars.score,
    "competitions": competitions.score,
    "alarms": alarms.score,
    "joint": functools.partial(alarms.score, joint=True),
    "drills": drills.score,
}
SECTIONS = CORPUS_SECTIONS | {
    "synthetic": synthetic.score,
    "clean": clean.score,
    "classics": classics.score,
    "nab": nab_profile.score,
}
RESULTS = Path("results/scoreboards")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Score the library beside trivial baselines and rivals tuned in hindsight."
    )
    add = parser.add_argument
    add("--data-dir", type=Path, metavar="DIR", help="the corpus of real data")
    add("--extras-dir", type=Path, metavar="DIR", help="the data of the sections classics and nab")
    add(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        default=list(CORPUS_SECTIONS),
        metavar="NAME",
        help=f"any of {', '.join(SECTIONS)} (default: the first seven)",
    )
    add("--half", choices=HALVES, help="run one half only")
    add("--only", nargs="+", default=(), metavar="NAME", help="tasks, families or streams")
    add(
        "--methods",
        nargs="+",
        default=(),
        choices=synthetic.METHODS,
        help="synthetic: run only these of the library's entry points",
    )
    add("--seeds", type=int, default=Request.seeds, help="synthetic: recordings of each scenario")
    add("--cache", type=Path, metavar="DIR", help="keep the rivals' scores here, and reuse them")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where tables go (default: {RESULTS}; a narrowed run is only printed)",
    )
    return parser


def _write(out: Path, section: str, board: Board, request: Request) -> None:
    """A run of some synthetic methods on all their scenarios keeps the others' scores."""
    is_whole = section == "synthetic" and not request.only
    if is_whole and request.methods:
        earlier = out / "synthetic.csv"
        is_whole = earlier.is_file() and request.seeds == Request.seeds
        if is_whole:
            board = synthetic.completed(board, pd.read_csv(earlier))
    report.write(out, section, board)
    if is_whole:
        regret_figure.draw(board.streams, out / "synthetic.png")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    request = Request(
        corpus=options.data_dir,
        extras=options.extras_dir,
        half=options.half,
        only=options.only,
        methods=options.methods,
        seeds=options.seeds,
        cache=Cache(options.cache),
    )
    narrowed = options.half or options.only or options.methods or options.seeds != Request.seeds
    out = options.out or (None if narrowed else RESULTS)
    unmatched = []
    for section in options.sections:
        try:
            with progress(section) as advance:
                board = SECTIONS[section](dataclasses.replace(request, progress=advance))
        except NothingToScore:
            unmatched.append(section)
            continue
        except FileNotFoundError as error:
            parser.error(f"{section}: {error}")
        except ModuleNotFoundError as error:
            parser.error(f"{section}: {error}; install the bench extra")
        if options.only or section == "models":
            print(board.streams.to_string(index=False, na_rep="", float_format="{:.4g}".format))
        print(report.text(board.summary), end="\n\n", flush=True)
        if out is not None:
            _write(out, section, board, request)
    if unmatched == options.sections:
        parser.error(f"no stream of {', '.join(unmatched)} matches the request")
