"""Run an estimator on a stream, a row at a time inside one scan."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require_same_shapes
from clipsgd_jax.core.estimators import ClippedSGD, Estimator, require_movable, require_readable
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.loops import Loop
from clipsgd_jax.core.pytree import PyTree, as_floats, component
from clipsgd_jax.core.sums import Total, total
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_components, require_count, require_seeds
from clipsgd_jax.simulation.corruption import Adversary, Draw, like
from clipsgd_jax.simulation.recorded import Recorded, first_params, steps_for
from clipsgd_jax.simulation.scores import Measure, as_measure, distance, score_before


class Stream(Protocol):
    """A component that makes one row at a time. ``t`` counts from 1; each row has a new key."""

    def init(self, key: jax.Array) -> Any: ...

    def step(self, state: Any, key: jax.Array, t: jax.Array) -> tuple[Any, Draw]: ...


@component
class Simulation:
    """What ``simulate`` returns.

    Attributes:
        regret: Σ‖θ_t − θ*_t‖, measured after each update, corrupted rows included. With a
            measure, or without a truth, the sum of each row's score before its update.
        path_length: Σ‖θ*_t − θ*_{t−1}‖, from the second row on; NaN without a truth.
        corruptions: the number of rows that the adversary altered.
        state: the estimator's last state.
        times: the rows, counted from 1, at which the next three were recorded.
        curve: the regret so far.
        estimate: θ_t.
        truth: θ*_t.
    """

    regret: jax.Array
    path_length: jax.Array
    corruptions: jax.Array
    state: Any
    times: jax.Array
    curve: jax.Array
    estimate: PyTree
    truth: PyTree


@component
class Recording:
    """A stream's rows as arrays, with time on the first axis."""

    samples: PyTree
    truth: PyTree
    corrupted: jax.Array


class _Carry(NamedTuple):
    sources: tuple[Any, Any]
    state: Any
    truth: PyTree
    regret: Total
    path_length: Total
    corruptions: jax.Array
    unharmed: Any  # The estimator on the clean rows: an adversary's stand-in for an unknown truth.


def recording_times(steps: int, points: int) -> np.ndarray:
    """Evenly spread rows that end with the last one."""
    require_count("steps", steps)
    require_count("points", points)
    points = min(points, steps)
    return np.arange(1, points + 1) * steps // points


def _differ(a: PyTree, b: PyTree) -> jax.Array:
    changed = jax.tree.map(lambda x, y: (x != y) & ((x == x) | (y == y)), a, b)
    return sum(total(leaf.astype(jnp.int32)) for leaf in jax.tree.leaves(changed)) > jnp.int32(0)


def _begin(
    stream: Stream, adversary: Adversary | None, key: jax.Array, params: PyTree, estimator: Any
) -> tuple[tuple[Any, Any], PyTree, PyTree]:
    """Return the states of the stream and the adversary, the estimator's start and a zero truth."""
    source = stream.init(draws.fold_in(key, 0))
    _, draw = jax.eval_shape(stream.step, source, key, jnp.int32(1))
    origin = as_floats(jax.tree.map(jnp.zeros_like, draw.truth))
    if origin is not None:
        params = origin if params is None else as_floats(params)
        require_same_shapes("the stream's truth", origin, params)
    elif estimator is None:
        raise TypeError("record needs a stream with a truth; adversaries.attack corrupts others")
    else:
        params = first_params(estimator, draw.sample) if params is None else as_floats(params)
    return (source, None if adversary is None else adversary.init(params)), params, origin


def _draw(stream: Stream, source: Any, key: jax.Array, t: jax.Array) -> tuple[Any, Draw]:
    source, clean = stream.step(source, draws.fold_in(key, t), t)
    clean = Draw(jax.tree.map(jnp.asarray, clean.sample), as_floats(clean.truth))
    return source, jax.tree.map(computed_once, clean)


def _corrupt(
    adversary: Adversary | None,
    attacker: Any,
    key: jax.Array,
    t: jax.Array,
    clean: Draw,
    params: PyTree,
) -> tuple[Any, PyTree, jax.Array]:
    """Return the adversary's state, row t as the estimator sees it, and whether it was altered."""
    if adversary is None:
        return None, clean.sample, jnp.asarray(False)
    # The complement of t is never a row number, so the adversary's keys are its own.
    own_key = draws.fold_in(key, ~t.astype(jnp.uint32))
    attacker, sample = adversary.step(attacker, own_key, t, clean, params)
    sample = like(sample, clean.sample)
    return attacker, sample, _differ(sample, clean.sample)


def _corruptible(stream: Stream, adversary: Adversary | None) -> Stream:
    """Recorded integers become floats under an adversary, so that a corrupted value fits."""
    return as_floats(stream) if adversary is not None and isinstance(stream, Recorded) else stream


