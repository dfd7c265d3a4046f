"""A user's own rows as a stream."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core import losses
from clipsgd_jax.core.pytree import PyTree, component
from clipsgd_jax.simulation.corruption import Draw


def _array(rows: Any) -> Any:
    """Rows from an array, a list or a data frame. JAX's own arrays stay on their device."""
    if isinstance(rows, jax.Array):
        return rows
    try:
        array = np.asarray(rows)
        # A frame that mixes numbers with truth values, or has gaps, gives objects.
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"recorded rows must be numbers, all of one shape; pass several arrays as a tuple, "
            f"such as (X, y) ({error})"
        ) from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"recorded rows must be numbers, got an array of {array.dtype}")
    wraps = array.dtype.kind in "iu" and np.any(array != array.astype(np.int32))
    return array.astype(float) if wraps else array


@component
class Recorded:
    """Rows that were recorded, replayed in order.

    Without ``truth``, a run is scored by each row's loss before the step that learns from it.

    Args:
        samples: an array or a data frame with a row for each step, or a tuple or dict of them,
            such as ``(X, y)``.
        truth: θ* for each row, if it is known. A run is then scored by its distance from that.

    >>> import clipsgd_jax as cs
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=100.0)
    >>> cs.sweep(estimator, Recorded([4.0, 4.0]), {"learning_rate": [0.5, 1]}).median.tolist()
    [10.0, 8.0]
    """

    samples: PyTree
    truth: PyTree = None

    def __post_init__(self) -> None:
        for name in ("samples", "truth"):
            given = getattr(self, name)
            arrays = jax.tree.map(_array, given, is_leaf=lambda node: isinstance(node, list))
            object.__setattr__(self, name, arrays)
        shapes = [leaf.shape for leaf in jax.tree.leaves(self)]
        lengths = {shape[:1] for shape in shapes}
        if not jax.tree.leaves(self.samples) or len(lengths) != 1 or lengths & {(), (0,)}:
            raise ValueError(
                "recorded arrays must have the same number of rows, at least one, on their first "
                f"axis; got shapes {shapes[:4]}"
            )

    def init(self, key: jax.Array) -> None:
        return None

    def step(self, state: None, key: jax.Array, t: jax.Array) -> tuple[None, Draw]:
        return None, jax.tree.map(
            lambda rows: jnp.asarray(rows)[t - 1], Draw(self.samples, self.truth)
        )


def steps_for(stream: Any, steps: Any) -> Any:
    """The number of rows to run: by default, all of a recording."""
    if not isinstance(stream, Recorded):
        if steps is None:
            raise TypeError("pass steps=, the number of rows; only a Recorded stream has its own")
        return steps
    rows = len(jax.tree.leaves(stream.samples)[0])
    if isinstance(steps, int | np.integer) and steps > rows:
        raise ValueError(f"steps is {steps:,}, but the recording has only {rows:,} rows")
    return rows if steps is None else steps


def first_params(estimator: Any, sample: PyTree) -> PyTree:
    """Where an estimator starts if no truth gives the shape: zero weights, or a zero mean."""
    loss = getattr(estimator, "loss", None)
    params = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), sample)
    is_pair = isinstance(sample, tuple) and len(sample) == 2
    if is_pair and loss is not losses.mean and all(hasattr(part, "shape") for part in sample):
        params = jnp.zeros(sample[0].shape + sample[1].shape)
    try:
        jax.eval_shape(lambda row: estimator.step(estimator.init(params), row), sample)
    except (TypeError, ValueError, IndexError, KeyError, AttributeError) as error:
        raise ValueError(
            f"the estimator failed on a row from zeros of shape {jax.tree.map(jnp.shape, params)}; "
            f"if its model has other parameters, pass them as params= ({error})"
        ) from error
    return params
