"""Run an estimator on a stream that is generated inside the scan."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require_same_shapes
from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree, as_floats, component
from clipsgd_jax.core.sums import total
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_components, require_count, require_seeds
from clipsgd_jax.simulation.corruption import Adversary, Draw, like


class Stream(Protocol):
    """A component that makes one row at a time. ``t`` counts from 1; each row has a new key."""

    def init(self, key: jax.Array) -> Any: ...

    def step(self, state: Any, key: jax.Array, t: jax.Array) -> tuple[Any, Draw]: ...


@component
class Simulation:
    """What ``simulate`` returns.

    Attributes:
        regret: Σ‖θ_t − θ*_t‖, measured after each update, corrupted rows included.
        path_length: Σ‖θ*_t − θ*_{t−1}‖, from the second row on.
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


class _Total(NamedTuple):
    """A compensated sum, which keeps growing after a plain float32 sum would have stalled."""

    value: jax.Array
    excess: jax.Array

    def add(self, term: jax.Array) -> "_Total":
        term = term.astype(self.value.dtype) - self.excess
        value = self.value + term
        return _Total(value, jnp.where(jnp.isfinite(value), (value - self.value) - term, 0))


class _Carry(NamedTuple):
    sources: tuple[Any, Any]
    state: Any
    truth: PyTree
    regret: _Total
    path_length: _Total
    corruptions: jax.Array


def recording_times(steps: int, points: int) -> np.ndarray:
    """Evenly spread rows that end with the last one."""
    require_count("steps", steps)
    require_count("points", points)
    points = min(points, steps)
    return np.arange(1, points + 1) * steps // points


def _distance(a: PyTree, b: PyTree) -> jax.Array:
    squares = jax.tree.map(lambda x, y: total(jnp.square(x - y)), a, b)
    return jnp.sqrt(functools.reduce(jnp.add, jax.tree.leaves(squares)))


def _differ(a: PyTree, b: PyTree) -> jax.Array:
    changed = jax.tree.map(lambda x, y: (x != y) & ((x == x) | (y == y)), a, b)
    return sum(total(leaf.astype(jnp.int32)) for leaf in jax.tree.leaves(changed)) > jnp.int32(0)


def _begin(
    stream: Stream, adversary: Adversary | None, key: jax.Array, params: PyTree
) -> tuple[tuple[Any, Any], PyTree, PyTree]:
    """Return the states of the stream and the adversary, the estimator's start and a zero truth."""
    source = stream.init(draws.fold_in(key, 0))
    _, draw = jax.eval_shape(stream.step, source, key, jnp.int32(1))
    origin = as_floats(jax.tree.map(jnp.zeros_like, draw.truth))
    params = origin if params is None else as_floats(params)
    require_same_shapes("the stream's truth", origin, params)
    return (source, None if adversary is None else adversary.init(params)), params, origin


def _next_row(
    stream: Stream,
    adversary: Adversary | None,
    sources: tuple[Any, Any],
    key: jax.Array,
    t: jax.Array,
    params: PyTree,
) -> tuple[tuple[Any, Any], Draw, jax.Array]:
    """Return the new states, row t as the estimator sees it, and whether it was altered."""
    source, clean = stream.step(sources[0], draws.fold_in(key, t), t)
    clean = Draw(jax.tree.map(jnp.asarray, clean.sample), as_floats(clean.truth))
    clean = jax.tree.map(draws.once, clean)
    if adversary is None:
        return (source, None), clean, jnp.asarray(False)
    # The complement of t is never a row number, so the adversary's keys are its own.
    own_key = draws.fold_in(key, ~t.astype(jnp.uint32))
    attacker, sample = adversary.step(sources[1], own_key, t, clean, params)
    sample = like(sample, clean.sample)
    return (source, attacker), Draw(sample, clean.truth), _differ(sample, clean.sample)


