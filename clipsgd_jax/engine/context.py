"""Where our own programs run, and under which of JAX's settings.

They take NumPy and give NumPy, so nothing that users have set for their own JAX code applies to
them: a mesh, a guard on transfers, strict promotion, or a trap for the NaN that marks a gap.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core.kernels import in_default_modes, serial_cpu


def device() -> Any:
    """The CPU, unless ``jax.default_device`` names another: rows in turn are slow on a GPU."""
    named = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(named, str) and named != "cpu":
        return jax.local_devices(backend=named)[0]
    return serial_cpu() if getattr(named, "platform", "cpu") == "cpu" else named


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The settings belong to the thread: never yield within them."""
    with (
        jax.enable_x64(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
        jax.default_device(device()),
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),
    ):
        yield


def call(program: jax.stages.Compiled, *arguments: Any) -> Any:
    """Run a compiled program, and give its outputs as NumPy arrays."""
    # Entering all our settings would add much to the time of one event, and is seldom needed.
    with jax.enable_x64() if in_default_modes() else own_settings():
        return jax.tree.map(np.asarray, program(*arguments))
