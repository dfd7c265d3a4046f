"""Moved to ``data.times``."""

from clipsgd_jax.data.times import Times

__all__ = ["Times"]
