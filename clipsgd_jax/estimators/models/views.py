"""What the models show to their experts, and the linear model that they show to users.

The *features* are the numeric columns, any spare ones, and then the encoded text columns.
"""

from typing import NamedTuple

import jax

from clipsgd_jax.core.pytree import Scalar
from clipsgd_jax.estimators.models.experts import Opinion
from clipsgd_jax.estimators.models.vocabulary import Slots

LAGS = 3  # So many numbers describe the earlier targets.


class RegressionRow(NamedTuple):
    features: jax.Array  # In their own units; NaN where missing or far.
    filled: jax.Array  # The same, with the last value in the place of each NaN.
    changes: jax.Array  # Of ``filled``, since the last row that had a target.
    standardised: jax.Array  # The numeric features in spreads; NaN where missing or constant.
    slots: Slots  # Where each text value is kept.
    last: jax.Array  # The last target, unless it seemed corrupt.
    lags: jax.Array  # That target, its change, and its distance from the recent level.
    overdue: jax.Array  # How many targets have failed to come.
    base: Opinion | None = None


class RegressionTarget(NamedTuple):
    value: jax.Array
    moved: jax.Array  # It differs from the target before.
    ordinary: jax.Array  # Neither it nor the last target is far.
    scale: jax.Array  # The mean size of the model's errors so far.
    linear_scale: jax.Array  # The same for the linear expert, which does not look back.


class ClassificationRow(NamedTuple):
    """Its target is the label as an (outputs,) vector of zeros and ones."""

    features: jax.Array  # (features, outputs): ``clipped``, then the log odds ratios of the text.
    clipped: jax.Array  # The numeric features in spreads, clipped; zero where missing.
    previous: jax.Array  # The same for the last row that had a label.
    changes: jax.Array  # From ``previous`` to ``clipped``, and clipped again.
    standardised: jax.Array  # The numeric features in spreads; NaN where missing or constant.
    slots: Slots  # Where each text value is kept.
    labels: jax.Array  # (LAGS, outputs): the last, the one before, and their recent mean.
    usual: jax.Array  # (outputs,): each class's share of the rows.
    rows: jax.Array  # How many labels have been learned.
    least_probability: Scalar
    base: Opinion | None = None


class Coefficients(NamedTuple):
    slopes: jax.Array
    intercept: jax.Array
    memory: jax.Array  # About how many rows they rest on.
