"""``jax.jit`` that skips tracing too when JAX's persistent cache is on."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax

from clipsgd_jax.adaptive.engine import program_cache


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that takes its traced arguments by position, and static ones by name."""
    jitted, lock = jax.jit(function, **options), threading.Lock()
    loaded: dict[Any, Any] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        if (folder := program_cache.folder_in_use()) is None:
            return jitted(*arguments, **static)

        def compile_as(name: str) -> Any:
            renamed: Any = lambda *given: function(*given, **static)  # noqa: E731
            renamed.__name__ = name
            return jax.jit(renamed).lower(*arguments).compile(options.get("compiler_options"))

        leaves, structure = jax.tree.flatten(arguments)
        kinds = [(getattr(one, "shape", ()), getattr(one, "dtype", type(one))) for one in leaves]
        key = structure, *kinds, *static.items()
        with lock:
            if (program := loaded.get(key)) is None:
                description = repr((function.__module__, function.__qualname__, options, key))
                program = loaded[key] = program_cache.fetch(folder, description, compile_as)
        return program(*arguments)

    return call
