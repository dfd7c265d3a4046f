"""The prediction of a series at any horizon, with its band: experts on each shape, blended."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.series.envelope import Verdict
from clipsgd_jax.estimators.series.experts import (
    DAMPED,
    EXPERTS,
    LAST,
    SLOW,
    TREND,
    Experts,
    ExpertsState,
)
from clipsgd_jax.estimators.series.frame import Frame
from clipsgd_jax.estimators.series.judge import Judge, Judged, JudgeState
from clipsgd_jax.stats.arithmetic import modulo, per, power
from clipsgd_jax.stats.band import Band, Edges
from clipsgd_jax.stats.ml_poly import Blended, MLPoly

PENDING = 12  # Forecasts that wait at once. Fewer would fall on the same few phases of a cycle.


class Pending(NamedTuple):
    rests: jax.Array  # (PENDING, experts, shapes)
    widths: jax.Array
    due: jax.Array  # The step at which each will have its value.


class ForecasterState(NamedTuple):
    experts: ExpertsState
    near: JudgeState
    far: JudgeState
    pending: Pending
    steps: jax.Array


class Ask(NamedTuple):
    frame: Frame
    steps: jax.Array  # Since the last value.
    horizon: jax.Array  # In steps: where the far blend is judged.


class Predicted(NamedTuple):
    mean: jax.Array
    edges: Edges
    ask: Ask
    rests: jax.Array
    near: Blended
    far_share: jax.Array  # How much of the prediction is the far blend's.


class Outcome(NamedTuple):
    value: jax.Array
    cleaned: jax.Array  # What the experts see in its place, or start again from.
    scale: jax.Array  # The size of errors to start again from.
    shift: jax.Array  # A new level has been accepted, and ``cleaned`` is at it.
    verdict: Verdict


def _shaped(values: jax.Array) -> jax.Array:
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
    """One blend is judged on the next value, and another H steps ahead.

    At h steps, with d = ln h / ln H, the prediction lies min(d, 1) of the way from the near blend
    to the far one, and the band's width is near · (far/near)^d: a power of h.

    Attributes:
        least_power: of that widening. The most is one.
    """

    shapes: int = static()
    experts: Experts
    near: Judge
    far: Judge
    least_power: Scalar = 0.02

    @classmethod
    def default(cls, shapes: int, coverage: float) -> "Forecaster":
        count, band = len(EXPERTS) * shapes, Band(coverage)
        near, far = MLPoly(count, limit=10.0), MLPoly(count, 0.9999, limit=10.0)
        return cls(shapes, Experts(), Judge(near, band, 10.0), Judge(far, band, 30.0))

    def init(self) -> ForecasterState:
        rests = jnp.zeros((PENDING, len(EXPERTS), self.shapes))
        pending = Pending(rests, jnp.zeros((PENDING, 2)), jnp.zeros(PENDING))
        experts = self.experts.init(jnp.zeros(self.shapes))
        return ForecasterState(experts, self.near.init(), self.far.init(), pending, jnp.zeros(()))

    def start(self, rests: jax.Array, summary: dict[str, jax.Array]) -> ForecasterState:
        """Carry on from what remains under each shape, and the summary of a robust level.

        Its "lead" and "slope" are the trend's.
        """
        first, rows, gain = self.init(), summary["rows"], summary["gain"]
        nearest = jnp.select([gain > 1, gain > 0.2, gain > 0.04], [LAST, DAMPED, TREND], SLOW)
        regrets = self.near.blend.favouring(nearest * self.shapes + (self.shapes > 1), rows)
        near = JudgeState(regrets, first.near.multiples, summary["scale"], summary["scale"], rows)
        adds = jnp.arange(self.shapes) < 3
        scale, lead, slope = (summary[name] * adds for name in ("scale", "lead", "slope"))
        known = {"rows": rows * (scale > 0), "scale": scale, "trend": rests + lead, "slope": slope}
        experts = self.experts.init(rests)._replace(**known)
        return first._replace(experts=experts, near=near, far=first.far._replace(regrets=regrets))

    def _widths(
        self, state: ForecasterState, horizon: jax.Array, distance: jax.Array | None = None
    ) -> jax.Array:
        """Without a distance, at the horizon."""
        near, far = self.near.widths(state.near), self.far.widths(state.far)
        far = jnp.where(state.far.rows > 0, far, jnp.sqrt(horizon) * near)
        growth = jnp.clip(per(far, near), computed_once(power(horizon, self.least_power)), horizon)
        growth = growth if distance is None else power(growth, distance)
        return jnp.where(state.near.usual + state.near.rows > 0, near * growth, jnp.inf)

    def _unfollowed(self, state: ForecasterState, ask: Ask, weights: jax.Array) -> jax.Array:
        """How far the trend would have gone after the experts let go of it. It widens the band."""
        column = min(self.shapes - 1, 1)  # That of the slow shape that adds, if there is one.
        steps = ask.steps - self.experts.trend_steps(state.experts, ask.steps)[column]
        share = jnp.sum(weights[TREND * self.shapes :])  # The autoregression has the trend too.
        return share * steps * jnp.abs(state.experts.slope[column])

    def predict(self, state: ForecasterState, ask: Ask) -> Predicted:
        rests = computed_once(self.experts.predict(state.experts, ask.steps))
        values = computed_once(ask.frame.restore(rests))
        near = self.near.predict(state.near, values.ravel())
        far = self.far.predict(state.far, _shaped(values))
        distance = computed_once(jnp.log(ask.steps) / jnp.log(ask.horizon))
        far_share = jnp.minimum(distance, 1) * (state.far.rows > 0)
        mean = ask.frame.floored(near.mean + far_share * (far.mean - near.mean))
        weights = near.weights + far_share * (far.weights - near.weights)
        widths = self._widths(state, ask.horizon, distance) + self._unfollowed(state, ask, weights)
        edges = _band(mean, widths, ask.frame)
        return Predicted(*computed_once((mean, edges)), ask, rests, near, far_share)

    def _judged_far(
        self, state: ForecasterState, frame: Frame, seen: tuple[jax.Array, jax.Array]
    ) -> tuple[JudgeState, jax.Array]:
        """Judge the forecast that falls due now, and return it; NaN if none does."""
        due = state.pending.due == state.steps
        # A sum this large would be a library call, and XLA could not compile the scan to one loop.
        rests, widths = (
            functools.reduce(jnp.add, [jnp.where(due[k], each[k], 0) for k in range(PENDING)])
            for each in state.pending[:2]
        )
        blended = self.far.predict(state.far, computed_once(_shaped(frame.restore(rests))))
        far, _ = self.far.update(
            state.far, Judged(blended, _band(blended.mean, widths, frame)), seen
        )
        return select(jnp.sum(due) == 1, (far, blended.mean), (state.far, jnp.nan * blended.mean))

    def _issued(self, state: ForecasterState, ask: Ask) -> Pending:
        """Make a forecast if its turn has come, in the place of the oldest."""
        stride, before = jnp.ceil(ask.horizon / PENDING), state.steps - ask.steps
        turn = jnp.floor(state.steps / stride)
        place = jnp.where(turn > jnp.floor(before / stride), modulo(turn, PENDING), -1)
        slot = jnp.arange(PENDING) == computed_once(place)
        rests = computed_once(self.experts.predict(state.experts, ask.horizon))
        widths = computed_once(self._widths(state, ask.horizon))
        return Pending(
            jnp.where(slot[:, None, None], rests[None], state.pending.rests),
            jnp.where(slot[:, None], widths[None], state.pending.widths),
            jnp.where(slot, state.steps + ask.horizon, state.pending.due),
        )

    def update(
        self, state: ForecasterState, made: Predicted, outcome: Outcome
    ) -> tuple[ForecasterState, jax.Array]:
        """Learn a value, and return any far forecast of it. A burst is one miss of the band."""
        (frame, steps, _), (accepted, in_burst, renewed) = made.ask, outcome.verdict
        seen = jnp.where(in_burst, jnp.nan, outcome.value), accepted
        state = state._replace(steps=state.steps + steps)
        near, _ = self.near.update(state.near, Judged(made.near, made.edges), seen)
        rests = computed_once(frame.reduce(outcome.cleaned))
        experts, _ = self.experts.update(state.experts, made.rests, (rests, steps))
        experts = select(outcome.shift, self.experts.moved(experts, rests), experts)

        known = (outcome.scale > 0).astype(float)
        anew = (
            self.experts.init(rests),
            state.near._replace(recent=outcome.scale, usual=outcome.scale, rows=known),
            state.far._replace(rows=0 * known),
            jnp.zeros(PENDING),
        )
        far, foreseen = self._judged_far(state, frame, seen)
        learned = experts, near, far, state.pending.due
        experts, near, far, due = computed_once(select(renewed, anew, learned))
        state = ForecasterState(experts, near, far, state.pending._replace(due=due), state.steps)
        return state._replace(pending=self._issued(state, made.ask)), foreseen
