"""The library and the tools that do the same job. Each case's answer is its mean absolute error.

All are judged on the same series or rows. The quicker ones are timed on more.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.measure import Case

JUDGED_SERIES, JUDGED_ROWS, WIDTH = 8, 3000, 10
_MANY_SERIES, _MANY_ROWS = 1024, 100_000
# From (rows, series) values, their times and the times ahead, to (steps, series) forecasts.
Forecaster = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _ours(values: np.ndarray, past: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    import clipsgd_jax as cs

    return cs.forecast(cs.track(values, time=past).state, len(ahead)).median


def _statsforecast(name: str, cycle: int) -> Forecaster:
    from statsforecast import models

    model = getattr(models, name)(season_length=cycle)
    return lambda values, _, ahead: np.transpose(
        [model.forecast(each, h=len(ahead), level=[95])["mean"] for each in values.T.copy()]
    )


def _prophet(values: np.ndarray, past: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    import pandas as pd
    from prophet import Prophet

    logging.disable(logging.WARNING)
    fitted = (Prophet().fit(pd.DataFrame({"ds": past, "y": each})) for each in values.T)
    return np.transpose([each.predict(pd.DataFrame({"ds": ahead})).yhat for each in fitted])


def _last_cycle(cycle: int) -> Forecaster:
    return lambda values, _, ahead: values[np.arange(len(ahead)) % cycle - cycle]


def forecast(program: str, unit: str, rows: int, cycle: int, steps: int) -> Case:
    """Learn each series, and forecast it with a band. The ``unit`` of time is NumPy's."""
    if program in ("AutoETS", "MSTL"):
        method = _statsforecast(program, cycle)
    else:
        method = {"ours": _ours, "Prophet": _prophet, "naive": _last_cycle(cycle)}[program]
    count = _MANY_SERIES if program == "ours" else JUDGED_SERIES
    values = workload.series(_MANY_SERIES, rows + steps, cycle)[:, :count]
    past, ahead = np.split(workload.times(rows + steps, unit), [rows])

    def work() -> float:
        errors = method(values[:rows], past, ahead) - values[rows:]
        return np.abs(errors[:, :JUDGED_SERIES]).mean()

    return work, count


def _by_river(program: str, features: np.ndarray, targets: np.ndarray) -> Callable[[], Any]:
    from river import forest, linear_model, preprocessing

    events = list(zip(workload.as_dicts(features), targets.tolist(), strict=True))

    def with_forest() -> list[float]:
        model, predictions = forest.ARFRegressor(seed=0), []
        for row, target in events:
            predictions.append(model.predict_one(row))
            model.learn_one(row, target)
        return predictions

    def with_line() -> list[float]:
        """The two parts are called directly, since a pipeline would scale each row twice."""
        scaler, model = preprocessing.StandardScaler(), linear_model.LinearRegression()
        predictions = []
        for row, target in events:
            scaler.learn_one(row)
            scaled = scaler.transform_one(row)
            predictions.append(model.predict_one(scaled))
            model.learn_one(scaled, target)
        return predictions

    return with_forest if program == "forest" else with_line


def regress(program: str, table: str) -> Case:
    """Predict each row's target, and then learn it. The first row has no prediction."""
    rows = JUDGED_ROWS if program == "forest" else _MANY_ROWS
    whole = workload.table(WIDTH, _MANY_ROWS) if table == "linear" else workload.curved(_MANY_ROWS)
    features, targets = (each[:rows] for each in whole)

    def ours() -> np.ndarray:
        import clipsgd_jax as cs

        return cs.regress(features, targets).prediction

    def mean_so_far() -> np.ndarray:
        return np.append(0, np.cumsum(targets[:-1]) / np.arange(1, rows))

    own = {"ours": ours, "mean": mean_so_far}
    predict = own.get(program) or _by_river(program, features, targets)
    return lambda: np.abs(predict()[1:JUDGED_ROWS] - targets[1:JUDGED_ROWS]).mean(), rows
