"""Where our own programs run, and under which of JAX's settings.

They take NumPy and give NumPy, so nothing that users have set for their own JAX code applies to
them: a mesh, a guard on transfers, strict promotion, or a trap for the NaN that marks a gap.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from clipsgd_jax.core.kernels import serial_cpu


def device() -> Any:
    """The CPU, unless ``jax.default_device`` names another: rows in turn are slow on a GPU."""
    named = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(named, str) and named != "cpu":
        return jax.local_devices(backend=named)[0]
    return serial_cpu() if getattr(named, "platform", "cpu") == "cpu" else named


def _without_mesh() -> contextlib.AbstractContextManager[Any]:
    return (
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)
    )


def call(program: jax.stages.Compiled, *arguments: Any) -> Any:
    """Run a compiled program. Few settings bear on that, and each adds to the time of one event."""
    with (
        jax.enable_x64(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard_host_to_device("allow"),
        _without_mesh(),
    ):
        return program(*arguments)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """For tracing and compiling. The settings belong to the thread: never yield within them."""
    with (
        jax.enable_x64(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
        jax.default_device(device()),
        _without_mesh(),
    ):
        yield
