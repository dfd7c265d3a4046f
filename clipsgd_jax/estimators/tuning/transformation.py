"""The self-tuning estimator as an optax gradient transformation."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from clipsgd_jax.core.checks import require_same_shapes
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar
from clipsgd_jax.core.schedules import Schedule
from clipsgd_jax.core.transformation import join_complex, origin_of, split_complex, trained
from clipsgd_jax.estimators.constants import Constants
from clipsgd_jax.estimators.tuning.method import Method, MethodState
from clipsgd_jax.estimators.tuning.tuner import Knowledge
from clipsgd_jax.estimators.tuning.vectors import difference
from clipsgd_jax.stats.gate import PATIENCE


class TunedState(NamedTuple):
    """``memory`` is the favoured rate, as about how many steps the parameters average over."""

    memory: jax.Array
    inner: MethodState


def self_tuning(
    projection: Projection | None = None,
    clip_norm: Scalar | Schedule | None = None,
    *,
    patience: Scalar = PATIENCE,
    constants: Constants | None = None,
) -> optax.GradientTransformationExtraArgs:
    """``SelfTuning`` for optax: a whole optimiser, with no learning rate. The options are the same.

    It belongs last in a chain, since it learns its step from what its updates do to the gradients.
    The state holds eight copies of the parameters, and five more under the guard. A gradient with a
    NaN or an infinity gives a zero update. Only a projection needs ``params`` in ``update``.

    >>> import jax.numpy as jnp
    >>> tx, params = self_tuning(), jnp.zeros(2)
    >>> state, update = tx.init(params), jax.jit(tx.update)
    >>> for _ in range(200):
    ...     updates, state = update(1e3 * (params - jnp.array([30.0, 60.0])), state)
    ...     params = optax.apply_updates(params, updates)
    >>> params.round().tolist()
    [30.0, 60.0]
    """
    method = Method(projection, clip_norm, patience, constants)

    def init(params: PyTree) -> TunedState:
        inner = method.init(split_complex(params))
        return TunedState(inner.memory, inner)

    def update(
        updates: PyTree, state: Any, params: PyTree = None, **_extra_args: Any
    ) -> tuple[PyTree, TunedState]:
        squares = state.inner.tuner.squares
        if (
            isinstance(squares, jax.Array | np.ndarray)
            and jax.tree.map(np.shape, updates) != squares.shape
        ):
            # A state stored in format 1 or 2 knows the parameters as one vector.
            flat, unravel = ravel_pytree(updates)
            if projection is None and flat.shape == squares.shape:
                flat, state = update(flat, state)
                return unravel(flat), state
        gradient = split_complex(updates)
        moving = None if params is None else trained(params, updates)
        origin = origin_of("self_tuning", gradient, moving, projection)
        require_same_shapes("the gradient", gradient, squares)
        inner, moved, _ = method.step(state.inner, gradient, origin, Knowledge())
        return join_complex(difference(moved, origin)), TunedState(inner.memory, inner)

    return optax.GradientTransformationExtraArgs(init, update)
