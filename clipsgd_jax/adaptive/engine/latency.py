"""``jax.jit`` for a function of a few microseconds, whose caller waits for each result.

Each measure here only saves time, and leans on what XLA does not promise. Where one is refused, the
function runs without it. Check the benchmark's events on each new JAX.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import xla_metadata

from clipsgd_jax.adaptive.engine.reductions import without_reductions

_FIRST_JAX_WITH_ANY_KERNEL = (0, 12, 1)  # Earlier ones cannot put a scatter in one.


@functools.cache
def _in_the_calling_thread() -> Any:
    """A sharding on a CPU client of our own, which runs programs without waking another thread.

    The handover takes several steps' time on a busy machine. JAX's own switch for it,
    ``jax_cpu_enable_async_dispatch``, would change the whole process.
    """
    try:
        from jaxlib import xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False)
        device = client.local_devices()[0]
    except (ImportError, AttributeError, TypeError):
        device = jax.local_devices()[0]
    return jax.device_put(np.zeros(()), device).sharding


def _jit(function: Callable[..., jax.Array], **options: Any) -> Any:
    place = _in_the_calling_thread()
    return jax.jit(function, in_shardings=place, out_shardings=place, **options)


def jit_for_latency(function: Callable[..., jax.Array], *example: np.ndarray) -> Any:
    """Ask for one native kernel. XLA would otherwise hand hundreds of small ones to its threads."""
    if jax.__version_info__ >= _FIRST_JAX_WITH_ANY_KERNEL:
        kernel = xla_metadata.xla_metadata_call(
            without_reductions(function), xla_cpu_small_call=True, inlineable=False
        )
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            (jitted := _jit(kernel))(*example).block_until_ready()
            return jitted
    return _jit(function)
