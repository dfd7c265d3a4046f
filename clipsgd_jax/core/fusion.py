"""A hint to XLA that changes no result."""

from typing import Any, TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_T = TypeVar("_T")

# Before 0.12, XLA drops its barriers before it fuses. It does keep a call that may not be inlined.
_BARRIERS_HOLD = jax.__version_info__ >= (0, 12)


def _behind_a_call(array: jax.Array) -> jax.Array:
    return set_xla_metadata(jax.jit(jax.lax.optimization_barrier)(array), inlineable="false")


def _identity(value: Any) -> Any:
    return value


# The call is made only in lowering, since a transformation before then would inline it.
_kept_apart = Primitive("kept_apart")
_kept_apart.def_impl(_identity)
_kept_apart.def_abstract_eval(_identity)
mlir.register_lowering(_kept_apart, mlir.lower_fun(_behind_a_call, multiple_results=False))
batching.defvectorized(_kept_apart)
ad.deflinear2(_kept_apart, lambda cotangent, _: [cotangent])


def computed_once(value: _T) -> _T:
    """Keep XLA from fusing a value into each of its uses, and so working it out for each."""
    if _BARRIERS_HOLD:
        return jax.lax.optimization_barrier(value)
    return jax.tree.map(lambda leaf: _kept_apart.bind(jax.numpy.asarray(leaf)), value)
