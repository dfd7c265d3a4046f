"""Moved to ``data.labels``."""

from clipsgd_jax.data.labels import *  # noqa: F403
