"""The README's picture: cs.track on a real metric with one labelled incident."""

import argparse
from pathlib import Path

import matplotlib.dates
import numpy as np
import pyarrow.parquet as pq

import clipsgd_jax as cs
from clipsgd_jax.plots import style

SERIES = "e0747cad-8dc8-38a9-a9ab-855b61f5551d"
START, END = np.array(["2016-09-16T20", "2016-09-19T20"], "datetime64[h]")
CREDIT = f"Data and label: AIOps 2018 challenge (NetManAIOps), KPI {SERIES[:8]}, MIT licence"


def draw(corpus: Path, path: Path) -> None:
    table = pq.read_table(corpus / "alarms" / "aiops" / f"{SERIES}.parquet")
    time, values, labels = (table[name].to_numpy() for name in ("time", "value", "label"))
    result = cs.track(values, time=time)
    rows = np.flatnonzero((time >= START) & (time < END))
    alarms, incident = rows[result.alarm[rows]], rows[labels[rows] > 0]

    layout = {"size": (10, 5), "sharex": True, "height_ratios": [3.2, 1]}
    with style.figure(path, 2, **layout) as (figure, (axes, below)):
        axes.plot(time[rows], values[rows], ".", color="#555555", markersize=2.2, label="value")
        curve = {"color": style.BLUE, "linewidth": 0.9, "label": "expected"}
        axes.plot(time[rows], result.expected[rows], **curve)
        shade = {"color": style.SKY, "linewidth": 0, "alpha": 0.45, "label": "95% band"}
        axes.fill_between(time[rows], result.lower[rows], result.upper[rows], **shade)
        ring = {"color": style.RED, "fillstyle": "none", "markeredgewidth": 1.6}
        axes.plot(time[alarms], values[alarms], "o", markersize=10, label="alarm", **ring)
        peak = incident[values[incident].argmax()]
        axes.annotate(
            "labelled incident:\nusual at other hours,\nnot at this one",
            (time[peak], values[peak]),
            (0, 70),
            textcoords="offset points",
            ha="center",
            fontsize=9,
            bbox={"facecolor": "white", "linewidth": 0},
            arrowprops={"arrowstyle": "-", "color": style.GREY, "shrinkB": 8},
        )
        below.plot(time[rows], result.score[rows], color="#444444", linewidth=0.7)
        dashes = {"color": style.RED, "linestyle": "--", "linewidth": 0.8, "label": "threshold"}
        below.axhline(-np.log10(result.state.settings.false_alarm_rate), **dashes)
        below.set(ylabel="Score", ylim=(0, None))
        span = {"color": style.RED, "alpha": 0.2, "linewidth": 2}
        found = [each for each in result.incidents if each.start_row in alarms]
        for number, each in enumerate(found):
            axes.axvspan(each.start, each.end, label=None if number else "incident", **span)
            below.axvspan(each.start, each.end, **span)
        locator = matplotlib.dates.AutoDateLocator()
        axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
        axes.set(xlim=(START, END), ylabel="Value")
        axes.set_title("cs.track, with no settings, on a web service's metric", loc="left")
        below.set_xlabel(CREDIT, loc="left", fontsize=8, color="#555555")
        figure.legend(loc="outside lower center", ncols=6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that holds alarms/aiops")
    parser.add_argument("--out", type=Path, default=Path("results/track.png"))
    options = parser.parse_args()
    draw(options.corpus, options.out)
    print(options.out)
