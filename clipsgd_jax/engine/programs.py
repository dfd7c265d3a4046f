"""Our own programs: NumPy in and out, in float64, compiled once and kept between processes."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from clipsgd_jax.core.kernels import compile_as_one, placed_on
from clipsgd_jax.engine import context, program_cache


def compiled(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    static: dict[str, Any],
    *,
    one_kernel: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> jax.stages.Compiled:
    """The program for arguments of these shapes, from the cache if it is there."""
    device = context.device()

    def compile_as(name: str) -> jax.stages.Compiled:
        def program(*given: Any) -> Any:
            return function(*given, **static)

        program.__name__, placed = name, placed_on(device)
        if one_kernel and device.platform == "cpu":
            return compile_as_one(program, *arguments, compiler_options=compiler_options, **placed)
        return jax.jit(program, **placed).lower(*arguments).compile(compiler_options)

    with context.own_settings():
        if device.platform != "cpu" or (folder := program_cache.folder_in_use()) is None:
            return compile_as(function.__name__)
        name = function.__module__, function.__qualname__
        description = repr((name, one_kernel, compiler_options, _signature(arguments), static))
        return program_cache.fetch(folder, description, device, compile_as)


def _signature(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(arguments)
    kinds = [(getattr(one, "shape", ()), getattr(one, "dtype", type(one))) for one in leaves]
    return structure, *kinds


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that takes its traced arguments by position, and static ones by name.

    The options are those of ``compiled``.
    """
    loaded: dict[Any, jax.stages.Compiled] = {}
    locks: dict[Any, threading.Lock] = {}  # One for each program, so that several compile at once.

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        key = context.device(), _signature(arguments), *static.items()
        with locks.setdefault(key, threading.Lock()):
            if (program := loaded.get(key)) is None:
                program = loaded[key] = compiled(function, arguments, static, **options)
        return context.call(program, *arguments)

    return call
