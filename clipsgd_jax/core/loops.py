"""``jax.jit`` for a loop of many small steps, which runs as one kernel where that pays."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.kernels import compile_as_one, in_default_modes, placed_on, serial_cpu

_MOST_OPERATIONS = 1e6  # In one step. Larger ones gain more from XLA's libraries and threads.
_KEPT_PROGRAMS = 256
# These run in XLA's runtime or in a library, where a kernel cannot reach.
_OUTSIDE_A_KERNEL = re.compile(r"hlo\.(?:custom_call|sort|fft|top_?k|convolution|composite)")
_NUMBERS = (bool, int, float, complex, np.ndarray, np.generic)


def _is_plain(leaf: Any) -> bool:
    """Whether a value is numbers that the user has not traced, placed on a device or sharded."""
    if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
        return not leaf.committed and isinstance(leaf.dtype, np.dtype)
    return isinstance(leaf, _NUMBERS)


@jax.jit
def _probe() -> jax.Array:
    return jnp.zeros(())


def _in_plain_context() -> bool:
    """Whether a new array lies on the CPU, outside any ``jit``, mesh or mode for debugging."""
    return in_default_modes() and _is_plain(probe := _probe()) and probe.device.platform == "cpu"


def _suits_a_kernel(traced: jax.stages.Traced) -> bool:
    """Whether a program's steps are small and self-contained, and it gives plain numbers."""
    # A traced value that a user's function holds becomes one more argument.
    if traced.jaxpr.effects or len(traced.jaxpr.in_avals) != len(jax.tree.leaves(traced.args_info)):
        return False
    lowered = traced.lower()
    if _OUTSIDE_A_KERNEL.search(lowered.as_text()):
        return False
    operations = (lowered.cost_analysis() or {}).get("flops", np.inf)  # Counts a loop's body once.
    kinds = [output.dtype for output in jax.tree.leaves(lowered.out_info)]
    return operations <= _MOST_OPERATIONS and all(isinstance(kind, np.dtype) for kind in kinds)


def _touched(arguments: Any) -> jax.Array | None:
    """An output that depends on every argument, where XLA needs one.

    Before 0.12 it aborts the process if it has simplified away all uses of a kernel's argument.
    """
    if jax.__version_info__ >= (0, 12):
        return None
    firsts = (leaf[(0,) * leaf.ndim] != 0 for leaf in jax.tree.leaves(arguments))
    return functools.reduce(jnp.logical_xor, firsts)


class Loop:
    """A function whose traced arguments go by position, and whose static ones by name.

    A call on plain arrays runs as one kernel on our own CPU device. Under a transformation, on
    another device, or with a step that is large, this is ``jax.jit``.
    """

    def __init__(self, function: Callable[..., Any], static_argnames: tuple[str, ...]) -> None:
        self._name, self._usual = (
            function.__name__,
            jax.jit(function, static_argnames=static_argnames),
        )
        self._compiled = functools.lru_cache(maxsize=_KEPT_PROGRAMS)(self._compile)

    def _compile(self, structure: Any, kinds: tuple[Any, ...], _wide: bool, **static: Any) -> Any:
        arguments = structure.unflatten(kinds)
        is_empty = any(kind.size == 0 for kind in kinds)  # It could not be touched.
        if is_empty or not _suits_a_kernel(self._usual.trace(*arguments, **static)):
            return None

        def loop(*given: Any) -> Any:
            return self._usual(*given, **static), _touched(given)

        loop.__name__ = self._name
        return compile_as_one(loop, *arguments, **placed_on(serial_cpu()))

    def kernel(self, *arguments: Any, **static: Any) -> Callable[..., Any] | None:
        """The kernel for arguments like these, whose results lie on our device; or None."""
        leaves, structure = jax.tree.flatten(arguments)
        if not (all(map(_is_plain, leaves)) and _in_plain_context()):
            return None
        wide = jax.dtypes.canonicalize_dtype(float) == np.float64
        program = self._compiled(structure, tuple(map(_kind, leaves)), wide, **static)
        return program and (lambda *given: program(*jax.tree.map(_on_host, given))[0])

    def __call__(self, *arguments: Any, **static: Any) -> Any:
        if kernel := self.kernel(*arguments, **static):
            return jax.device_put(jax.tree.map(np.asarray, kernel(*arguments)))
        return self._usual(*arguments, **static)


def _kind(leaf: Any) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf
