"""The algorithms of ``track``, ``regress`` and ``classify``, as pure estimators."""

from clipsgd_jax.estimators.of_models import Classification, Regression
from clipsgd_jax.estimators.of_series import Series

__all__ = ["Classification", "Regression", "Series"]
