"""Corruption: an adversary sees each clean draw and chooses the sample that the estimator gets."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.checks import require
from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_function, require_rows


class Draw(NamedTuple):
    """One row of a stream: a sample, and the parameters that an estimator should find."""

    sample: PyTree
    truth: PyTree


class Adversary(Protocol):
    """A component that runs inside the scan. Rows that it alters are counted as corrupted."""

    def init(self, params: PyTree) -> Any:
        """Return the first state. ``params`` is where the estimator starts."""

    def step(
        self, state: Any, key: jax.Array, t: jax.Array, draw: Draw, previous_params: PyTree
    ) -> tuple[Any, PyTree]:
        """Return the next state and the sample for row t, shaped like ``draw.sample``."""


def like(sample: PyTree, clean: PyTree) -> PyTree:
    """Give a replacement the shapes and dtypes of the clean sample."""
    return jax.tree.map(
        lambda new, old: jnp.broadcast_to(jnp.asarray(new, old.dtype), old.shape), sample, clean
    )


@component
class Corruption:
    """The adversary that ignores the estimator.

    On rows where ``when(key, t)`` holds, the sample becomes ``replacement(key, draw)``.
    """

    when: Callable[[jax.Array, jax.Array], jax.Array]
    replacement: Callable[[jax.Array, Draw], PyTree]

    def __post_init__(self) -> None:
        require_function("when", self.when, "key", "t")
        require_function("replacement", self.replacement, "key", "draw")

    def init(self, params: PyTree) -> None:
        return None

    def step(
        self, state: None, key: jax.Array, t: jax.Array, draw: Draw, previous_params: PyTree
    ) -> tuple[None, PyTree]:
        def replace() -> PyTree:
            return like(self.replacement(draws.fold_in(key, 1), draw), draw.sample)

        return None, rarely(self.when(draws.fold_in(key, 0), t), replace, draw.sample)


@component
class Every:
    """The last ``burst`` rows of every ``period``. A burst of 0 corrupts nothing."""

    period: Scalar
    burst: Scalar = 1

    def __post_init__(self) -> None:
        require_rows("period", self.period)
        require_rows("burst", self.burst, least=0)

    def __call__(self, key: jax.Array, t: jax.Array) -> jax.Array:
        return -t % self.period < self.burst


@component
class AtRandom:
    """Each row independently."""

    probability: Scalar

    def __post_init__(self) -> None:
        require("probability", self.probability, lambda p: (p >= 0) & (p <= 1), "from 0 to 1")

    def __call__(self, key: jax.Array, t: jax.Array) -> jax.Array:
        return draws.uniform(key, ()) <= self.probability


@component
class Constant:
    """Set every entry of the sample to ``value``, which may be infinite or NaN."""

    value: Scalar

    def __call__(self, key: jax.Array, draw: Draw) -> PyTree:
        return jax.tree.map(lambda _: self.value, draw.sample)


@component
class Displaced:
    """For a mean: the truth, with ``shift`` added to each coordinate."""

    shift: Scalar

    def __call__(self, key: jax.Array, draw: Draw) -> jax.Array:
        return draw.truth + self.shift


@component
class Leverage:
    """For a regression: ``shift`` added to each feature, and ``target`` as the target."""

    shift: Scalar
    target: Scalar = 0.0

    def __call__(self, key: jax.Array, draw: Draw) -> tuple[jax.Array, Scalar]:
        return draw.sample[0] + self.shift, self.target
