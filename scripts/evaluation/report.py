"""A section's results, as text and as files."""

from pathlib import Path

import pandas as pd

from evaluation.scoreboards.board import HALVES, LABELS, Board


def text(summary: pd.DataFrame) -> str:
    """The summary with its methods side by side, under each half."""
    wide = summary.unstack("method").reindex(summary.index.droplevel("method").unique())
    columns = pd.MultiIndex.from_product([summary.columns, summary.index.unique("method")])
    return wide[columns].to_string(na_rep="", float_format="{:.3f}".format)


def write(folder: Path, section: str, board: Board) -> None:
    """Write the section's own table, and replace its rows in the summary that all share."""
    folder.mkdir(parents=True, exist_ok=True)
    board.streams.to_csv(
        folder / f"{section}.csv", index=False, float_format="%.7g", lineterminator="\n"
    )
    path, rows = folder / "summary.csv", board.summary.reset_index().assign(section=section)
    if path.is_file():
        earlier = pd.read_csv(path)
        rows = pd.concat([earlier[earlier["section"] != section], rows])
    rows = rows.reindex(columns=["section", *LABELS, *HALVES, "all"])
    rows = rows.sort_values("section", kind="stable")
    rows.to_csv(path, index=False, float_format="%.4g", lineterminator="\n")
