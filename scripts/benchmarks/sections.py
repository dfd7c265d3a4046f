"""What is compared with what, inside Python. Each section yields the rows of its table."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.measure import in_new_process
from benchmarks.setup import Row, Setup
from clipsgd_jax.core.cores import cores

_TASKS = ("mean", "regression")
# Eight weeks of hours and three years of days: the rows, their unit, and the rows of their cycle.
_DATED = [
    ("hourly series", 8 * 7 * workload.DAY, "h", workload.DAY),
    ("daily series", 1096, "D", 7),
]


def _one(case: str, **arguments: Any) -> Row:
    return in_new_process(sys.executable, case, **arguments)


def _on_each_jax(setup: Setup, program: str, case: str, **arguments: Any) -> dict[str, Row]:
    return {
        f"{program}, {version}": in_new_process(python, case, **arguments)
        for version, python in setup.pythons.items()
    }


def _rows(
    work: str, unit: str, results: dict[str, Row], tolerance: float | None = None
) -> Iterator[Row]:
    """Label the results. With a tolerance, check each answer against the first, which is ours."""
    reference = np.array(next(iter(results.values())).get("answer"))
    for program, result in results.items():
        row = {"work": work, "unit": unit, "program": program} | result
        answer = row.pop("answer", None)
        if tolerance is not None and answer is not None:
            scale = np.abs(reference) if unit == "sweep" else np.abs(reference).max()
            row["difference"] = float(np.max(np.abs(answer - reference) / scale))
            if not row["difference"] <= tolerance:
                raise RuntimeError(f"{work}: {program} differs from us by {row['difference']:.2g}")
        yield row


def versions(setup: Setup) -> Iterator[Row]:
    """One stream of each kind, with no settings, on each version of JAX."""
    rows = setup.rows(50_000)
    for work, case, size in [
        ("cs.track", "adaptive.track", {"count": 1, "rows": rows}),
        ("cs.track with dates", "adaptive.dated", {"count": 1, "rows": rows}),
        ("cs.regress", "adaptive.regress", {"width": 10, "rows": rows}),
        ("cs.classify", "adaptive.classify", {"width": 10, "rows": rows}),
        ("cs.track, 38 joint columns", "adaptive.joint", {"count": 38, "rows": rows // 5}),
        ("cs.Tracker, one event", "events.tracker", {}),
        ("cs.run, d = 50", "streams.run", {"task": "regression", "dimension": 50}),
        ("cs.sweep, for each of its rows", "sweeps.by_row", {"steps": rows // 25}),
    ]:
        results = {
            version: in_new_process(python, case, **size)
            for version, python in setup.pythons.items()
        }
        yield from _rows(work, "row", results)


def sweeps(setup: Setup) -> Iterator[Row]:
    arithmetic, normal = (_one(f"limits.{n}")["seconds"] for n in ("multiply_add", "normal_number"))
    slower = _one("limits.numpy_normal_number")["seconds"]
    numbers = 2 * workload.SEEDS * workload.STEPS * workload.DIMENSION
    updates = numbers / 2 * len(workload.ALPHAS) * len(workload.KAPPAS)
    for task in _TASKS:
        results = _on_each_jax(setup, "cs.sweep", "sweeps.ours", task=task)
        results["cs.sweep, a device per core"] = _one("sweeps.ours", task=task, configure=True)
        results[f"plain vmaps, {next(iter(setup.pythons))}"] = _one("sweeps.plain", task=task)
        results["numba"] = _one("kernels.sweep", task=task)
        results["NumPy loop"] = _one("peers.numpy_sweep", task=task)
        # For each coordinate: the norm or the prediction, the update, and the distance.
        operations = 5 if task == "mean" else 4
        results["limit: arithmetic"] = {"seconds": operations * updates * arithmetic / cores()}
        results["limit: random numbers"] = {"seconds": numbers * normal / cores()}
        results["limit: NumPy's random numbers"] = {"seconds": numbers * slower / cores()}
        yield from _rows(f"{task} sweep", "sweep", results, tolerance=0.15)


def gpu(setup: Setup) -> Iterator[Row]:
    """The paper's sweeps, a larger one and one stream, on a GPU and on all the cores beside it."""
    for work, size in [
        ("mean sweep", {"task": "mean"}),
        ("regression sweep", {"task": "regression"}),
        ("mean sweep, 1,000 settings", {"task": "mean", "alphas": 250}),
    ]:
        results = {
            "cs.sweep, GPU": _one("sweeps.ours", gpu=True, **size),
            "plain vmaps, GPU": _one("sweeps.plain", gpu=True, **size),
            "cs.sweep, CPU": _one("sweeps.ours", **size),
        }
        if "alphas" not in size:
            results["numba, CPU"] = _one("kernels.sweep", **size)
        yield from _rows(work, "sweep", results, tolerance=0.15)
    results = {
        f"cs.run, {name}": _one("streams.run", gpu=name == "GPU", task="regression", dimension=50)
        for name in ("GPU", "CPU")
    }
    yield from _rows("one stream, d = 50", "row", results, tolerance=1e-3)


