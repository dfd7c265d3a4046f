"""Regret against the horizon for each tuning rule, beside its predicted rate and its bound.

The task is a mean in four dimensions, in a ball of radius 2, started one unit from the truth. A
rule meets a still truth, a drift and a corruption. The last two grow as T^(e − 0.1), where e is
the tolerance that the paper prints for the rule. Corollary 4.6 allows neither, and needs no ball.
Self-tuning has its own cases, with a drift of up to T^0.8.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

HORIZONS = (10**2, 10**3, 10**4, 10**5, 10**6)
FITTED = 3
"""Exponents are fitted to this many of the longest horizons."""
SEEDS = 10
DIMENSION, RADIUS, GRADIENT_BOUND, MARGIN = 4, 2.0, 3.0, 0.1
START = np.eye(DIMENSION)[0]
VARIANCE = {"total_variance": 1.0, "largest_variance": 1 / DIMENSION}
SCENARIOS = ("stationary", "drift", "corruption")
SELF_TUNING_CASES = {"stationary": 0.0, "drift": 0.5, "fast drift": 0.8, "corruption": 0.5}
"""The exponent of Φ or of Λ in each."""
GUARDED, UNGUARDED = "Self-tuning with a ball and λ", "Self-tuning with no settings"


class Rule(NamedTuple):
    """A tuning rule with the exponents of T in its regret, as the paper's theorems give them."""

    name: str
    alpha: float
    sub_gaussian: bool
    scenarios: tuple[str, ...] = SCENARIOS

    def tuned(self, horizon: int) -> Any:
        known: Any = {"alpha": self.alpha, "horizon": horizon, "gradient_bound": GRADIENT_BOUND}
        if self.sub_gaussian:
            return cs.theory.theorem_4_3(**known | VARIANCE)
        return cs.theory.theorem_5_1(**known)

    @property
    def exponents(self) -> tuple[float, float, float, float]:
        """Of the noise term, and of the factors of Φ, √Φ and Λ."""
        a = self.alpha
        if self.sub_gaussian:
            return 1 - a / 2, a, (1 + a) / 2, a / 2
        return 1 - a / 3, 4 * a / 3, 1 / 2 + 5 * a / 6, 3 * a / 2

    def growth(self, scenario: str) -> float:
        """The exponent of Φ or of Λ in a scenario."""
        _, drift, _, corruption = self.exponents
        return {"drift": 1 - drift - MARGIN, "corruption": 1 - corruption - MARGIN}.get(scenario, 0)

    def predicted(self, scenario: str) -> float:
        noise, drift, root, corruption = self.exponents
        growth = self.growth(scenario)
        if scenario == "drift":
            return max(noise, drift + growth, root + growth / 2)
        return max(noise, corruption + growth if scenario == "corruption" else 0)


RULES = (
    Rule("Theorem 4.3", 1 / 2, True),
    Rule("Corollary 4.8", 2 / 3, True),
    Rule("Theorem 4.3, small steps", 0.9, True, ("stationary",)),
    Rule("Theorem 5.1", 1 / 3, False),
    Rule("Corollary 5.3", 1 / 2, False),
)


def _stream(sub_gaussian: bool) -> Any:
    gaussian, pareto = cs.streams.Gaussian(DIMENSION**-0.5), cs.streams.Pareto(2.5, DIMENSION**-0.5)
    return cs.streams.Mean(
        DIMENSION, cs.streams.Sine(0.0, 1.0), gaussian if sub_gaussian else pareto
    )


def _world(scenario: str, horizon: int, amount: float, share: float = 1) -> dict[str, Any]:
    """The drift or the corruption. A unit sine of period 4T/Φ has a path of about Φ."""
    budget = round(share * amount) if scenario == "corruption" else 0
    return {
        "amplitude": float(scenario.endswith("drift")),
        "drift.period": 4 * horizon / amount,
        "budget": budget,
        "adversary.period": horizon // max(budget, 1),
    }


def _sweep(estimator: Any, stream: Any, settings: list[dict[str, Any]], horizon: int) -> Any:
    grid = {tuple(settings[0]): [tuple(setting.values()) for setting in settings]}
    push = cs.adversaries.AlongError(0)
    return cs.sweep(
        estimator, stream, grid, steps=horizon, seeds=SEEDS, adversary=push, params=START
    )


def _setting(rule: Rule, scenario: str, horizon: int) -> dict[str, Any]:
    """One point of the sweep."""
    tuned, amount = rule.tuned(horizon), horizon ** rule.growth(scenario)
    # The sub-Gaussian λ is so large that the whole budget would hold the estimate at the edge of
    # the ball, where regret is linear at every horizon that can be run.
    share = 0.1 if rule.sub_gaussian else 1
    own = {"learning_rate": float(tuned.learning_rate), "clip_norm": float(tuned.clip_norm)}
    return own | _world(scenario, horizon, amount, share)


