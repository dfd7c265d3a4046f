"""The work of ``clipsgd sweep``: read the file, then print, write and draw the grid's scores."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa

from clipsgd_jax.adaptive.models import labels
from clipsgd_jax.cli.chart import any_script, label
from clipsgd_jax.cli.grid import FEATURE_LIMIT, Grid
from clipsgd_jax.cli.models import positive_label, third_label
from clipsgd_jax.cli.options import printable, say
from clipsgd_jax.cli.streaming import dialect, order_warning, reading_progress, request
from clipsgd_jax.io.columns import ENOUGH_CELLS
from clipsgd_jax.io.inputs import open_input
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Table
from clipsgd_jax.io.writers import numbers, open_output, require_distinct

ALPHAS = np.arange(11) / 10
CLIP_NORMS = 2.0 ** np.arange(-2, 6)
MAX_SETTINGS = 10_000


def _feed(grid: Grid, table: Table, options: argparse.Namespace) -> object:
    """Give the grid every row; return the positive label, if there are labels."""
    positive, negative = positive_label(options, table.roles), None
    with reading_progress(table.source, rows_on_stdout=False) as advance:
        for batch in filter(None, table.batches()):
            target = batch.target
            if table.roles.task == "classify":
                try:
                    target, positive, negative = labels.encode(target, positive, negative)
                except labels.ThirdLabelError as error:
                    raise third_label(error, batch, table.roles, table.source.unit) from None
            grid.add(batch.values, np.asarray(target))
            advance()
    table.problems.require_readable(ENOUGH_CELLS)
    if grid.rows < 2:
        raise ValueError(f"a sweep needs at least two rows with a value in {table.roles.target}")
    if table.roles.task == "classify" and None in (positive, negative):
        raise ValueError(f"the target {table.roles.target!r} has only one label")
    return labels.spelling(positive) if isinstance(positive, float) else positive


def _draw(path: Path, axes_values: list[np.ndarray], loss: np.ndarray, titles: list[str]) -> None:
    from matplotlib.colors import Normalize
    from matplotlib.patches import Rectangle

    from clipsgd_jax.experiments import plotting

    alphas, clip_norms = axes_values
    cells = loss.reshape(len(alphas), len(clip_norms)).T
    finite = loss[np.isfinite(loss)] if np.isfinite(loss).any() else np.zeros(1)
    # A few diverging settings would otherwise leave one colour for all the good ones.
    shade = Normalize(finite.min(), np.quantile(finite, 0.8), clip=True)
    with any_script(), plotting.figure(path, size=(9.5, 5.6)) as (figure, axes):
        image = axes.imshow(cells, origin="lower", aspect="auto", cmap="viridis_r", norm=shade)
        if len(alphas) <= 14 and len(clip_norms) <= 20:
            for (row, column), value in np.ndenumerate(cells):
                color = "white" if shade(value) > 0.5 else "black"
                style = {"ha": "center", "va": "center", "fontsize": 8, "color": color}
                axes.text(column, row, f"{value:.4g}" if value >= 1 else f"{value:.3g}", **style)
        column, row = divmod(int(np.argmin(loss)), len(clip_norms))
        frame = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
        axes.add_patch(frame).set(edgecolor=plotting.RED, linewidth=2.5)
        for axis, values in ((axes.xaxis, alphas), (axes.yaxis, clip_norms)):
            ticks = range(0, len(values), -(-len(values) // 14))
            axis.set_ticks(ticks, [f"{values[tick]:g}" for tick in ticks])
        axes.grid(False)
        axes.set(xlabel="α, in the learning rate 1/H^α", ylabel="clip level λ", title=titles[1])
        figure.suptitle(titles[0])
        figure.colorbar(image, label=f"{titles[2]} (lower is better)", extend="max")


def sweep_file(options: argparse.Namespace) -> None:
    require_distinct(options.file, {"--out": options.out, "--plot": options.plot})
    alphas, clip_norms = (
        np.unique(np.concatenate(given)) if given else default
        for given, default in ((options.alphas, ALPHAS), (options.clip_norms, CLIP_NORMS))
    )
    if len(alphas) * len(clip_norms) > MAX_SETTINGS:
        raise ValueError(f"the grid passes the limit of {MAX_SETTINGS:,} settings")
    with open_input(options.file, dialect(options)) as source:
        table = Table(source, request(options), decimal=options.decimal)
        classify = table.roles.task == "classify"
        grid = Grid(alphas, clip_norms, len(table.roles.values), classify=classify)
        positive = _feed(grid, table, options)
    scores, baseline = grid.finish()
    names = ("log loss", "accuracy") if classify else ("mean absolute error", "rms error")

    def described(pair: np.ndarray) -> str:
        second = f"{pair[1]:.1%}" if classify else f"{pair[1]:.4g}"
        return f"{names[0]} {pair[0]:.4g}, {names[1]} {second}"

    best = int(np.argmin(scores[:, 0]))
    model = f"logistic, positive class {positive}" if classify else "linear"
    notes = [
        *table.describe(),
        f"{counted(grid.rows, 'row')} with a target, {counted(len(scores), 'setting')}; {model}",
        f"features{'' if classify else ' and target'} are standardised by the median and spread of "
        f"earlier rows; features are held within {FEATURE_LIMIT:g} spreads; an intercept is added",
        *table.problems.notes(),
        *filter(None, [order_warning(table)]),
    ]
    verdict = [
        f"best: alpha {grid.alpha[best]:g}, clip_norm {grid.clip_norm[best]:g}: "
        + described(scores[best]),
        f"baseline (the previous target): {described(baseline)}",
    ]
    header = ["alpha", "clip_norm", "loss", "accuracy" if classify else "rms_error"]
    with open_output(options.out, header) as writer:
        writer.write(
            pa.record_batch(list(map(numbers, (grid.alpha, grid.clip_norm, *scores.T))), header)
        )
    for line in notes:
        say(line)
    for line in verdict:
        say(line) if options.out is None else print(printable(line))
    if options.plot:
        title = f"{label(Path(source.name).name, 40)}: predicting {label(options.target, 40)}"
        _draw(
            options.plot, [alphas, clip_norms], scores[:, 0], [title, "\n".join(verdict), names[0]]
        )