def run_seed(
    estimator: Estimator,
    stream: Stream,
    adversary: Adversary | None,
    params: PyTree,
    seed: int | jax.Array,
    steps: int,
    points: int,
    measure: Measure | None = None,
) -> Simulation:
    """One setting and one seed, unchecked and not compiled. ``sweep`` vectorises this."""
    key, stream = draws.key_from(seed), _corruptible(stream, adversary)
    sources, params, origin = _begin(stream, adversary, key, params, estimator)

    def row(t: jax.Array, carry: _Carry) -> _Carry:
        source, clean = _draw(stream, carry.sources[0], key, t)
        known, unharmed = clean, carry.unharmed
        if unharmed is not None:
            unharmed, _ = estimator.step(unharmed, clean.sample)
            known = Draw(clean.sample, unharmed.params)
        attacker, sample, altered = _corrupt(
            adversary, carry.sources[1], key, t, known, carry.state.params
        )
        state, _ = estimator.step(carry.state, sample)
        if origin is None or measure is not None:
            regret = carry.regret.add(score_before(estimator, carry.state, clean.sample, measure))
        else:
            regret = carry.regret.add(distance(state.params, clean.truth))
        path = carry.path_length
        if origin is not None:
            path = path.add(jnp.where(t > 1, distance(clean.truth, carry.truth), 0))
        corruptions = carry.corruptions + altered
        return _Carry((source, attacker), state, clean.truth, regret, path, corruptions, unharmed)

    def stretch(carry: _Carry, span: tuple[Any, Any]) -> tuple[_Carry, Any]:
        before, last = span
        # Reverse-mode differentiation needs a loop whose length is known.
        length = steps // len(times) if steps % len(times) == 0 else last - before
        carry = jax.lax.fori_loop(
            0, length, lambda i, carry: row((before + i + 1).astype(jnp.int32), carry), carry
        )
        return carry, (carry.regret.value, carry.state.params, carry.truth)

    times = recording_times(steps, points).astype(np.int32)
    zero, state = Total.of(jnp.zeros(())), estimator.init(params)
    unharmed = state if origin is None and adversary is not None else None
    first = _Carry(sources, state, origin, zero, zero, jnp.int32(0), unharmed)
    end, recorded = jax.lax.scan(stretch, first, (np.insert(times[:-1], 0, 0), times))
    path_length = jnp.full((), jnp.nan, float) if origin is None else end.path_length.value
    totals = end.regret.value, path_length, end.corruptions
    return Simulation(*totals, end.state, jnp.asarray(times), *recorded)


compiled_run = jax.jit(run_seed, static_argnames=("steps", "points"))


@functools.partial(Loop, static_argnames=("steps", "points"))
def _simulate(measure: Measure | None, *parts: Any, steps: int, points: int) -> Simulation:
    estimator, stream, adversary, params, seed = parts
    return run_seed(estimator, stream, adversary, params, seed, steps, points, measure)


def require_start(estimator: Estimator, stream: Stream, params: PyTree) -> None:
    if isinstance(stream, Recorded):
        require_readable(estimator, stream.samples)
    if params is not None and isinstance(estimator, ClippedSGD):
        require_movable(estimator, estimator.init(params))


def simulate(
    estimator: Estimator,
    stream: Stream,
    *,
    steps: int | None = None,
    seed: int | jax.Array = 0,
    adversary: Adversary | None = None,
    params: PyTree = None,
    points: int = 1,
    measure: Measure | None = None,
) -> Simulation:
    """Run an estimator on a stream, and score it. Memory does not grow with ``steps``.

    It is a pure function, so it works under ``jit``, ``vmap`` and ``grad``.

    Args:
        steps: the number of rows; by default all of a ``streams.Recorded``.
        adversary: corrupts samples, such as ``streams.Corruption``.
        params: where the estimator starts; zero by default. Without a truth, that is a linear
            model's weights for samples ``(x, y)``, and shaped like any other sample.
        points: at how many evenly spread rows the curves are recorded.
        measure: ``measure(params, sample) -> scalar`` scores each uncorrupted row before its step,
            in place of the distance from the truth. Without a truth, it defaults to the loss.

    >>> import clipsgd_jax as cs
    >>> stream = cs.streams.Mean(1, noise=cs.streams.Gaussian(0.0), start=8.0)
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=100.0)
    >>> simulate(estimator, stream, steps=3, points=3).curve.tolist()
    [4.0, 6.0, 7.0]
    """
    require_components(stream=stream, estimator=estimator, adversary=adversary)
    times = recording_times(steps_for(stream, steps), points)
    seed, measure = require_seeds("seed", seed), as_measure(measure)
    require_start(estimator, stream, params)
    parts = estimator, stream, adversary, params, seed
    return _simulate(measure, *parts, steps=int(times[-1]), points=len(times))


@functools.partial(jax.jit, static_argnames="steps")
def _record(stream: Stream, adversary: Adversary | None, seed: jax.Array, steps: int) -> Recording:
    key, stream = draws.key_from(seed), _corruptible(stream, adversary)
    sources, origin, _ = _begin(stream, adversary, key, None, None)

    def row(sources: Any, t: jax.Array) -> tuple[Any, Recording]:
        source, clean = _draw(stream, sources[0], key, t)
        attacker, sample, altered = _corrupt(adversary, sources[1], key, t, clean, origin)
        return (source, attacker), Recording(sample, clean.truth, altered)

    return jax.lax.scan(row, sources, jnp.arange(1, steps + 1, dtype=jnp.int32))[1]


def record(
    stream: Stream, *, steps: int, seed: int | jax.Array = 0, adversary: Adversary | None = None
) -> Recording:
    """Return the rows that ``simulate`` sees with this seed: ``.samples .truth .corrupted``.

    No estimator runs, so an adversary that watches the estimate sees it stay at zero.
    """
    require_components(stream=stream, adversary=adversary)
    require_count("steps", steps_for(stream, steps))
    return _record(stream, adversary, require_seeds("seed", seed), int(steps))
