"""Robust online estimation for streams that drift, have heavy tails and are partly corrupted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clipsgd_jax import estimators
    from clipsgd_jax.core import losses, projections, schedules
    from clipsgd_jax.core.estimators import ClippedSGD, from_optax
    from clipsgd_jax.core.pytree import component, static
    from clipsgd_jax.core.runner import run
    from clipsgd_jax.core.transformation import clipped_sgd
    from clipsgd_jax.estimators import reconstruction as models
    from clipsgd_jax.estimators.tuning.self_tuning import SelfTuning
    from clipsgd_jax.estimators.tuning.transformation import self_tuning
    from clipsgd_jax.jobs.backtest import backtest
    from clipsgd_jax.jobs.calls import classify, regress, track
    from clipsgd_jax.jobs.forecast import forecast
    from clipsgd_jax.jobs.labelled import judge_alarms
    from clipsgd_jax.jobs.online import Classifier, Regressor, Tracker
    from clipsgd_jax.simulation import adversaries, baselines, streams, theory
    from clipsgd_jax.simulation.simulate import simulate
    from clipsgd_jax.simulation.sweep import sweep
    from clipsgd_jax.state.file import load, save

__all__ = [
    "Classifier",
    "ClippedSGD",
    "Regressor",
    "SelfTuning",
    "Tracker",
    "adversaries",
    "backtest",
    "baselines",
    "classify",
    "clipped_sgd",
    "component",
    "estimators",
    "forecast",
    "from_optax",
    "judge_alarms",
    "load",
    "losses",
    "models",
    "projections",
    "regress",
    "run",
    "save",
    "schedules",
    "self_tuning",
    "simulate",
    "static",
    "streams",
    "sweep",
    "theory",
    "track",
]

# Names load on first use, so that `clipsgd --help` does not wait for JAX.
_HOMES = {
    "estimators": "estimators",
    "SelfTuning": "estimators.tuning.self_tuning",
    "self_tuning": "estimators.tuning.transformation",
    "track": "jobs.calls",
    "forecast": "jobs.forecast",
    "backtest": "jobs.backtest",
    "regress": "jobs.calls",
    "classify": "jobs.calls",
    "judge_alarms": "jobs.labelled",
    "Tracker": "jobs.online",
    "Regressor": "jobs.online",
    "Classifier": "jobs.online",
    "ClippedSGD": "core.estimators",
    "clipped_sgd": "core.transformation",
    "component": "core.pytree",
    "static": "core.pytree",
    "from_optax": "core.estimators",
    "losses": "core.losses",
    "projections": "core.projections",
    "load": "state.file",
    "save": "state.file",
    "run": "core.runner",
    "schedules": "core.schedules",
    "simulate": "simulation.simulate",
    "streams": "simulation.streams",
    "sweep": "simulation.sweep",
    "adversaries": "simulation.adversaries",
    "baselines": "simulation.baselines",
    "models": "estimators.reconstruction",
    "theory": "simulation.theory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES[name]}")
    globals()[name] = getattr(module, name, module)  # A module such as `losses` is its own home.
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
