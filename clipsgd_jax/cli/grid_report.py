"""The work of ``clipsgd sweep``: read the file, then print, write and draw the grid's scores."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pyarrow as pa

from clipsgd_jax.cli.grid import FEATURE_LIMIT, Grid, GridScores
from clipsgd_jax.cli.models import positive_label, unknown_label
from clipsgd_jax.cli.options import say
from clipsgd_jax.cli.streaming import open_files, reading_progress, request
from clipsgd_jax.data import labels
from clipsgd_jax.data.wording import counted, printable
from clipsgd_jax.io.cells.arrays import take
from clipsgd_jax.io.cells.keys import parted
from clipsgd_jax.io.cells.names import unique_names
from clipsgd_jax.io.checkpoint import naming
from clipsgd_jax.io.formats.paths import require_distinct
from clipsgd_jax.io.tables.table import InputTable
from clipsgd_jax.io.writers import numbers, open_output

ALPHAS = np.arange(11) / 10
CLIP_NORMS = 2.0 ** np.arange(-2, 6)
MAX_SETTINGS = 10_000
MAX_RESULTS = 5_000_000  # Settings times keys.
_LISTED_KEYS = 12


def _feed(grid: Grid, table: InputTable, options: argparse.Namespace) -> object:
    """Give the grid every row; return the positive label, if there are labels."""
    positive, negative = positive_label(options, table.roles), None
    with reading_progress(table, rows_on_stdout=False) as advance:
        pieces = (each.pieces() for each in filter(None, table.batches()))
        for _, batch in itertools.chain.from_iterable(pieces):
            target = batch.target
            if table.roles.task == "classify":
                try:
                    target, positive, negative = labels.encode(target, positive, negative)
                except labels.UnknownLabelError as error:
                    raise unknown_label(error, batch, table.roles, table.source.unit) from None
            grid.add(batch.values, np.asarray(target), batch.key_numbers)
            advance()
    if grid.rows < 2:
        raise ValueError(f"a sweep needs at least two rows with a value in {table.roles.target}")
    if table.roles.task == "classify" and None in (positive, negative):
        raise ValueError(f"the target {table.roles.target!r} has only one label")
    return labels.spelling(positive) if isinstance(positive, float) else positive


def _draw(path: Path, axes_values: list[np.ndarray], loss: np.ndarray, titles: list[str]) -> None:
    from clipsgd_jax.plots import panels, style, sweeps

    cells = loss.reshape(len(axes_values[0]), -1)
    with naming(path), panels.any_script(), style.figure(path, size=(9.5, 5.6)) as (figure, axes):
        image = sweeps.heat_map(axes, cells, axes_values, sweeps.shading(cells))
        axes.set(xlabel="α, in the learning rate 1/H^α", ylabel="clip level λ", title=titles[1])
        figure.suptitle(titles[0])
        figure.colorbar(image, label=f"{titles[2]} (lower is better)", extend="max")


def _write(path: Path | None, grid: Grid, scores: GridScores, table: InputTable) -> None:
    """A row for each setting, or for each key and setting."""
    second = "accuracy" if table.roles.task == "classify" else "rms_error"
    header, count = ["alpha", "clip_norm", "loss", second], len(scores.settings_by_key)
    values = np.tile(grid.alpha, count), np.tile(grid.clip_norm, count)
    columns = list(map(numbers, (*values, *scores.settings_by_key.reshape(-1, 2).T)))
    if keys := table.roles.keys:
        header = unique_names([*header, *keys])[len(header) :] + header
        owners = np.arange(count).repeat(len(grid.alpha))
        columns[:0] = (take(cells, owners) for cells in parted(table.keys, len(keys)))
    with open_output(path, header) as writer:
        writer.write(pa.record_batch(columns, header))


def _verdict(grid: Grid, scores: np.ndarray, baseline: np.ndarray, classify: bool) -> list[str]:
    def described(pair: np.ndarray) -> str:
        if classify:
            return f"log loss {pair[0]:.4g}, accuracy {pair[1]:.1%}"
        return f"mean absolute error {pair[0]:.4g}, rms error {pair[1]:.4g}"

    best = int(np.argmin(np.nan_to_num(scores[:, 0], nan=np.inf, posinf=np.inf)))
    setting = f"alpha {grid.alpha[best]:g}, clip_norm {grid.clip_norm[best]:g}"
    return [
        f"best: {setting}: {described(scores[best])}",
        f"baseline (the previous target): {described(baseline)}",
    ]


def _verdicts_by_key(grid: Grid, scores: GridScores, keys: list[str], classify: bool) -> list[str]:
    lines = []
    for key, own, baseline in zip(keys[:_LISTED_KEYS], *scores[2:], strict=False):
        found = (
            ["too few rows"] if np.isnan(baseline[0]) else _verdict(grid, own, baseline, classify)
        )
        lines.append(f"[{key[:60]}] {'; '.join(found)}")
    if len(keys) > _LISTED_KEYS:
        lines.append(f"and {counted(len(keys) - _LISTED_KEYS, 'more key')}, in the table")
    return lines


def sweep_file(options: argparse.Namespace) -> None:
    require_distinct(options.files, {"--out": options.out, "--plot": options.plot})
    alphas, clip_norms = (
        np.unique(np.concatenate(given)) if given else default
        for given, default in ((options.alphas, ALPHAS), (options.clip_norms, CLIP_NORMS))
    )
    if len(alphas) * len(clip_norms) > MAX_SETTINGS:
        raise ValueError(f"the grid passes the limit of {MAX_SETTINGS:,} settings")
    with open_files(options) as files:
        table = InputTable(files, request(options))
        classify = table.roles.task == "classify"
        grid = Grid(alphas, clip_norms, len(table.roles.values), classify=classify)
        positive = _feed(grid, table, options)
    keys = max(len(table.keys), 1)
    if keys * len(grid.alpha) > MAX_RESULTS:
        raise ValueError(
            f"{keys:,} keys with {len(grid.alpha):,} settings each pass the limit of "
            f"{MAX_RESULTS:,} results; check --by, or use a smaller grid"
        )
    scores = grid.finish(keys)
    model = f"logistic, positive class {positive}" if classify else "linear"
    model += f", for each of {counted(keys, 'key')}" if table.roles.key else ""
    settings = counted(len(grid.alpha), "setting")
    notes = [
        *table.describe(suggest_key=True),
        f"{counted(grid.rows, 'row')} with a target, {settings}; {model}",
        f"features{'' if classify else ' and target'} are standardised by the median and spread of "
        f"earlier rows; features are held within {FEATURE_LIMIT:g} spreads; an intercept is added",
        *table.problems.notes(),
    ]
    verdict = _verdict(grid, scores.settings, scores.baseline, classify)
    _write(options.out, grid, scores, table)
    for line in notes:
        say(line)
    for line in verdict + _verdicts_by_key(grid, scores, table.keys, classify):
        say(line) if options.out is None else print(printable(line))
    if options.plot:
        from clipsgd_jax.plots.panels import label

        title = f"{label(Path(options.files[0]).name, 40)}: predicting {label(options.target, 40)}"
        title += f", over {counted(keys, 'key')}" if table.roles.key else ""
        titles = [title, "\n".join(verdict), "log loss" if classify else "mean absolute error"]
        _draw(options.plot, [alphas, clip_norms], scores.settings[:, 0], titles)
