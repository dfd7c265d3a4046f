"""The self-tuning estimator as an optax gradient transformation."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from clipsgd_jax.adaptive.blend.gate import PATIENCE, require_patience
from clipsgd_jax.adaptive.tuning.general import General, GeneralState
from clipsgd_jax.adaptive.tuning.self_tuning import flatten
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats


class TunedState(NamedTuple):
    """``memory`` is the favoured rate, as about how many steps the parameters average over."""

    memory: jax.Array
    inner: GeneralState


def self_tuning(*, patience: Scalar = PATIENCE) -> optax.GradientTransformationExtraArgs:
    """``SelfTuning`` for optax, with no learning rate.

    Each expert needs the gradient at its own parameters, so ``update`` takes the sample's loss as
    ``value_fn``, as optax's line searches do, and ignores the gradient passed in. Further keyword
    arguments that ``value_fn`` names are handed on to it. Put it first in a chain.

    >>> tx, params = self_tuning(), jnp.zeros(2)
    >>> loss = lambda params, x: jnp.sum((params - x) ** 2)
    >>> x = jnp.array([30.0, 60.0])
    >>> grads = jax.grad(loss)(params, x)
    >>> updates, state = tx.update(grads, tx.init(params), params, value_fn=loss, x=x)
    >>> optax.apply_updates(params, updates).round().tolist()
    [20.0, 40.0]
    """
    require_patience(patience)
    tuner = General(patience)

    def init(params: PyTree) -> TunedState:
        flat, _ = flatten(as_floats(params))
        return TunedState(jnp.ones((), flat.dtype), tuner.init(flat))

    def update(
        updates: PyTree,
        state: Any,
        params: PyTree = None,
        *,
        value_fn: Callable[..., jax.Array] | None = None,
        **extra_args: Any,
    ) -> tuple[PyTree, TunedState]:
        if params is None or value_fn is None:
            raise ValueError("self_tuning needs `params` and `value_fn` in update()")
        wanted = list(inspect.signature(value_fn).parameters)[1:]
        arguments = {name: extra_args[name] for name in wanted if name in extra_args}
        flat, restore = flatten(as_floats(params))
        # Later links of a chain may have moved the parameters; the experts move with them.
        experts = dataclasses.replace(state.inner.bank, center=flat)
        inner, info = tuner.step(
            dataclasses.replace(state.inner, bank=experts),
            lambda at: value_fn(restore(at), **arguments),
        )
        return restore(inner.bank.center - flat), TunedState(info.memory, inner)

    return optax.GradientTransformationExtraArgs(init, update)
