"""``jax.jit``, with a place where the command keeps compiled programs between its runs."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# Called as runner(jitted, arguments, static). The library never sets it.
runner: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] | None = None


def jit(function: Callable[..., Any], static_argnames: str | tuple[str, ...] = ()) -> Any:
    """Compile a function that takes its traced arguments by position, and static ones by name."""
    jitted = jax.jit(function, static_argnames=static_argnames)

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        return runner(jitted, arguments, static) if runner else jitted(*arguments, **static)

    return call
