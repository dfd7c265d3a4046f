"""Figures 1 to 4, and the tables behind them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clipsgd_jax.experiments import moving_mean, regret, regret_by_alpha, regret_over_time, tables
from clipsgd_jax.experiments.regret import Setup


def regret_figures(
    out: Path,
    setup: Setup,
    figures: tuple[int, ...] = (2, 3, 4),
    progress: tables.Report | None = None,
) -> list[Path]:
    """Run the sweeps that Figures 2 to 4 share, write their tables, and draw those asked for."""
    note = (
        f"T = {setup.steps:,}, d = {setup.dimension}. Median and 5–95% band of {setup.seeds} seeds "
        f"({setup.self_tuning_seeds} for self-tuning)"
    )
    if setup.reading != "recommended":
        out, note = out / setup.reading, f"{note}; {setup.reading} reading"
    finals, curves = regret.measure(setup, progress)
    papers = [row for row in finals if row["method"] in ("clipped_sgd", "baseline")]
    written = [
        tables.write(out / "regret.csv", papers),
        tables.write(out / "regret_self_tuning.csv", [row for row in finals if row not in papers]),
        tables.write(out / "regret_curves.csv", curves),
    ]
    fixed, others, over_time = map(tables.read, written)
    for number, task in enumerate(regret.TASKS, start=2):
        if number in figures:
            path = out / f"figure{number}_{task}.png"
            written.append(regret_by_alpha.plot(path, task, fixed, others, note))
    if 4 in figures:
        written.append(regret_over_time.plot(out / "figure4_over_time.png", over_time, note))
    return written


def reproduce(
    out: Path,
    data_dir: Path | None = None,
    progress: tables.Report | None = None,
    *,
    reading: str = "recommended",
    only: str | None = None,
) -> list[Path]:
    """``only`` names one figure, from "figure1" to "figure4"."""
    figures = tuple(number for number in (2, 3, 4) if only in (None, f"figure{number}"))
    with ThreadPoolExecutor(1) as pool:  # Figure 1 is mostly compiling, on one core.
        first = pool.submit(moving_mean.reproduce, out) if only in (None, "figure1") else None
        rest = regret_figures(out, Setup(reading), figures, progress) if figures else []
    return (first.result() if first else []) + rest