def run(setup: Setup) -> Iterator[Row]:
    arithmetic = _one("limits.multiply_add")["seconds"]
    for task in _TASKS:
        for dimension in (1, 50, 4096):
            size: Row = {"task": task, "dimension": dimension}
            results = _on_each_jax(setup, "cs.run", "streams.run", **size)
            results["lax.scan, no guards"] = _one("streams.unguarded", **size)
            results["numba"] = _one("kernels.run", **size)
            if task == "regression":
                results["river"] = _one("peers.river_run", **size)
                results["Vowpal Wabbit"] = _one("peers.vowpal_wabbit_run", **size)
            results["limit: arithmetic"] = {"seconds": 3 * dimension * arithmetic}
            yield from _rows(f"{task}, d = {dimension}", "row", results, tolerance=1e-3)


def track(setup: Setup) -> Iterator[Row]:
    size = {"count": 4096, "rows": setup.rows(workload.SERIES_ROWS)}
    results = _on_each_jax(setup, "cs.track", "adaptive.track", **size)
    results["river"] = _one("adaptive_peers.rolling", **size | {"count": 128})
    results["polars"] = _one("adaptive_peers.polars_median", **size)
    yield from _rows("4,096 series", "value", results)

    for work, rows, unit, cycle in _DATED:
        size = {"rows": setup.rows(rows), "cycle": cycle}
        results = _on_each_jax(setup, "cs.track", "adaptive.dated", count=1024, unit=unit, **size)
        results["river's HoltWinters"] = _one("adaptive_peers.holt_winters", count=128, **size)
        yield from _rows(f"1,024 {work}", "value", results)


def _with_error(case: str, **arguments: Any) -> Row:
    result = _one(case, **arguments)
    return result | {"error": result["answer"]}


def forecasts(setup: Setup) -> Iterator[Row]:
    programs = {
        "cs.track and cs.forecast": "ours",
        "statsforecast's AutoETS": "AutoETS",
        "statsforecast's MSTL": "MSTL",
        "Prophet": "Prophet",
        "the last cycle again": "naive",
    }
    for work, rows, unit, cycle in _DATED:
        size = {"rows": setup.rows(rows), "unit": unit, "cycle": cycle, "steps": 2 * cycle}
        results = {
            title: _with_error("rivals.forecast", program=program, **size)
            for title, program in programs.items()
        }
        yield from _rows(work, "series", results)


def options(setup: Setup) -> Iterator[Row]:
    series: dict[str, Row] = {
        "no times": {},
        "hourly": {"unit": "h"},
        "hourly, holidays": {"unit": "h", "holidays": "US"},
        "hourly, holidays, 4 covariates": {"unit": "h", "holidays": "US", "covariates": 4},
        "period=200": {"period": 200},
        "period=20_000": {"period": 20_000},
        'period="auto"': {"period": "auto"},
    }
    models = {"10 features": {}, "10 features, delay=12": {"delay": 12}}
    for work, case, kinds, task in [
        ("cs.track", "with_options", series, {}),
        ("cs.regress", "model_with_options", models, {"task": "regress"}),
        ("cs.classify", "model_with_options", models, {"task": "classify"}),
    ]:
        results = {}
        for title, kind in kinds.items():
            result = _one(f"adaptive.{case}", rows=setup.rows(40_000), **task, **kind)
            results[title] = result | {"state_kb": result["answer"] / 2**10}
        yield from _rows(work, "row", results)