def _bounds(rule: Rule, setting: dict[str, Any], horizon: int, path_length: float) -> tables.Row:
    known = {name: setting[name] for name in ("learning_rate", "clip_norm")}
    known |= {"horizon": horizon, "path_length": path_length, "corruptions": setting["budget"]}
    known |= {"diameter": 2 * RADIUS, "first_error": GRADIENT_BOUND}
    known |= {"smoothness": 1.0, "gradient_bound": GRADIENT_BOUND}
    bound: Any = cs.theory.heavy_tailed_bound
    if rule.sub_gaussian:
        bound, known = cs.theory.sub_gaussian_bound, known | VARIANCE
    known["total_variance"] = VARIANCE["total_variance"]
    return {"bound_printed": bound(**known, printed=True), "bound_repaired": bound(**known)}


Runs = dict[tuple[str, str], list[tuple[tables.Row, np.ndarray]]]


def _measure_family(sub_gaussian: bool, horizon: int, runs: Runs) -> None:
    cases = [(r, each) for r in RULES if r.sub_gaussian == sub_gaussian for each in r.scenarios]
    settings = [_setting(*case, horizon) for case in cases]
    estimator = cs.ClippedSGD(cs.losses.mean, 1.0, 1.0, cs.projections.Ball(RADIUS))
    result = _sweep(estimator, _stream(sub_gaussian), settings, horizon)
    for index, ((rule, scenario), setting) in enumerate(zip(cases, settings, strict=True)):
        path_length = float(result.path_length[index, 0])
        row = {"horizon": horizon, "path_length": path_length, "corruptions": setting["budget"]}
        row |= _bounds(rule, setting, horizon, path_length)
        runs.setdefault((rule.name, scenario), []).append((row, result.regret[index]))


def _measure_self_tuning(horizon: int, runs: Runs) -> None:
    level = 2 * GRADIENT_BOUND * horizon**0.25
    settings = [_world(name, horizon, horizon**each) for name, each in SELF_TUNING_CASES.items()]
    guarded = cs.SelfTuning(cs.losses.mean, cs.projections.Ball(RADIUS), level)
    both = {"guarded": guarded, "unguarded": cs.SelfTuning(cs.losses.mean)}
    result = _sweep(both, _stream(sub_gaussian=False), settings, horizon)
    for index, (scenario, setting) in enumerate(zip(SELF_TUNING_CASES, settings, strict=True)):
        row: dict[str, Any] = {"horizon": horizon, "corruptions": setting["budget"]}
        row["path_length"] = float(result.path_length[0, index, 0])
        known = {"clip_norm": level, "diameter": 2 * RADIUS, "gradient_bound": GRADIENT_BOUND}
        bound = cs.theory.self_tuning_bound(**row, **known, total_variance=1.0)
        cases = (GUARDED, row | {"bound_proved": bound}), (UNGUARDED, row)
        for (name, each), regret in zip(cases, result.regret[:, index], strict=True):
            runs.setdefault((name, scenario), []).append((each, regret))


def _self_tuning_claim(name: str, scenario: str) -> dict[str, float]:
    """The exponent in the theorem, which needs the guard."""
    growth = SELF_TUNING_CASES[scenario]
    proved = 5 / 8 + growth / 2 if scenario == "corruption" else 3 / 4 + growth / 4
    return {"growth": growth} | ({"predicted": proved} if name == GUARDED else {})


