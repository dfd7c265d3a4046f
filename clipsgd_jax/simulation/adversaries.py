"""Adversaries with a budget Λ, which run inside the scan and may watch the estimate.

Pass one as ``adversary=`` to ``simulate`` or ``sweep``, where ``budget`` can be swept, or apply
it to recorded data with ``attack``.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.checks import require_positive, require_same_shapes
from clipsgd_jax.core.clipping import length
from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component, select
from clipsgd_jax.core.runner import run
from clipsgd_jax.core.schedules import Schedule, doublings, value_at
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_components, require_rows
from clipsgd_jax.simulation.corruption import Adversary, Constant, Draw, like

__all__ = [
    "AlongError",
    "Attack",
    "Budgeted",
    "Burst",
    "LargestSteps",
    "Periodic",
    "Random",
    "attack",
]

Replacement = Callable[[jax.Array, Draw], PyTree]
_OUTLIER = Constant(1e3)


@component
class Budgeted:
    """An adversary that corrupts ``budget`` rows at most. Subclass it and define its two methods.

    >>> @component
    ... class Freeze(Budgeted):  # Once the estimate is wrong, confirm it.
    ...     def strikes(self, key, t, spent, draw, params):
    ...         return jnp.linalg.norm(params - draw.truth) > 1
    ...     def corrupt(self, key, draw, params):
    ...         return params
    """

    budget: Scalar

    def __post_init__(self) -> None:
        require_rows("budget", self.budget, least=0)
        for name in ("horizon", "start", "period"):
            require_rows(name, getattr(self, name, 1))

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        """Whether to corrupt row t, after ``spent`` rows so far. ``params`` is the estimate."""
        raise NotImplementedError(f"{type(self).__name__} must define strikes()")

    def corrupt(self, key: jax.Array, draw: Draw, params: PyTree) -> PyTree:
        """The sample that takes the place of ``draw.sample``."""
        raise NotImplementedError(f"{type(self).__name__} must define corrupt()")

    def init(self, params: PyTree) -> jax.Array:
        return jnp.zeros((), jnp.int32)

    def step(
        self, state: jax.Array, key: jax.Array, t: jax.Array, draw: Draw, previous_params: PyTree
    ) -> tuple[jax.Array, PyTree]:
        def corrupt() -> PyTree:
            return like(self.corrupt(draws.fold_in(key, 1), draw, previous_params), draw.sample)

        wanted = self.strikes(draws.fold_in(key, 0), t, state, draw, previous_params)
        strike = jnp.logical_and(wanted, state < self.budget)
        return state + strike, rarely(strike, corrupt, draw.sample)


class _Oblivious(Budgeted):
    """Writes ``replacement(key, draw)``, such as ``streams.Constant``, whatever the estimate is."""

    replacement: Replacement

    def corrupt(self, key: jax.Array, draw: Draw, params: PyTree) -> PyTree:
        return self.replacement(key, draw)


@component
class Periodic(_Oblivious):
    """``budget`` rows spread evenly over ``horizon``, the last row among them."""

    horizon: Scalar
    replacement: Replacement = _OUTLIER

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        return t.astype(float) * self.budget >= (spent + 1.0) * self.horizon


@component
class Random(_Oblivious):
    """Exactly ``budget`` of the first ``horizon`` rows, every such set being equally likely."""

    horizon: Scalar
    replacement: Replacement = _OUTLIER

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        return draws.uniform(key, ()) * (self.horizon - t + 1) <= self.budget - spent


@component
class Burst(_Oblivious):
    """``budget`` rows in a row, from row ``start``."""

    start: Scalar = 1
    replacement: Replacement = _OUTLIER

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        return t >= self.start


def _unit(tree: PyTree) -> PyTree:
    """The direction of a tree, or the diagonal if it has none."""
    usable = length(tree).value > 0
    tree = select(usable, tree, jax.tree.map(jnp.ones_like, tree))
    size = length(tree)
    return jax.tree.map(lambda leaf: leaf * size.prescale / size.scaled, tree)


class _Pushing(Budgeted):
    """Writes a sample whose gradient, of norm ``size``, drives the estimate from the truth."""

    size: Scalar

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("size", self.size)

    def corrupt(self, key: jax.Array, draw: Draw, params: PyTree) -> PyTree:
        error = jax.tree.map(jnp.subtract, params, draw.truth)
        if jax.tree.map(jnp.shape, draw.sample) == jax.tree.map(jnp.shape, params):
            return jax.tree.map(lambda at, away: at + self.size * away, params, _unit(error))
        if not (isinstance(draw.sample, tuple | list) and isinstance(params, jax.Array)):
            raise ValueError(
                f"{type(self).__name__} attacks a mean or a linear regression; "
                "for another model, subclass Budgeted"
            )
        # One sample's gradient has rank one: with several outputs, push the most wrong of them.
        columns = error.reshape(len(error), -1)
        worst = jnp.argmax(jnp.sum(columns * columns, axis=0))
        root = jnp.sqrt(self.size)
        features = root * _unit(columns[:, worst])
        prediction = jnp.sum(features[:, None] * params.reshape(columns.shape), axis=0)
        return type(draw.sample)(
            [features, prediction.at[worst].add(root).reshape(error.shape[1:])]
        )


@component
class AlongError(_Pushing):
    """Pushes the estimate further along its error, on every ``period``-th row from ``start``.

    The gradient has norm ``size``, so above λ each push adds the full η·λ to the error. It
    attacks ``losses.mean`` and ``losses.linear_regression``.
    """

    start: Scalar = 1
    period: Scalar = 1
    size: Scalar = 1e3

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        return (t >= self.start) & ((t - self.start) % self.period == 0)


@component
class LargestSteps(_Pushing):
    """Waits for the rows on which the doubling schedules allow the largest step, η·λ.

    There it pushes like ``AlongError``. Give it the estimator's own ``learning_rate`` and
    ``clip_norm``. The largest steps come first when α > β, and last when α < β.
    """

    horizon: Scalar
    learning_rate: Scalar | Schedule
    clip_norm: Scalar | Schedule
    size: Scalar = 1e3

    def strikes(
        self, key: jax.Array, t: jax.Array, spent: jax.Array, draw: Draw, params: PyTree
    ) -> jax.Array:
        def limit(count: jax.Array) -> Scalar:
            return value_at(self.learning_rate, count) * value_at(self.clip_norm, count)

        # Phase k holds the rows after 2^(k−1), up to 2^k. Ties go to the earlier phase.
        phases, now = jnp.arange(32), doublings(t - 1)
        before = (1 << phases.astype(jnp.uint32) >> 1).astype(jnp.int32)
        rows = jnp.clip(self.horizon - before, 0, jnp.maximum(before, 1))
        limits = jnp.asarray(jax.vmap(limit)(before))
        tied = jnp.isclose(limits, limits[now], rtol=1e-5, atol=0)
        preferred = jnp.where(tied, phases < now, limits > limits[now])
        return t - before[now] <= self.budget - jnp.sum(jnp.where(preferred, rows, 0))


@component
class Attack:
    """What ``attack`` returns.

    Attributes:
        state: the estimator's last state.
        samples: the rows that the estimator saw.
        corrupted: whether each row was altered.
        error: each row's distance from the estimate to the truth, after the update.
    """

    state: Any
    samples: PyTree
    corrupted: jax.Array
    error: jax.Array


@component
class _Duel:
    """An estimator under attack, beside a copy of it that sees the clean rows."""

    estimator: Any
    adversary: Any
    key: jax.Array

    def step(self, carry: Any, row: Any) -> tuple[Any, Any]:
        (state, clean, attacker, t), (sample, truth) = carry, row
        if truth is None:
            clean, _ = self.estimator.step(clean, sample)
            truth = clean.params
        require_same_shapes("each row of truth", truth, state.params)
        key = draws.fold_in(self.key, t)
        attacker, seen = self.adversary.step(attacker, key, t, Draw(sample, truth), state.params)
        seen = like(seen, sample)
        same = jax.tree.map(lambda a, b: jnp.array_equal(a, b, equal_nan=True), seen, sample)
        state, _ = self.estimator.step(state, seen)
        error = length(jax.tree.map(jnp.subtract, state.params, truth)).value
        altered = ~jnp.all(jnp.stack(jax.tree.leaves(same)))
        return (state, clean, attacker, t + 1), (seen, altered, error)


def attack(
    estimator: Estimator,
    state: Any,
    samples: PyTree,
    *,
    adversary: Adversary,
    truth: PyTree = None,
    seed: int | jax.Array = 0,
) -> Attack:
    """Like ``run``, with an adversary between recorded rows and the estimator.

    Args:
        samples: as for ``run``. Integers become floats, so that a corrupted value fits.
        truth: θ* for each row. Where it is unknown, the estimate on the clean rows stands in for
            it, so that ``error`` is the damage that the adversary did.

    >>> import clipsgd_jax as cs
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=2.0)
    >>> burst = Burst(budget=2, start=2)
    >>> result = attack(estimator, estimator.init(0.0), jnp.zeros(4), adversary=burst)
    >>> result.corrupted.tolist(), result.error.round(3).tolist()
    ([False, True, True, False], [0.0, 1.0, 2.0, 1.0])
    """
    require_components(estimator=estimator, adversary=adversary)
    duel: Any = _Duel(estimator, adversary, jax.random.key(seed))
    first = state, state, adversary.init(state.params), jnp.ones((), jnp.int32)
    (state, *_), rows = run(duel, first, as_floats((samples, truth)))
    return Attack(state, *rows)
