"""One step of self-tuning SGD, from one gradient. Both public forms call it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import Clipped, scale, working_dtype
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, component, select
from clipsgd_jax.estimators.tuning.coordinates import Coordinates
from clipsgd_jax.estimators.tuning.copies import Copies, CopiesState, rescaled
from clipsgd_jax.estimators.tuning.events import Events, EventsState
from clipsgd_jax.estimators.tuning.screen import Screen, ScreenState
from clipsgd_jax.estimators.tuning.stride import Floor, FloorState, Search, SearchState
from clipsgd_jax.estimators.tuning.vectors import combination, dot, entries, product
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.running import ema, warm_rate

_MOST_SCALES = 1e6  # For a gradient, so that its square stays finite in float32.
_HEADROOM = 1e9  # Sizes and strides stay this far below the largest float.


class TunerState(NamedTuple):
    scale: jax.Array  # The gradients' root mean square. It is zero until one has not been.
    overlap: jax.Array  # The mean cos² of a gradient and the trace: one over the noise's rank.
    events: EventsState
    screen: ScreenState
    copies: CopiesState
    search: SearchState
    floor: FloorState
    squares: PyTree  # See ``Coordinates``.


class Knowledge(NamedTuple):
    """What the caller knows of one sample, beyond its gradient.

    Attributes:
        stiffness: the root of the loss's curvature, which gives the first stride.
        bound: a size that the gradient cannot pass, and that the screen then judges in its place.
        clip_norm: the user's level.
        mark: a number that stays the same while the sample does.

    With a bound or a level, a rare and large gradient is signal, and the scale stays slow.
    """

    stiffness: jax.Array | None = None
    bound: jax.Array | None = None
    clip_norm: Scalar | None = None
    mark: jax.Array | None = None


@component
class Tuner:
    """Screens a gradient, puts it in scales, and moves the parameters by the copies' blend.

    Attributes:
        most_evidence: in scales. A larger gradient is judged as if it had this size.
        overlap_rate: per row.
        most_overlap: one row's cos² counts as at most this many times the overlap. Beyond that it
            raises ν instead, so a sudden change in many dimensions is not taken as certain at once.
        most_rate: where the curvature is known, the stride stops growing once a step goes this
            share of the way to its own sample's solution.
    """

    events: Events = Events()
    screen: Screen = Screen()
    copies: Copies = Copies()
    search: Search = Search()
    floor: Floor = Floor()
    coordinates: Coordinates = Coordinates()
    most_evidence: Scalar = 6.0
    overlap_rate: Scalar = 0.02
    most_overlap: Scalar = 9.0
    most_rate: Scalar = 1.0

    def init(self, params: PyTree) -> TunerState:
        dtype = working_dtype(params)
        return TunerState(
            jnp.zeros((), dtype),
            jnp.ones((), dtype),
            self.events.init(dtype),
            self.screen.init(jnp.zeros((), dtype)),
            self.copies.init(params, dtype),
            self.search.init(params),
            self.floor.init(params, dtype),
            self.coordinates.init(params),
        )

    def step(
        self,
        state: TunerState,
        clipped: Clipped,
        known: Knowledge,
        params: PyTree,
        projection: Projection | None,
    ) -> tuple[TunerState, PyTree, jax.Array]:
        """Return the next state, the move, and whether the gradient was learned.

        ``clipped`` is the gradient, held within ``largest`` or the user's level. ``params`` are
        needed only with a projection, and must then lie in its set.
        """
        most = largest(state.scale.dtype)
        size = jnp.minimum(clipped.norm, most)
        judged = size if known.bound is None else jnp.minimum(known.bound, most)
        if known.clip_norm is not None:
            size = jnp.minimum(size, known.clip_norm)
        before, state = state, self._started(state, size, judged, known)

        level = self.screen.level(state.screen, 1 / state.copies.rate, state.overlap)
        if known.clip_norm is not None:
            level = jnp.maximum(level, known.clip_norm)
        taken = jnp.minimum(size, jnp.minimum(level, _MOST_SCALES * state.scale))
        gradient = scale(clipped.gradient, per(per(taken, size), state.scale))
        factors = self.coordinates.factors(state.squares)
        turned = dot(product(factors, gradient), state.copies.trace) > 0
        screen, verdict = self.screen.update(state.screen, judged, level, turned, known.mark)

        confine = _confinement(params, projection, factors)
        is_change = verdict.persists & (screen.rows >= self.screen.warm_up)
        state = state._replace(screen=screen)
        learned, move = self._learned(state, gradient, taken, factors, is_change, known, confine)
        state = select(verdict.learn, learned, state)
        state = self._rescaled(state, known, taken, verdict.learn, verdict.persists & turned)

        started = clipped.finite & (before.scale + size > 0)
        moves = started & verdict.learn
        move = jax.tree.map(lambda leaf: jnp.where(moves, leaf, 0), move)
        return select(started, state, before), move, clipped.finite & (verdict.learn | ~started)

    def _started(
        self, state: TunerState, size: jax.Array, judged: jax.Array, known: Knowledge
    ) -> TunerState:
        """The first gradient that is not zero sets the scale."""
        search = state.search
        if known.stiffness is not None:
            stride = per(per(size, known.stiffness), known.stiffness)
            search = search._replace(stride=stride, age=search.age + self.search.known_age)
        first, fields = state.scale == 0, (state.scale, state.screen, state.search)
        found = select(first, (size, self.screen.init(judged), search), fields)
        return state._replace(scale=found[0], screen=found[1], search=found[2])

    def _learned(
        self,
        state: TunerState,
        gradient: PyTree,
        size: jax.Array,
        factors: PyTree,
        is_change: jax.Array,
        known: Knowledge,
        confine: Callable[[jax.Array, PyTree], PyTree],
    ) -> tuple[TunerState, PyTree]:
        """Learn a gradient that is in scales, and whose size is in its own units."""
        rows, trace, z = state.screen.rows, state.copies.trace, per(size, state.scale)
        softening = self.most_evidence / jnp.maximum(z, self.most_evidence)
        squares = self.coordinates.update(state.squares, scale(gradient, softening), rows)
        gradient = product(factors, gradient)

        product_, norm = dot(gradient, trace), jnp.sqrt(dot(gradient, gradient))
        along = per(product_, jnp.sqrt(dot(trace, trace)))
        cosine_square = per(along, norm) ** 2
        variance = jnp.maximum(state.overlap, cosine_square / self.most_overlap)
        search = self.search.update(
            state.search, softening * product_ / variance, softening * along, state.overlap
        )
        counted = jnp.minimum(cosine_square, self.most_overlap * state.overlap)
        overlap = ema(state.overlap, counted, warm_rate(self.overlap_rate, rows + 1))
        overlap = jnp.maximum(overlap, 1 / entries(trace))
        # During a change the gradients are clipped, and would agree whatever the stride.
        informs = (product_ != 0) & ~is_change
        search, overlap = select(informs, (search, overlap), (state.search, state.overlap))

        rate, stride = state.copies.rate, search.stride
        has_floor = known.stiffness is None or known.bound is not None
        least = self.floor.step(state.floor, state.scale, overlap) if has_floor else 0.0
        if known.stiffness is not None and not has_floor:
            # Gradients that keep their size however far it moves would lengthen steps for ever.
            most = self.most_rate * per(per(state.scale, known.stiffness), known.stiffness)
            stride = jnp.minimum(stride, jnp.maximum(state.search.stride, most / rate))
        stride = jnp.maximum(stride, least)
        copies, move = self.copies.update(
            self.copies.weighed(state.copies, scale(gradient, softening), variance),
            gradient,
            z,
            rate=rate,
            rows=rows,
            confine=lambda offset: confine(stride, offset),
        )
        lacking = jnp.maximum(per(least, stride) - rate, 0)
        move = scale(confine(stride, combination((1, -lacking), (move, gradient))), stride)
        if has_floor:
            floor = self.floor.update(state.floor, move, norm * state.scale, rows)
            state = state._replace(floor=floor)
        search = search._replace(stride=stride)
        after = state._replace(overlap=overlap, copies=copies, search=search, squares=squares)
        return after, product(factors, move)

    def _rescaled(
        self,
        state: TunerState,
        known: Knowledge,
        size: jax.Array,
        learned: jax.Array,
        unstable: jax.Array,
    ) -> TunerState:
        """Take the new scale."""
        tiny, rows = jnp.finfo(size.dtype).tiny, state.screen.rows
        new = self.events.slow_scale(state.scale, size, learned, rows)
        if known.bound is None and known.clip_norm is None:
            is_event, quick = learned & (size > state.scale), state.screen.scale
            events = self.events.update(state.events, is_event, per(size, quick))
            state, new = state._replace(events=events), self.events.eased(events, new, quick)
        new = jnp.maximum(new, tiny)
        growth = per(new, state.scale)
        search = self.search.rescaled(state.search, growth, unstable)
        search = search._replace(stride=jnp.clip(search.stride, tiny, largest(size.dtype)))
        return state._replace(scale=new, copies=rescaled(state.copies, growth), search=search)


def largest(dtype: jnp.dtype) -> float:
    """The largest size that is told apart from any larger one."""
    return float(jnp.finfo(dtype).max) / _HEADROOM


def _confinement(
    params: PyTree, projection: Projection | None, factors: PyTree
) -> Callable[[jax.Array, PyTree], PyTree]:
    """A function that projects an offset, which is in strides.

    Without it a gradient that points out of the set would favour the fastest copy for ever.
    """

    def confine(stride: jax.Array, offset: PyTree) -> PyTree:
        if projection is None:
            return offset
        point = combination((1, stride), (params, product(factors, offset)))

        def corrected(
            leaf: jax.Array, inside: jax.Array, outside: jax.Array, factor: jax.Array
        ) -> jax.Array:
            return leaf + (inside - outside) / factor * per(jnp.ones_like(stride), stride)

        return jax.tree.map(corrected, offset, projection(point), point, factors)

    return confine
