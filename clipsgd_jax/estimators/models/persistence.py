"""The expert that repeats the last label, as far as that label can be expected to repeat."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.experts import Expert, Opinion
from clipsgd_jax.estimators.models.views import ClassificationRow
from clipsgd_jax.stats.arithmetic import per, ramp
from clipsgd_jax.stats.running import ema


class Transitions(NamedTuple):
    followed: jax.Array  # For each class: how often a label has followed it,
    repeated: jax.Array  # and how often that was itself.
    products: jax.Array  # Running means of the features times the last row's, and themselves.


def _by_class(label: jax.Array) -> jax.Array:
    """Two classes share one output, but each has its own counts."""
    return label if len(label) > 1 else jnp.append(1 - label, label)


@component
class Persistence(Expert):
    """The persistence forecast, shrunk toward the usual shares by a rule of our own::

        p = b·last + (1 − b)·usual      b = min(repeated / (followed + prior) / sticky, 1)

    The counts are those of the last label's class. A long run of one class earns this expert all
    the weight, and says nothing of the others: without b, the first positive after thousands of
    negatives would be certain to recur.

    A new class has no counts. It is repeated if others come in runs, or if the features move slowly
    and it is not too rare: it is then more likely a new regime than a lone event.

    Attributes:
        sticky: a class that has repeated on this share of its rows is repeated outright.
        enough_sticky: with so many such classes, a new one is repeated too.
        prior: in rows on which the class did not repeat.
        memory: in rows of the class.
        rate: of the running means behind the features' autocorrelation.
        least_correlation, full_correlation: the features count as slow from the first, and wholly
            so from the second.
        rare: in rows. A class that has waited so long for its first counts for half.
    """

    outputs: int = static()
    sticky: Scalar = 0.5
    enough_sticky: Scalar = 2.0
    prior: Scalar = 1.0
    memory: Scalar = 200.0
    rate: Scalar = 0.02
    least_correlation: Scalar = 0.3
    full_correlation: Scalar = 0.6
    rare: Scalar = 500.0

    def init(self) -> Transitions:
        counts = jnp.zeros(max(self.outputs, 2))
        return Transitions(counts, counts, jnp.zeros(2))

    def predict(self, state: Transitions, row: ClassificationRow) -> Opinion:
        beliefs = jnp.minimum(state.repeated / (state.followed + self.prior) / self.sticky, 1)
        slow = ramp(per(*state.products), self.least_correlation, self.full_correlation)
        new_regime = slow / (1 + (row.rows / self.rare) ** 4)
        if_new = jnp.where(jnp.sum(beliefs == 1) >= self.enough_sticky, 1, new_regime)
        last = row.labels[0]
        belief = jnp.sum(_by_class(last) * jnp.where(state.followed > 0, beliefs, if_new))
        return Opinion((last + (1 - belief) * (row.usual - last))[None])

    def update(
        self, state: Transitions, row: ClassificationRow, opinion: Opinion, target: jax.Array
    ) -> Transitions:
        was_last = _by_class(row.labels[0]) == 1  # Before the first label, no class was.
        kept = 1 - was_last / self.memory
        products = jnp.stack([jnp.sum(row.previous * row.clipped), jnp.sum(row.clipped**2)])
        return Transitions(
            followed=kept * state.followed + was_last,
            repeated=kept * state.repeated + was_last * _by_class(target),
            products=ema(state.products, products, self.rate),
        )
