"""What several commands share: options, messages and the set-up of JAX."""

import argparse
import os
import sys
from pathlib import Path

from clipsgd_jax.cli import runtime


def set_up_jax() -> None:
    """Configure JAX for ``track`` and ``fit``. A cache folder of the user's is left to JAX."""
    named = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    runtime.configure()
    if (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")) and named is None:
        from clipsgd_jax.cli.program_cache import install

        install(Path(folder))


def say(message: str) -> None:
    """Print a line on standard error, with a file's control characters made harmless."""
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _delimiter(text: str) -> str:
    names = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    text = names.get(text.lower(), text)
    if len(text) != 1 or text in '"\r\n' or text.isalnum():
        raise argparse.ArgumentTypeError("expected one punctuation mark, tab or space")
    return text


def _decimal(text: str) -> str:
    text = {"point": ".", "dot": ".", "comma": ","}.get(text.lower(), text)
    if text not in (".", ","):
        raise argparse.ArgumentTypeError("expected . or ,")
    return text


def _picture(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError("the name must end in .png, .svg or .pdf")
    return Path(text)


def _table(text: str) -> Path | None:
    if Path(text).suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl", ".png", ".feather"):
        raise argparse.ArgumentTypeError("tables are written as .csv, .tsv, .csv.gz or .parquet")
    return None if text == "-" else Path(text)


def add_table_options(parser: argparse.ArgumentParser, *, columns: str, plot: str) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="CSV, TSV, gzip or Parquet; - for standard input"
    )
    parser.set_defaults(classes=None, takes_words=False)
    parser.add_argument("--columns", nargs="+", action="extend", metavar="COL", help=columns)
    parser.add_argument("--time", metavar="COL", help="the time column (default: found)")
    parser.add_argument(
        "--out",
        type=_table,
        metavar="TABLE",
        help="write CSV or Parquet, by extension (default: CSV on standard output)",
    )
    parser.add_argument("--plot", type=_picture, metavar="PNG", help=plot)
    dialect = parser.add_argument_group("text files")
    dialect.add_argument(
        "--delimiter", type=_delimiter, metavar="CHAR", help="such as ';' or tab (default: found)"
    )
    dialect.add_argument("--decimal", type=_decimal, metavar="MARK", help=". or , (default: found)")
    dialect.add_argument("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8)")


def add_target_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, metavar="COL", help="the column to predict")
    parser.add_argument(
        "--task",
        choices=["classify", "regress"],
        help="(default: classify a target with two values, and regress on any other)",
    )
    parser.add_argument(
        "--positive",
        metavar="LABEL",
        help="the class whose probability is predicted (default: 1, true, yes, up, or the first)",
    )


def add_stream_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options of ``track`` and ``fit``, and return their group of settings."""
    parser.add_argument("--by", metavar="KEY", help="keep a separate state for each value of KEY")
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="continue from this file, and save to it; rows already done are skipped",
    )
    settings = parser.add_argument_group("settings (none is needed)")
    settings.add_argument(
        "--false-alarm-rate", type=float, metavar="RATE", help="alarms per row on clean data"
    )
    settings.add_argument(
        "--patience",
        type=int,
        metavar="ROWS",
        help="a shorter burst is ignored, and a longer one is a new level",
    )
    return settings
