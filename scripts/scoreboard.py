"""Score the self-tuning estimator against rivals that are tuned in hindsight.

Needs the bench extra. Writes scoreboard.csv (regret per scenario), scoreboard_summary.csv and
scoreboard.png, and with --data-dir, scoreboard_real.csv.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from clipsgd_jax.cli.runtime import configure

configure()

import numpy as np  # noqa: E402
from scoreboards import real, rivals, scenarios  # noqa: E402

from clipsgd_jax import streams  # noqa: E402
from clipsgd_jax.cli.progress import progress  # noqa: E402
from clipsgd_jax.experiments import plotting, tables  # noqa: E402

RIVALS = {
    "best_constant": "Best constant (η, λ)",
    "best_alpha": "The paper's best α",
    "rolling_median": "Best rolling median",
    "kalman": "Robust Kalman filter",
    "dog": "Clipping + DoG",
    "schedule_free": "Clipping + schedule-free SGD",
    "river": "river: scaler + Huber loss",
}


def measure(scenario: scenarios.Scenario, seeds: int) -> tables.Row:
    """Each method's mean regret over the seeds, at its best setting for this scenario."""
    runs = [
        rivals.regrets(
            streams.record(
                scenario.stream, steps=scenarios.STEPS, seed=seed, adversary=scenario.adversary
            ),
            everyone=scenario.labels["suite"] == "main",
        )
        for seed in range(seeds)
    ]
    means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    return scenario.labels | {name: np.nanmin(each) for name, each in means.items()}


def ratios(table: tables.Table) -> Iterator[tuple[str, tables.Table, np.ndarray]]:
    """Our regret over each rival's, where it ran."""
    for rival in RIVALS:
        ran = tables.Table(
            {name: column[~np.isnan(table[rival])] for name, column in table.items()}
        )
        if len(ran[rival]):
            yield rival, ran, ran["self_tuning"] / ran[rival]


def summary(table: tables.Table) -> Iterator[tables.Row]:
    for suite in table.distinct("suite"):
        for task in table.distinct("task"):
            for rival, _, ratio in ratios(table.where(suite=suite, task=task)):
                yield {"suite": suite, "task": task, "rival": rival, "scenarios": len(ratio)} | {
                    "geometric_mean": np.exp(np.log(ratio).mean()),
                    "p90": np.percentile(ratio, 90),
                    "worst": ratio.max(),
                }


def draw(table: tables.Table, path: Path) -> None:
    drifts = table.distinct("drift")
    with plotting.figure(path, 1, 2, size=(11, 4.8), sharex=True, sharey=True) as (figure, panels):
        for axes, task in zip(panels, table.distinct("task"), strict=True):
            for rival, ran, ratio in ratios(table.where(task=task)):
                row = list(RIVALS).index(rival)
                kind = np.array([drifts.index(drift) for drift in ran["drift"]])
                colors = np.array(plotting.COLORS)[kind]
                axes.scatter(
                    ratio, row + (kind - 2) * 0.14, s=11, c=colors, alpha=0.7, linewidths=0
                )
                axes.vlines(
                    np.exp(np.log(ratio).mean()), row - 0.4, row + 0.4, plotting.BLACK, lw=2
                )
            axes.axvline(1, color=plotting.GREY, linestyle="--", linewidth=1)
            axes.set(
                xscale="log",
                title=f"{task.capitalize()}: {np.sum(table['task'] == task)} scenarios",
            )
            axes.set_xlabel("Self-tuning regret ÷ the rival's (below 1, self-tuning wins)")
            axes.xaxis.set_major_formatter("{x:g}")
        panels[0].set_yticks(range(len(RIVALS)), RIVALS.values())
        panels[0].invert_yaxis()
        for drift, color in zip(drifts, plotting.COLORS, strict=False):
            panels[0].scatter([], [], color=color, label=f"drift: {drift}")
        panels[0].plot([], [], "|", color=plotting.BLACK, ms=10, mew=2, label="geometric mean")
        figure.legend(loc="outside lower center", ncols=6)
        figure.suptitle("No settings, against rivals tuned for each scenario in hindsight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.data_dir:
        tables.write(options.out / "scoreboard_real.csv", real.scores(options.data_dir))
    with progress("Scenarios") as report:
        every = tables.counted(list(scenarios.scenarios()), report)
        rows = [measure(scenario, options.seeds) for scenario in every]
    table = tables.read(tables.write(options.out / "scoreboard.csv", rows))
    print(tables.write(options.out / "scoreboard_summary.csv", summary(table)).read_text(), end="")
    draw(table.where(suite="main"), options.out / "scoreboard.png")


if __name__ == "__main__":
    main()
