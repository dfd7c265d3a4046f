"""Moved to ``data.tables``."""

from clipsgd_jax.data.tables import Table

__all__ = ["Table"]
