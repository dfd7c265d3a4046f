"""Run an estimator over recorded samples."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.estimators import Estimator, require_movable, require_readable
from clipsgd_jax.core.loops import Loop
from clipsgd_jax.core.pytree import PyTree

Observer = Callable[[Any, Any, Any], PyTree]


@functools.partial(Loop, static_argnames=("observe",))
def _scan(estimator: Estimator, state: Any, samples: PyTree, observe: Observer | None) -> Any:
    def step(state: Any, sample: Any) -> tuple[Any, Any]:
        state, info = estimator.step(state, sample)
        return state, info if observe is None else observe(state, sample, info)

    return jax.lax.scan(step, state, samples)


def run(
    estimator: Estimator, state: Any, samples: PyTree, *, observe: Observer | None = None
) -> tuple[Any, Any]:
    """Feed samples to an estimator in one ``lax.scan``; return the last state and each row's info.

    Continuing from the returned state equals one longer run. Each new length compiles once.

    Args:
        samples: an array, or a pytree of arrays such as ``(X, y)``, with rows on the first axis.
        observe: ``observe(new_state, sample, info)`` chooses what is kept of each row, in place
            of ``info``. Define it once: a new function compiles again.

    >>> import clipsgd_jax as cs
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.5, clip_norm=100.0)
    >>> state, info = run(estimator, estimator.init(0.0), jnp.array([4.0, 4.0]))
    >>> float(state.params), info.loss.tolist()
    (3.0, [8.0, 2.0])
    """
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(samples)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(
            "samples must be arrays with the same number of rows on their first axis, "
            f"got shapes {shapes[:4]}"
        )
    require_movable(estimator, state)
    require_readable(estimator, samples)
    return _scan(estimator, state, samples, observe=observe)
