"""Where the pickles of format 2 look for the classes that take one event at a time."""

from clipsgd_jax.jobs.online import Classifier, Regressor, Tracker

__all__ = ["Classifier", "Regressor", "Tracker"]
