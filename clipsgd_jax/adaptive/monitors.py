"""What runs on each stream: ``init() -> state`` and ``step(state, row) -> (state, outputs)``.

A row is a float vector: one value for a series, all columns for a joint stream, and the features
followed by the target for a model. A state is a dict, and its "params" entry is the estimate.
"""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.level import Level
from clipsgd_jax.adaptive.linear import LeastSquares, Logistic
from clipsgd_jax.adaptive.model import Model
from clipsgd_jax.core.pytree import Scalar, component, static

FALSE_ALARM_RATE = 1e-4
Outputs = dict[str, jax.Array]


def _no_alarm() -> Outputs:
    return {"score": jnp.zeros(()), "alarm": jnp.zeros((), bool)}


@component
class SeriesMonitor:
    level: Level
    false_alarm_rate: Scalar

    def init(self) -> dict[str, Any]:
        level = self.level.init()
        return {"level": level, "params": level.estimate}

    def step(self, state: dict[str, Any], row: jax.Array) -> tuple[dict[str, Any], Outputs]:
        level, info = self.level.step(state["level"], row[0])
        outputs = {
            name: getattr(info, name) for name in ("estimate", "expected", "shift", "memory")
        }
        return {"level": level, "params": info.estimate}, outputs | _no_alarm()


@component
class ModelMonitor:
    model: Model
    false_alarm_rate: Scalar
    history: bool = static()

    def init(self) -> dict[str, Any]:
        return {"model": self.model.init(), "params": jnp.zeros(self.model.dimension + 1)}

    def step(self, state: dict[str, Any], row: jax.Array) -> tuple[dict[str, Any], Outputs]:
        model, info = self.model.step(state["model"], row[:-1], row[-1])
        params = jnp.append(*self.model.coefficients(model))
        outputs = {"prediction": info.prediction, "memory": info.memory} | _no_alarm()
        if self.history:
            outputs["params"] = params
        return {"model": model, "params": params}, outputs


def for_series(settings: dict[str, Any]) -> Any:
    """The monitor for ``track``'s settings: columns, patience, false_alarm_rate, period, joint."""
    return SeriesMonitor(Level(float(settings["patience"])), settings["false_alarm_rate"])


def for_model(settings: dict[str, Any], history: bool) -> ModelMonitor:
    """The monitor for the settings of ``regress`` or ``classify``."""
    squares = LeastSquares(float(settings["patience"]), intercept=True)
    model = Model(squares if settings["kind"] == "regress" else Logistic(), settings["columns"])
    return ModelMonitor(model, settings["false_alarm_rate"], history)