def _measure_corollary_4_6(runs: Runs) -> None:
    """The repaired rule does not know the horizon, so one long run serves for all."""
    stream = dataclasses.replace(_stream(True), drift=None)
    options: dict[str, Any] = {"steps": HORIZONS[-1], "seeds": SEEDS, "params": START}
    options["points"] = HORIZONS[-1] // HORIZONS[0]
    repaired = cs.sweep(cs.theory.corollary_4_6(), stream, **options).curve
    rule = cs.theory.corollary_4_6(horizon=1, printed=True)
    printed = cs.sweep(rule, stream, {"horizon": HORIZONS}, **options).curve
    for index, horizon in enumerate(HORIZONS):
        for name, curves in (("printed", printed[index]), ("repaired", repaired)):
            regret = curves[:, horizon // HORIZONS[0] - 1]
            runs.setdefault(("Corollary 4.6", name), []).append(({"horizon": horizon}, regret))


def measure(progress: tables.Report | None = None) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return the regret at each horizon, and the exponents, which are fitted seed by seed."""
    runs: Runs = {}
    for horizon in tables.counted(HORIZONS, progress):
        _measure_family(True, horizon, runs)
        _measure_family(False, horizon, runs)
    _measure_corollary_4_6(runs)
    for horizon in HORIZONS:
        _measure_self_tuning(horizon, runs)
    regrets, exponents, rules = [], [], {rule.name: rule for rule in RULES}
    for (name, scenario), results in runs.items():
        case = {"rule": name, "scenario": scenario}
        regrets += [case | row | tables.spread(regret) for row, regret in results]
        logarithms = np.log([regret for _, regret in results[-FITTED:]])
        slopes = np.polyfit(np.log(HORIZONS[-FITTED:]), logarithms, 1)[0]
        claim = {"predicted": 0.5}
        if rule := rules.get(name):
            claim = {"alpha": rule.alpha, "growth": rule.growth(scenario)}
            claim["predicted"] = rule.predicted(scenario)
        elif name in (GUARDED, UNGUARDED):
            claim = _self_tuning_claim(name, scenario)
        if (name, scenario) == ("Corollary 4.8", "drift"):  # It prints T^(1/3)·Φ + T^(2/3).
            claim["misprinted"] = max(1 / 3 + claim["growth"], 2 / 3)
        exponents.append(case | claim | tables.spread(slopes))
    return regrets, exponents


_READINGS = [
    ("misprinted", "Corollary 4.8, misprinted,", "-."),
    ("predicted", "Corollary 18.3", "-"),
]
_COLORS = {"drift": style.ORANGE, "corruption": style.SKY, "printed": style.ORANGE}
_COLORS["fast drift"] = style.METHOD_COLORS["plain_sgd"]


def _draw_scenario(axes: Any, rows: tables.Table, fit: tables.Row) -> None:
    scenario, horizons = fit["scenario"], rows["horizon"]
    color = _COLORS.get(scenario, style.METHOD_COLORS["clipped_sgd"])
    grows = {"drift": "Φ", "fast drift": "Φ", "corruption": "Λ"}.get(scenario)
    label = f"{grows} ∝ $T^{{{fit['growth']:.2f}}}$" if grows else scenario
    label += f": fitted {fit['median']:.2f}"
    misprinted = not np.isnan(fit["misprinted"])
    if not (misprinted or np.isnan(fit["predicted"])):
        label += f", predicted {fit['predicted']:.2f}"
    tables.band(axes, rows, "horizon", color=color, label=label)
    for form, dashes in (("printed", "--"), ("repaired", ":"), ("proved", ":")):
        axes.plot(horizons, rows[f"bound_{form}"], dashes, color=color, lw=1.1)
    for column, source, dashes in _READINGS * misprinted:
        line = rows["median"][-FITTED] * (horizons[-FITTED:] / horizons[-FITTED]) ** fit[column]
        label = f"{source} predicts {fit[column]:.2f}"
        axes.plot(horizons[-FITTED:], line, dashes, color=style.BLACK, lw=0.9, label=label)


def plot(out: Path) -> Path:
    regrets, exponents = (tables.read(out / f"{name}.csv") for name in ("rates", "rate_exponents"))
    path = out / "rates.png"
    with style.figure(path, 2, 4, size=(17, 9), sharey=True) as (canvas, panels):
        for axes, name in zip(panels.ravel(), exponents.distinct("rule"), strict=True):
            fits = exponents.where(rule=name)
            for index, scenario in enumerate(fits["scenario"]):
                rows = regrets.where(rule=name, scenario=scenario)
                _draw_scenario(axes, rows, {key: column[index] for key, column in fits.items()})
            axes.plot(rows["horizon"], GRADIENT_BOUND * rows["horizon"], color=style.GREY, lw=1)
            alpha = "" if np.isnan(fits["alpha"][0]) else f", α = {fits['alpha'][0]:.2f}"
            noise = "Gaussian" if " 4." in name else "Pareto(2.5)"
            title = f"{name.partition(',')[0]}{alpha}, {noise} noise"
            axes.set(xscale="log", yscale="log", xlabel="T", title=title)
            axes.legend(loc="upper left", fontsize=8.5)
        for axes in panels[:, 0]:
            axes.set(ylabel="regret", ylim=(5, 1e12))
        key = {
            f"median and 5–95% of {SEEDS} seeds": "o-",
            "bound as printed (Eq. 8 or 41), δ = 0.05": "--",
            "bound as repaired, or our own": ":",
            "3T, which no estimate in the ball exceeds": "-",
        }
        lines = [axes.plot([], [], dashes, color=style.GREY)[0] for dashes in key.values()]
        canvas.legend(lines, list(key), loc="outside lower center", ncols=4)
        canvas.suptitle("Regret against the horizon, with exponents fitted to the last two decades")
    return path


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    regrets, exponents = measure(progress)
    return [
        tables.write(out / "rates.csv", regrets),
        tables.write(out / "rate_exponents.csv", exponents),
        plot(out),
    ]