def run_seed(
    estimator: Estimator,
    stream: Stream,
    adversary: Adversary | None,
    params: PyTree,
    seed: int | jax.Array,
    steps: int,
    points: int,
) -> Simulation:
    """One setting and one seed, unchecked and not compiled. ``sweep`` vectorises this."""
    key = draws.key_from(seed)
    sources, params, origin = _begin(stream, adversary, key, params)

    def row(t: jax.Array, carry: _Carry) -> _Carry:
        sources, draw, altered = _next_row(
            stream, adversary, carry.sources, key, t, carry.state.params
        )
        state, _ = estimator.step(carry.state, draw.sample)
        return _Carry(
            sources,
            state,
            draw.truth,
            carry.regret.add(_distance(state.params, draw.truth)),
            carry.path_length.add(jnp.where(t > 1, _distance(draw.truth, carry.truth), 0)),
            carry.corruptions + altered,
        )

    def stretch(carry: _Carry, span: tuple[Any, Any]) -> tuple[_Carry, Any]:
        before, last = span
        # Reverse-mode differentiation needs a loop whose length is known.
        length = steps // len(times) if steps % len(times) == 0 else last - before
        carry = jax.lax.fori_loop(
            0, length, lambda i, carry: row((before + i + 1).astype(jnp.int32), carry), carry
        )
        return carry, (carry.regret.value, carry.state.params, carry.truth)

    times = recording_times(steps, points).astype(np.int32)
    zero = _Total(jnp.zeros(()), jnp.zeros(()))
    first = _Carry(sources, estimator.init(params), origin, zero, zero, jnp.int32(0))
    end, recorded = jax.lax.scan(stretch, first, (np.insert(times[:-1], 0, 0), times))
    totals = end.regret.value, end.path_length.value, end.corruptions
    return Simulation(*totals, end.state, jnp.asarray(times), *recorded)


compiled_run = jax.jit(run_seed, static_argnames=("steps", "points"))


def simulate(
    estimator: Estimator,
    stream: Stream,
    *,
    steps: int,
    seed: int | jax.Array = 0,
    adversary: Adversary | None = None,
    params: PyTree = None,
    points: int = 1,
) -> Simulation:
    """Run an estimator on a stream with a known truth. Memory does not grow with ``steps``.

    It is a pure function, so it works under ``jit``, ``vmap`` and ``grad``.

    Args:
        adversary: corrupts samples, such as ``streams.Corruption``.
        params: where the estimator starts; zero by default.
        points: at how many evenly spread rows the curves are recorded.

    >>> import clipsgd_jax as cs
    >>> stream = cs.streams.Mean(1, noise=cs.streams.Gaussian(0.0), start=8.0)
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=100.0)
    >>> simulate(estimator, stream, steps=3, points=3).curve.tolist()
    [4.0, 6.0, 7.0]
    """
    require_components(stream=stream, estimator=estimator, adversary=adversary)
    points = len(recording_times(steps, points))
    seed = require_seeds("seed", seed)
    return compiled_run(estimator, stream, adversary, params, seed, int(steps), points)


@functools.partial(jax.jit, static_argnames="steps")
def _record(stream: Stream, adversary: Adversary | None, seed: jax.Array, steps: int) -> Recording:
    key = draws.key_from(seed)
    sources, origin, _ = _begin(stream, adversary, key, None)

    def row(sources: Any, t: jax.Array) -> tuple[Any, Recording]:
        sources, draw, altered = _next_row(stream, adversary, sources, key, t, origin)
        return sources, Recording(draw.sample, draw.truth, altered)

    return jax.lax.scan(row, sources, jnp.arange(1, steps + 1, dtype=jnp.int32))[1]


def record(
    stream: Stream, *, steps: int, seed: int | jax.Array = 0, adversary: Adversary | None = None
) -> Recording:
    """Return the rows that ``simulate`` sees with this seed: ``.samples .truth .corrupted``.

    No estimator runs, so an adversary that watches the estimate sees it stay at zero.
    """
    require_components(stream=stream, adversary=adversary)
    require_count("steps", steps)
    return _record(stream, adversary, require_seeds("seed", seed), int(steps))
