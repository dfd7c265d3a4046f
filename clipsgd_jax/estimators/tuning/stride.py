"""The stride: how far the parameters must move to cancel a gradient as large as the scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import length
from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.estimators.tuning.vectors import combination, entries, zeros
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.running import ema


class SearchState(NamedTuple):
    stride: jax.Array  # In the parameters' units: the gradients' scale over the curvature.
    longest: jax.Array  # Of all the strides so far.
    age: jax.Array  # In rows. The older the search, the less one row changes the stride.
    agreement: jax.Array  # The recent mean of the gradient's part along the trace, in scales.


@component
class Search:
    """Hypergradient descent (Sutton, 1992) on the stride's logarithm.

    A gradient that asks for more of the recent moves lengthens the stride, and one that points back
    shortens it. With the trace x, and the gradient's variance ν along it::

        ln stride ← ln stride − gain / (1 + age / half_age) · ⟨g, x⟩ / ν

    Attributes:
        first_step: the first move of a loss whose curvature is unknown, over the parameters' norm,
            or itself if they are zero. It is small, since a long step can ruin a network for good.
        gain, half_age: as above.
        known_age: the age to start from where the curvature is known.
        most_slope, most_change: limits on ⟨g, x⟩/ν and on one row's change of the logarithm. At the
            second, a row doubles the stride.
        agreement_rate, significant, renewal: while the agreement lies so many standard errors from
            zero, the stride is still wrong, and each row takes a share ``renewal`` off the age.
        retreat: divides the stride when a run of far rows points back, as the steps are unstable.
    """

    first_step: Scalar = 1e-4
    gain: Scalar = 2.7
    half_age: Scalar = 22.0
    known_age: Scalar = 50.0
    most_slope: Scalar = 1.0
    most_change: Scalar = 0.7
    agreement_rate: Scalar = 0.07
    significant: Scalar = 3.0
    renewal: Scalar = 0.02
    retreat: Scalar = 1.2

    def init(self, params: PyTree) -> SearchState:
        norm = length(params).value
        stride = self.first_step * jnp.where(norm > 0, norm, 1)
        return SearchState(stride, *(jnp.zeros_like(norm) for _ in range(3)))

    def update(
        self, state: SearchState, slope: jax.Array, along: jax.Array, overlap: jax.Array
    ) -> SearchState:
        """``slope`` is ⟨g, x⟩/ν, and ``along`` is ⟨g, x⟩/‖x‖, whose variance is the overlap."""
        agreement = ema(state.agreement, -along, self.agreement_rate)
        is_wrong = agreement**2 > self.significant**2 * overlap * self.agreement_rate / 2
        age = state.age * (1 - self.renewal * is_wrong) + 1
        gain = self.gain / (1 + age / self.half_age)
        change = -gain * jnp.clip(slope, -self.most_slope, self.most_slope)
        change = jnp.clip(change, -self.most_change, self.most_change)
        return SearchState(state.stride * jnp.exp(change), state.longest, age, agreement)

    def rescaled(self, state: SearchState, growth: jax.Array, unstable: jax.Array) -> SearchState:
        """The stride grows with the scale, so the learning rate stays.

        A rate that was learned where the loss is flat would throw the parameters far away when a
        large gradient returns. So one row at most doubles the longest stride.
        """
        longest = jnp.maximum(state.longest, state.stride)
        stride = jnp.minimum(state.stride * growth, longest * jnp.exp(self.most_change))
        return state._replace(stride=stride / jnp.where(unstable, self.retreat, 1), longest=longest)


class FloorState(NamedTuple):
    travel: PyTree  # A discounted sum of all moves.
    gradients: jax.Array  # The root of a discounted sum of the gradients' squares.


@component
class Floor:
    """A least step for ill-conditioned losses: DoG's (Ivgi, Hinder and Carmon, 2023), discounted.

    The copies and the search judge by the next gradient, which mostly shows the stiff directions.
    So they choose steps too short for the flat ones (the short-horizon bias of Wu et al., 2018).
    The distance travelled over the root of the gradients' squares does not. It applies only where
    the gradients span far fewer directions than there are parameters, as a network's do.

    Attributes:
        forgetting: over t, it is the rate of both sums, so that a far start stops counting.
        conditioning: it begins where the parameters outnumber the directions this many times.
    """

    forgetting: Scalar = 0.3
    conditioning: Scalar = 8.0

    def init(self, params: PyTree, dtype: jnp.dtype) -> FloorState:
        return FloorState(zeros(params), jnp.zeros((), dtype))

    def step(self, state: FloorState, scale: jax.Array, overlap: jax.Array) -> jax.Array:
        """The least move for a gradient as large as the scale."""
        share = jnp.maximum(1 - self.conditioning / (overlap * entries(state.travel)), 0)
        return share * length(state.travel).value * per(scale, state.gradients)

    def update(
        self, state: FloorState, move: PyTree, size: jax.Array, rows: jax.Array
    ) -> FloorState:
        kept = 1 - self.forgetting / rows
        travel = combination((kept, 1), (state.travel, move))
        return FloorState(travel, jnp.hypot(jnp.sqrt(kept) * state.gradients, size))
