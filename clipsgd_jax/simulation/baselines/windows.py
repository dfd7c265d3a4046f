"""Robust means of the latest rows. They take no loss: a sample is shaped like the parameters."""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core import losses
from clipsgd_jax.core.checks import require
from clipsgd_jax.core.clipping import length
from clipsgd_jax.core.estimators import StepInfo
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component, select, static
from clipsgd_jax.simulation.checks import require_count, require_rows

_MOST_ROWS = 2**15  # A row's age times the number of blocks must fit in 32 bits.


@component
class WindowState:
    """``rows`` holds the latest samples, the newest first. The first ``filled`` are real."""

    params: PyTree
    rows: PyTree
    filled: jax.Array


class _Window:
    """Keeps the last ``window`` finite samples. A subclass says how they are summarised."""

    window: Scalar
    capacity: int

    def __post_init__(self) -> None:
        require_rows("window", self.window)
        if self.capacity == 0:
            if isinstance(self.window, jax.core.Tracer):
                raise TypeError("a traced window needs capacity=, the most rows that it may hold")
            object.__setattr__(self, "capacity", int(self.window))
        require_count("capacity", self.capacity, _MOST_ROWS)
        limit = f"at most capacity, which is {self.capacity}"
        require("window", self.window, lambda rows: rows <= self.capacity, limit)

    def _summary(self, rows: jax.Array, count: jax.Array) -> jax.Array:
        """The estimate from the first ``count`` rows of one leaf."""
        raise NotImplementedError

    def init(self, params: PyTree) -> WindowState:
        params = as_floats(params)
        rows = jax.tree.map(lambda at: jnp.zeros((self.capacity, *at.shape), at.dtype), params)
        return WindowState(params, rows, jnp.zeros((), jnp.int32))

    def step(self, state: WindowState, sample: Any) -> tuple[WindowState, StepInfo]:
        value, gradient = losses.value_and_gradient(losses.mean, state.params, sample)
        size = length(gradient)
        rows = jax.tree.map(_pushed, sample, state.rows)
        filled = jnp.minimum(state.filled + 1, self.capacity)
        count = jnp.minimum(filled, jnp.asarray(self.window, jnp.int32))
        after = WindowState(jax.tree.map(lambda x: self._summary(x, count), rows), rows, filled)
        return select(size.finite, after, state), StepInfo(value, size.value, ~size.finite)


def _pushed(newest: Any, rows: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.asarray(newest, rows.dtype)[None], rows[:-1]])


def _by_row(values: jax.Array, rows: jax.Array) -> jax.Array:
    """Shape one value for each row so that it broadcasts against the rows."""
    return jnp.expand_dims(values, range(1, rows.ndim))


def _median(rows: jax.Array, count: jax.Array) -> jax.Array:
    """Each coordinate's median over the first ``count`` rows. The others are sorted to the end."""
    used = _by_row(jnp.arange(len(rows)) < count, rows)
    ordered = jnp.sort(jnp.where(used, rows, jnp.inf), axis=0)
    return ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2


@component
class RollingMedian(_Window):
    """Each coordinate's median over the last w rows: θ = median(x_{t−w+1}, …, x_t).

    It withstands any outliers in fewer than half of them, and is biased if the noise is skewed.

    Args:
        window: w. Until there are that many rows, all are used.
        capacity: the rows that the state holds, and each step sorts; by default ``window``. To
            sweep ``window``, give its largest value.

    >>> import clipsgd_jax as cs
    >>> estimator = RollingMedian(window=3)
    >>> state, _ = cs.run(estimator, estimator.init(0.0), jnp.array([9.0, 1.0, 1e30, 2.0]))
    >>> float(state.params)
    2.0
    """

    window: Scalar
    capacity: int = static(default=0)

    def _summary(self, rows: jax.Array, count: jax.Array) -> jax.Array:
        return _median(rows, count)


@component
class MedianOfMeans(_Window):
    """Cut the last w rows into k consecutive blocks: θ = median(mean(B_1), …, mean(B_k)).

    The median is taken in each coordinate. It withstands outliers in fewer than half of the
    blocks. See Lugosi and Mendelson, "Mean estimation and regression under heavy-tailed
    distributions: a survey", Foundations of Computational Mathematics 19, 2019.

    Args:
        window, capacity: as for ``RollingMedian``.
        blocks: k. Their sizes differ by one at most. With fewer rows than that, each is a block.

    >>> import clipsgd_jax as cs
    >>> estimator = MedianOfMeans(window=6, blocks=3)
    >>> rows = jnp.array([1.0, 3.0, 4.0, 6.0, 0.0, 1e30])
    >>> float(cs.run(estimator, estimator.init(0.0), rows)[0].params)
    5.0
    """

    window: Scalar
    blocks: Scalar
    capacity: int = static(default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rows("blocks", self.blocks)

    def _summary(self, rows: jax.Array, count: jax.Array) -> jax.Array:
        blocks = jnp.minimum(jnp.asarray(self.blocks, jnp.int32), count)
        # A row that has left the window falls in a block past the last, which the median ignores.
        block = jnp.arange(self.capacity) * blocks // count
        sizes = jnp.bincount(block, length=self.capacity)
        shares = rows / _by_row(sizes[block], rows).astype(rows.dtype)
        return _median(jax.ops.segment_sum(shares, block, self.capacity), blocks)
