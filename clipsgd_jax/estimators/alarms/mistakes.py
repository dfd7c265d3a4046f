"""Score a classifier's labels: one confident mistake, or more mistakes than it expects to make."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators.alarms.evidence import Course, Evidence, Reason, Shown


@component
class Mistakes:
    """Page's CUSUM test of the predictions p against a mixture q with a blind guess::

        q = (1 − guess) · p + guess / classes
        score ← max(min(score, carry) + log10(q(label) / p(label)), 0)

    If the predictions are right, q/p has a mean of one, and a score passes k on at most one row in
    10^k.

    Attributes:
        guess: the blind guess's share of q.
        carry: the most that earlier rows bring, so that one mistake is soon forgotten.
        surest: the least probability that a label is given.
    """

    guess: Scalar = 0.5
    carry: Scalar = 3.0
    surest: Scalar = 1e-12

    def init(self) -> jax.Array:
        return jnp.zeros(())

    def step(
        self, state: jax.Array, probabilities: jax.Array, label: jax.Array
    ) -> tuple[jax.Array, Evidence]:
        """Score a class's number, or NaN, against each class's predicted probability."""
        present, numbers = jnp.isfinite(label), jnp.arange(len(probabilities))
        chance = jnp.maximum(jnp.sum(jnp.where(numbers == label, probabilities, 0)), self.surest)
        odds = 1 - self.guess + self.guess / len(probabilities) / chance
        score = jnp.maximum(state + jnp.log10(odds), 0) * present
        likeliest = jnp.max(jnp.where(probabilities == jnp.max(probabilities), numbers, 0))
        zero = jnp.zeros(())
        shown = Shown(label, zero + likeliest, zero + jnp.nan, zero + jnp.nan)
        course = Course.steady(zero, zero, zero)
        evidence = Evidence.of_row(score, present, Reason.MISTAKES, shown, course)
        evidence = evidence._replace(side=zero)
        return jnp.where(present, jnp.minimum(score, self.carry), state), evidence
