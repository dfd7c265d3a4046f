"""The self-tuning estimator for any loss, which measures the curvature that it needs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component, select
from clipsgd_jax.core.sums import total
from clipsgd_jax.estimators.series.level import overlap_after, size_of
from clipsgd_jax.stats import window
from clipsgd_jax.stats.bank import Bank, BankState
from clipsgd_jax.stats.gate import Gate, GateState

CLIP = 5.0  # In scales. Loose, since nothing here can undo the bias that clipping brings.
EVIDENCE = 0.7
START_GAIN = 2.0
RATE = 0.01


@component
class GeneralState:
    """
    Attributes:
        curvature: of a typical sample's loss, along its own gradient.
        crossing: the curvature along another sample's gradient, as a share of that.
        overlap: the mean cos² between successive gradients.
        sizes, curvatures: windows of the last rows.
    """

    bank: BankState
    gate: GateState
    curvature: jax.Array
    crossing: jax.Array
    overlap: jax.Array
    previous: jax.Array
    sizes: jax.Array
    curvatures: jax.Array


class GeneralInfo(NamedTuple):
    memory: jax.Array
    learned: jax.Array


@component
class General:
    """Minimises a loss of one flat vector, which arrives with each sample."""

    gate: Gate
    bank: Bank = Bank()

    def init(self, params: jax.Array) -> GeneralState:
        zero, one = jnp.zeros((), params.dtype), jnp.ones((), params.dtype)
        return GeneralState(
            self.bank.init(params, START_GAIN),
            self.gate.init(params.dtype),
            zero,
            one,
            one,
            jnp.zeros_like(params),
            window.empty(zero),
            window.empty(zero),
        )

    def step(
        self, state: GeneralState, loss: Callable[[jax.Array], jax.Array]
    ) -> tuple[GeneralState, GeneralInfo]:
        center, scale = state.bank.center, state.gate.scale
        (value, gradient), differentiate = jax.linearize(jax.value_and_grad(loss), center)
        size = size_of(gradient)
        present = jnp.isfinite(value) & jnp.all(jnp.isfinite(gradient))

        def curvature_along(vector: jax.Array) -> jax.Array:
            unit = jnp.nan_to_num(vector / size_of(vector))
            return jnp.maximum(jnp.nan_to_num(total(unit * differentiate(unit)[1])), 0)

        # ‖g‖²/2L is the curvature of a quadratic, and stands in for it where a loss has corners.
        own = curvature_along(gradient)
        apparent = jnp.maximum(own, jnp.where(value > 0, size / (2 * value) * size, 0))
        curvatures = window.push(state.curvatures, jnp.where(size > 0, apparent, jnp.nan))
        sizes = window.push(state.sizes, size)
        change = size_of(gradient - state.previous)
        judged, verdict = self.gate.update(state.gate, size, change)
        restart = present & verdict.restart

        def settle() -> tuple[jax.Array, jax.Array]:
            typical = window.median(window.newest(curvatures, verdict.rows))
            return self.gate.scale_of(window.newest(sizes, verdict.rows)), jnp.nan_to_num(typical)

        scale, typical = rarely(restart, settle, (scale, state.curvature))
        fresh = self.bank.init(center, START_GAIN), self.gate.restarted(judged, scale)
        experts, judged = select(restart, fresh, (state.bank, judged))
        unit = 1 / jnp.where(typical > 0, typical, jnp.inf)

        # Gradients span 1/overlap directions: `dilution` samples see each of them once, and one
        # sample is evidence about `rank` of them.
        dilution = 1 / jnp.maximum(state.crossing, state.overlap)
        rank = 1 / (state.overlap * dilution)
        values, gradients = jax.vmap(jax.value_and_grad(loss))(center[None] + experts.offsets)
        z = judged.in_scales(size)
        excess = judged.in_scales(judged.in_scales((values - value) * typical))
        surprises = EVIDENCE * rank * jnp.nan_to_num(excess, nan=1e9) * CLIP / jnp.maximum(z, CLIP)
        stepped = self.bank.update(
            experts,
            gradients,
            surprises,
            CLIP * scale,
            unit=unit,
            curvature=jnp.maximum(own * unit, 1),
            dilution=dilution,
        )
        rate = jnp.maximum(RATE, 2 / (judged.age + 2))
        crossing = jnp.minimum(curvature_along(state.previous) * unit, 3)
        pull = jnp.where(size > 0, jnp.minimum(apparent * unit, 3) - 1, 0)
        learned = (
            stepped,
            jnp.where(typical > 0, typical * (1 + rate * pull), jnp.nan_to_num(apparent)),
            state.crossing + rate * (jnp.minimum(crossing, 1) - state.crossing),
            overlap_after(state.overlap, rate, gradient, state.previous),
        )
        learn = verdict.learn | (restart & (z <= self.gate.far))
        kept = experts, typical, state.crossing, state.overlap
        experts, *shape = select(learn, learned, kept)
        after = GeneralState(experts, judged, *shape, gradient, sizes, curvatures)  # type: ignore[call-arg]
        after = select(present, after, state)
        return after, GeneralInfo(dilution / after.bank.rate, present & learn)