def tables(setup: Setup) -> Iterator[Row]:
    programs = {
        "cs.regress": "ours",
        "river's linear model": "line",
        "river's adaptive forest": "forest",
        "the mean so far": "mean",
    }
    for table in ("linear", "curved"):
        results = {
            title: _with_error("rivals.regress", program=program, table=table)
            for title, program in programs.items()
        }
        if table == "linear":
            size = {"width": 10, "rows": setup.rows(100_000)}
            results["Vowpal Wabbit, from Python"] = _one("adaptive_peers.wabbit_by_row", **size)
            results["Vowpal Wabbit, native loop"] = _one("adaptive_peers.wabbit_native", **size)
        yield from _rows(f"10 features, {table}", "row", results)

    size = {"count": 38, "rows": setup.rows(20_000)}
    results = {"cs.track": _one("adaptive.joint", **size)}
    results["river's HalfSpaceTrees"] = _one("adaptive_peers.half_space_trees", **size)
    yield from _rows("38 columns, joint", "row", results)


def events(setup: Setup) -> Iterator[Row]:
    trackers = {"": {}, ", 1,000 keys": {"keys": 1000}, ", dates": {"dates": True}}
    models = {"Regressor": "regress", "Classifier": "classify"}
    for version, python in setup.pythons.items():
        results = {"river's HalfSpaceTrees": _one("events.half_space_trees")}
        for name, options in trackers.items():
            results[f"cs.Tracker{name}"] = in_new_process(python, "events.tracker", **options)
        yield from _rows(f"one value, {version}", "event", results)
        results = {"river's HalfSpaceTrees": _one("events.half_space_trees", features=True)}
        for name, task in models.items():
            results[f"cs.{name}"] = in_new_process(python, "events.model", task=task)
        yield from _rows(f"8 features, {version}", "event", results)


def memory(setup: Setup) -> Iterator[Row]:
    """A state grows as the rows reach more of its cycles, so each is measured at an age."""
    for work, size in [
        ("no cycles", {"keys": 10_000, "rows": 3, "period": 0}),
        ("3 hourly rows", {"keys": 10_000, "rows": 3}),
        ("3 years of days", {"keys": 100, "rows": 1096, "unit": "D"}),
        ("8 weeks of hours", {"keys": 100, "rows": 8 * 7 * workload.DAY}),
        ("2 weeks of 5 minutes", {"keys": 100, "rows": 14 * 288, "unit": "5m"}),
    ]:
        result = _one("adaptive.keyed", **size | {"keys": setup.rows(size["keys"])})
        result |= {"size": setup.rows(size["keys"]), "state_kb": result["answer"] / 2**10}
        yield from _rows(work, "call", {"cs.track": result})


def growth(setup: Setup) -> Iterator[Row]:
    """A usual call, and then each of its sizes ten times as large."""
    keyed = {"keys": setup.rows(500), "rows": 100, "columns": 1}
    joint = {"count": 38, "rows": setup.rows(2000)}
    table = {"width": 10, "rows": setup.rows(10_000)}
    for work, case, usual, varied in [
        ("cs.track, with keys and dates", "keyed", keyed, {name: name for name in keyed}),
        ("cs.track, joint", "joint", joint, {"columns": "count"}),
        ("cs.regress", "regress", table, {"features": "width"}),
    ]:
        sizes = {"usual": usual}
        sizes |= {
            f"10 × {label}": usual | {name: 10 * usual[name]} for label, name in varied.items()
        }
        results = {
            program: _one(f"adaptive.{case}", **size, allocations=True)
            for program, size in sizes.items()
        }
        for result in results.values():
            result["seconds"] *= 1 if case == "keyed" else usual["rows"]  # They time one row.
        yield from _rows(work, "call", results)


def scaling(setup: Setup) -> Iterator[Row]:
    """Vary one size at a time, from a mean sweep with T = 1,000, d = 256 and 44 settings."""
    base: Row = {"task": "mean", "steps": 1000}
    cases = [("rows T", n, {"steps": n}) for n in (300, 3000, 30_000)]
    cases += [("dimension d", n, {"dimension": n}) for n in (16, 128, 1024, 4096)]
    cases += [("settings", 4 * n, {"alphas": n}) for n in (3, 25, 250)]
    for work, size, change in cases:
        result = _one("sweeps.ours", **base | change)
        yield from _rows(work, "call", {"cs.sweep": result | {"size": size}})
    rows = setup.rows(workload.SERIES_ROWS)
    for count in (16, 256, 4096):
        result = _one("adaptive.track", count=count, rows=rows) | {"size": count}
        result["seconds"] *= count * rows
        yield from _rows("series", "call", {"cs.track": result})
