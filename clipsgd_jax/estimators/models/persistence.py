"""The expert that repeats the last label, as far as that label can be expected to repeat."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import per, ramp


class Transitions(NamedTuple):
    followed: jax.Array  # For each class: how often a label has followed it,
    repeated: jax.Array  # and how often that was itself.
    products: jax.Array  # Running means of the features times the last row's, and themselves.


def _by_class(label: jax.Array) -> jax.Array:
    """Two classes share one output, but each has its own habits."""
    return label if len(label) > 1 else jnp.append(1 - label, label)


@component
class Persistence:
    """A long run of one class earns this expert all the weight, and says nothing of the others.

    So it repeats a class only as far as that class has repeated, and otherwise gives the usual
    shares. Without that, the first positive after thousands of negatives is certain to recur.

    A class that is new has no record. It is repeated if two others come in runs, or if the features
    move slowly and it is not too rare: it is then more likely a new regime than a lone event.

    Attributes:
        sticky: a class that has repeated on this share of its rows is repeated outright.
        memory: in rows of the class.
        rate: of the running means behind the features' autocorrelation.
        loose, slow: that autocorrelation counts from the first, and is whole at the second.
        rare: in rows. A class that has waited so long for its first counts for half.
    """

    outputs: int = static()
    sticky: Scalar = 0.5
    memory: Scalar = 200.0
    rate: Scalar = 0.02
    loose: Scalar = 0.3
    slow: Scalar = 0.6
    rare: Scalar = 500.0

    def init(self) -> Transitions:
        counts = jnp.zeros(max(self.outputs, 2))
        return Transitions(counts, counts, jnp.zeros(2))

    def predict(
        self, state: Transitions, last: jax.Array, usual: jax.Array, rows: jax.Array
    ) -> jax.Array:
        beliefs = jnp.minimum(state.repeated / (state.followed + 1) / self.sticky, 1)
        regime = ramp(per(*state.products), self.loose, self.slow) / (1 + (rows / self.rare) ** 4)
        if_new = jnp.where(jnp.sum(beliefs == 1) >= 2, 1, regime)
        belief = jnp.sum(_by_class(last) * jnp.where(state.followed > 0, beliefs, if_new))
        return last + (1 - belief) * (usual - last)

    def update(
        self,
        state: Transitions,
        labels: tuple[jax.Array, jax.Array],
        features: tuple[jax.Array, jax.Array],
    ) -> Transitions:
        """Each pair is of the last row and this one. The features are standardised."""
        (last, label), (before, now) = labels, features
        was = _by_class(last) == 1  # Before the first label, no class was.
        kept, products = 1 - was / self.memory, jnp.stack([jnp.sum(before * now), jnp.sum(now**2)])
        return Transitions(
            kept * state.followed + was,
            kept * state.repeated + was * _by_class(label),
            state.products + self.rate * (products - state.products),
        )
