"""The prediction of a series at any horizon, with its band: experts on each shape, blended."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Members, Scalar, component, select, static
from clipsgd_jax.estimators.series.envelope import Screening
from clipsgd_jax.estimators.series.frame import ADDITIVE, Frame
from clipsgd_jax.estimators.series.horizon_blend import HorizonBlend, HorizonBlendState
from clipsgd_jax.estimators.series.smoothers import DAMPED, LAST, SLOW, TREND
from clipsgd_jax.stats.arithmetic import modulo, per, power
from clipsgd_jax.stats.band import Band, Edges
from clipsgd_jax.stats.ml_poly import Blended, MLPoly

PENDING = 12  # Forecasts that wait at once. Fewer would fall on the same few phases of a cycle.
# A start from a summary favours the first of these whose gain the robust level's exceeds.
_LIKE_GAIN = {LAST: 1.0, DAMPED: 0.2, TREND: 0.04}


class Pending(NamedTuple):
    """Far forecasts that wait for their values."""

    rests: jax.Array  # (PENDING, members, shapes)
    widths: jax.Array
    due: jax.Array  # The step at which each will have its value.


class ForecasterState(NamedTuple):
    experts: dict[str, Any]
    near: HorizonBlendState
    far: HorizonBlendState
    pending: Pending
    steps: jax.Array


class Query(NamedTuple):
    frame: Frame
    steps: jax.Array  # Since the last value.
    horizon: jax.Array  # In steps: where the far blend is judged.


class Predicted(NamedTuple):
    mean: jax.Array
    edges: Edges
    query: Query
    rests: jax.Array  # (members, shapes): what the experts predicted.
    near: Blended
    far_share: jax.Array  # How much of the prediction is the far blend's.


class Observation(NamedTuple):
    value: jax.Array
    cleaned: jax.Array  # What the experts see in its place, or start again from.
    scale: jax.Array  # The size of errors to start again from.
    shift: jax.Array  # A new level has been accepted, and ``cleaned`` is at it.
    screening: Screening


def _far_candidates(values: jax.Array) -> jax.Array:
    """The far blend's experts, of which those with no shape give way to the slow shape's.

    A whole cycle ahead they would look as good as any, and be wrong at every other horizon.
    """
    if values.shape[1] > 1:
        values = jnp.concatenate([values[:, 1:2], values[:, 1:]], axis=1)
    return values.ravel()


def _band(mean: jax.Array, widths: jax.Array, frame: Frame) -> Edges:
    return Edges(frame.floored(mean - widths[0]), mean + widths[1])


@component
class Forecaster:
    """Two blends of the same experts: one is judged on the next value, and one H steps ahead.

    Our own rule joins them. At h steps, with d = ln h / ln H::

        prediction = near + min(d, 1) · (far − near)
        width = near's · (far's / near's)^d

    Attributes:
        experts: "smoothers" is first, since the band and the stored summary use their trend.
        least_power: the width grows as a power of h, from this to one.
    """

    shapes: int = static()
    experts: Members
    near: HorizonBlend
    far: HorizonBlend
    least_power: Scalar = 0.02

    @classmethod
    def default(cls, experts: Members, shapes: int, coverage: float) -> "Forecaster":
        count, band = shapes * sum(expert.members for expert in experts.values()), Band(coverage)
        near = HorizonBlend(MLPoly(count, limit=10.0), band, memory=10.0)
        far = HorizonBlend(MLPoly(count, discount=0.9999, limit=10.0), band, memory=30.0)
        return cls(shapes, experts, near, far)

    def _fresh_experts(self, rests: jax.Array) -> dict[str, Any]:
        return {name: expert.init(rests) for name, expert in self.experts.items()}

    def init(self) -> ForecasterState:
        members = sum(expert.members for expert in self.experts.values())
        rests = jnp.zeros((PENDING, members, self.shapes))
        pending = Pending(rests, jnp.zeros((PENDING, 2)), jnp.zeros(PENDING))
        experts = self._fresh_experts(jnp.zeros(self.shapes))
        return ForecasterState(experts, self.near.init(), self.far.init(), pending, jnp.zeros(()))

    def start(self, rests: jax.Array, summary: dict[str, jax.Array]) -> ForecasterState:
        """Carry on from what remains under each shape, and the summary of a robust level.

        Its "lead" and "slope" are the trend's.
        """
        first, rows, noise = self.init(), summary["rows"], summary["scale"]
        exceeded = [summary["gain"] > gain for gain in _LIKE_GAIN.values()]
        member = jnp.select(exceeded, list(_LIKE_GAIN), SLOW)
        regrets = self.near.blend.favouring(member * self.shapes + self._slow_shape, rows)
        near = first.near._replace(regrets=regrets, recent=noise, usual=noise, rows=rows)
        far = first.far._replace(regrets=regrets)
        adds = jnp.arange(self.shapes) < ADDITIVE
        scale, lead, slope = (summary[name] * adds for name in ("scale", "lead", "slope"))
        known = {"rows": rows * (scale > 0), "scale": scale, "trend": rests + lead, "slope": slope}
        experts = self._fresh_experts(rests)
        experts["smoothers"] = experts["smoothers"]._replace(**known)
        return first._replace(experts=experts, near=near, far=far)

    @property
    def _slow_shape(self) -> int:
        """The place of the slow shape that adds, or of no shape if there are no cycles."""
        return min(self.shapes - 1, 1)

    def _rests(self, state: ForecasterState, steps: jax.Array) -> jax.Array:
        each = [expert.predict(state.experts[name], steps) for name, expert in self.experts.items()]
        return computed_once(jnp.concatenate(each))

    def _widths(
        self, state: ForecasterState, horizon: jax.Array, distance: jax.Array | None = None
    ) -> jax.Array:
        """The band's two widths at a distance d, or without one at the horizon."""
        near, far = self.near.widths(state.near), self.far.widths(state.far)
        # Until a far forecast has been judged, errors are taken to grow as a random walk's do.
        far = jnp.where(state.far.rows > 0, far, jnp.sqrt(horizon) * near)
        growth = jnp.clip(per(far, near), computed_once(power(horizon, self.least_power)), horizon)
        growth = growth if distance is None else power(growth, distance)
        return jnp.where(state.near.usual + state.near.rows > 0, near * growth, jnp.inf)

    def _unfollowed(
        self, state: ForecasterState, steps: jax.Array, weights: jax.Array
    ) -> jax.Array:
        """How far the trend would have gone after the smoothers let go of it."""
        smoothers, own = self.experts["smoothers"], state.experts["smoothers"]
        steps = steps - smoothers.trend_steps(own, steps)[self._slow_shape]
        # The autoregression, which comes after the trend, carries it on too.
        share = jnp.sum(weights[TREND * self.shapes : smoothers.members * self.shapes])
        return share * steps * jnp.abs(own.slope[self._slow_shape])

    def predict(self, state: ForecasterState, query: Query) -> Predicted:
        frame, steps, horizon = query
        rests = self._rests(state, steps)
        values = computed_once(frame.restore(rests))
        near = self.near.predict(state.near, values.ravel())
        far = self.far.predict(state.far, _far_candidates(values))
        distance = computed_once(jnp.log(steps) / jnp.log(horizon))
        far_share = jnp.minimum(distance, 1) * (state.far.rows > 0)
        mean = frame.floored(near.mean + far_share * (far.mean - near.mean))
        weights = near.weights + far_share * (far.weights - near.weights)
        widths = self._widths(state, horizon, distance) + self._unfollowed(state, steps, weights)
        mean, edges = computed_once((mean, _band(mean, widths, frame)))
        return Predicted(mean, edges, query, rests, near, far_share)

    def update(
        self, state: ForecasterState, made: Predicted, seen: Observation
    ) -> tuple[ForecasterState, jax.Array]:
        """Learn a value. Also returns the far forecast that was made of it, or NaN."""
        (frame, steps, _), (accepted, in_burst, renewed) = made.query, seen.screening
        value = jnp.where(in_burst, jnp.nan, seen.value)  # A burst is one miss of the band.
        state = state._replace(steps=state.steps + steps)
        rests = computed_once(frame.reduce(seen.cleaned))
        experts = self._updated_experts(state, made, rests, seen.shift)
        near = self.near.update(state.near, made.near, made.edges, value, accepted)
        far, far_forecast = self._updated_far(state, frame, value, accepted)
        learned = experts, near, far, state.pending.due

        # A new start keeps the blends' weights and the bands' multiples, which have no units.
        rows = (seen.scale > 0).astype(float)
        restarted = (
            self._fresh_experts(rests),
            state.near._replace(recent=seen.scale, usual=seen.scale, rows=rows),
            state.far._replace(rows=jnp.zeros(())),
            jnp.zeros(PENDING),
        )
        experts, near, far, due = computed_once(select(renewed, restarted, learned))
        state = ForecasterState(experts, near, far, state.pending._replace(due=due), state.steps)
        return state._replace(pending=self._issued(state, made.query)), far_forecast

    def _updated_experts(
        self, state: ForecasterState, made: Predicted, rests: jax.Array, shift: jax.Array
    ) -> dict[str, Any]:
        updated, first = {}, 0
        for name, expert in self.experts.items():
            predicted, first = made.rests[first : first + expert.members], first + expert.members
            after = expert.update(state.experts[name], predicted, rests, made.query.steps)
            updated[name] = select(shift, expert.moved(after, rests), after)
        return updated

    def _updated_far(
        self, state: ForecasterState, frame: Frame, value: jax.Array, accepted: jax.Array
    ) -> tuple[HorizonBlendState, jax.Array]:
        """Judge the forecast that falls due now, and return it; NaN if none does."""
        due = state.pending.due == state.steps
        # A sum this large would be a library call, and XLA could not compile the scan to one loop.
        rests, widths = (
            functools.reduce(jnp.add, [jnp.where(due[k], each[k], 0) for k in range(PENDING)])
            for each in (state.pending.rests, state.pending.widths)
        )
        blended = self.far.predict(state.far, computed_once(_far_candidates(frame.restore(rests))))
        edges = _band(blended.mean, widths, frame)
        far = self.far.update(state.far, blended, edges, value, accepted)
        is_due = jnp.sum(due) == 1
        return select(is_due, far, state.far), jnp.where(is_due, blended.mean, jnp.nan)

    def _issued(self, state: ForecasterState, query: Query) -> Pending:
        """Make a far forecast if its turn has come, in the place of the oldest."""
        stride, before = jnp.ceil(query.horizon / PENDING), state.steps - query.steps
        turn = jnp.floor(state.steps / stride)
        place = jnp.where(turn > jnp.floor(before / stride), modulo(turn, PENDING), -1)
        slot = jnp.arange(PENDING) == computed_once(place)
        rests = self._rests(state, query.horizon)
        widths = computed_once(self._widths(state, query.horizon))
        return Pending(
            jnp.where(slot[:, None, None], rests[None], state.pending.rests),
            jnp.where(slot[:, None], widths[None], state.pending.widths),
            jnp.where(slot, state.steps + query.horizon, state.pending.due),
        )
