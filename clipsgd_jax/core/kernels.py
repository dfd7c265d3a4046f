"""Ask XLA to compile a whole program, loops included, to one native kernel on a CPU.

XLA otherwise hands each of a step's hundreds of small operations to its runtime, which takes up to
fifty times as long. Each version of JAX decides for itself when to avoid that, so we ask. The
request only saves time, and leans on what XLA does not promise: where it is refused, the program is
compiled in the usual way. ``tests/test_kernels.py`` shows whether a new JAX still grants it.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

_OPTIONS: dict[str, Any] = {
    # XLA would hand a long sum to the YNNPACK library, which a kernel cannot call.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # It would use only half of each vector on a CPU with AVX-512. Other CPUs are unaffected.
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 12):  # Its newer emitters cannot yet put a scatter in a kernel.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
_THREADS = "PJRT_NPROC"  # XLA reads this when it makes a client, and has no argument for it.
_MAKING_THE_CLIENT = threading.Lock()


@functools.cache
def _own_device() -> Any:
    before = os.environ.get(_THREADS)
    os.environ[_THREADS] = "1"
    try:
        from jaxlib import xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        return client.local_devices()[0]
    except (ImportError, AttributeError, TypeError):
        return jax.local_devices(backend="cpu")[0]
    finally:
        if before is None:
            del os.environ[_THREADS]
        else:
            os.environ[_THREADS] = before


def serial_cpu() -> Any:
    """A CPU device of our own, which runs each program in the thread that calls it.

    From jax 0.12.2, XLA keeps a loop out of a kernel if other threads could share its work, so this
    device has none. It also saves the handover to JAX's threads, which takes longer than one row.
    JAX's own switches for both would change the whole process.
    """
    with _MAKING_THE_CLIENT:
        return _own_device()


def placed_on(device: Any) -> dict[str, Any]:
    """The options of ``jax.jit`` that put a program's arguments and results on one device."""
    sharding = jax.device_put(np.int32(0), device).sharding
    return {"in_shardings": sharding, "out_shardings": sharding}


def in_default_modes() -> bool:
    """Whether this thread is free of JAX's modes for debugging, its transfer guards and a mesh."""
    config: Any = jax.config
    return jax.sharding.get_abstract_mesh().empty and not (
        config.jax_disable_jit
        or config.jax_debug_nans
        or config.jax_debug_infs
        or config.jax_transfer_guard_host_to_device not in (None, "allow")
        or config.jax_transfer_guard_device_to_host not in (None, "allow")
    )


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        outputs = jax.jit(function)(*arguments)
        return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")

    return call


def compile_as_one(
    function: Callable[..., Any],
    *arguments: Any,
    compiler_options: dict[str, Any] | None = None,
    **jit_options: Any,
) -> jax.stages.Compiled:
    """Compile a function for these arguments on a CPU: to one kernel, if XLA can."""
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        lowered = jax.jit(_marked(function), **jit_options).lower(*arguments)
        return lowered.compile(_OPTIONS | (compiler_options or {}))
    return jax.jit(function, **jit_options).lower(*arguments).compile(compiler_options)
