"""The self-tuning estimator as an optax gradient transformation."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats
from clipsgd_jax.estimators.tuning.general import General, GeneralState
from clipsgd_jax.estimators.tuning.self_tuning import flatten
from clipsgd_jax.stats.gate import PATIENCE, Gate, require_patience


class TunedState(NamedTuple):
    """``memory`` is the favoured rate, as about how many steps the parameters average over."""

    memory: jax.Array
    inner: GeneralState


def _taken_by(value_fn: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    first, *others = inspect.signature(value_fn).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in others):
        return {name: value for name, value in arguments.items() if name != first.name}
    return {each.name: arguments[each.name] for each in others if each.name in arguments}


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _loss_at(value_fn: Callable[[PyTree], jax.Array], part: PyTree, whole: PyTree) -> jax.Array:
    """The loss, with any parameters that a mask hides taken from ``whole``."""
    if whole is not None:
        part = jax.tree.map(
            lambda own, other: other if _is_masked(own) else own, part, whole, is_leaf=_is_masked
        )
    try:
        return value_fn(part)
    except (TypeError, ValueError, AttributeError) as error:
        if not any(map(_is_masked, jax.tree.leaves(part, is_leaf=_is_masked))):
            raise
        raise ValueError(
            "under optax.masked or optax.partition, self_tuning sees only a part of the "
            "parameters; pass whole_params=params to update() as well"
        ) from error


def self_tuning(*, patience: Scalar = PATIENCE) -> optax.GradientTransformationExtraArgs:
    """``SelfTuning`` for optax, with no learning rate.

    Each expert needs the gradient at its own parameters, so ``update`` takes the sample's loss as
    ``value_fn``, as optax's line searches do, and ignores the gradient passed in. Further keyword
    arguments are handed on to ``value_fn``: those that it names, or all if it takes ``**kwargs``.
    Put it first in a chain. Under ``optax.masked`` or ``optax.partition`` it sees only a part of
    the parameters, so pass all of them as ``whole_params`` too.

    >>> tx, params = self_tuning(), jnp.zeros(2)
    >>> loss = lambda params, x: jnp.sum((params - x) ** 2)
    >>> x = jnp.array([30.0, 60.0])
    >>> grads = jax.grad(loss)(params, x)
    >>> updates, state = tx.update(grads, tx.init(params), params, value_fn=loss, x=x)
    >>> optax.apply_updates(params, updates).round().tolist()
    [20.0, 40.0]
    """
    require_patience(patience)
    tuner = General(Gate(patience))

    def init(params: PyTree) -> TunedState:
        flat, _ = flatten(as_floats(params))
        return TunedState(jnp.ones((), flat.dtype), tuner.init(flat))

    def update(
        updates: PyTree,
        state: Any,
        params: PyTree = None,
        *,
        value_fn: Callable[..., jax.Array] | None = None,
        whole_params: PyTree = None,
        **extra_args: Any,
    ) -> tuple[PyTree, TunedState]:
        if params is None or value_fn is None:
            raise ValueError("self_tuning needs `params` and `value_fn` in update()")
        loss = functools.partial(value_fn, **_taken_by(value_fn, extra_args))
        flat, restore = flatten(as_floats(params))
        # Later links of a chain may have moved the parameters; the experts move with them.
        experts = state.inner.bank._replace(center=flat)
        inner, info = tuner.step(
            dataclasses.replace(state.inner, bank=experts),
            lambda at: _loss_at(loss, restore(at), whole_params),
        )
        return restore(inner.bank.center - flat), TunedState(info.memory, inner)

    return optax.GradientTransformationExtraArgs(init, update)
