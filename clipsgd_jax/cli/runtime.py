"""JAX settings for a process that we own. The library itself changes none."""

import os
import sys

from clipsgd_jax.cache_folder import private_cache
from clipsgd_jax.core.cores import cores

# Lets jax 0.10.2 compile any scan to one native loop, also where we cannot ask for that, as under
# `vmap`. A lower value would stop later versions from doing so.
_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"


def configure(*, experiments: bool = False, all_cores: bool = False, cache: bool = True) -> None:
    """Set JAX up through its environment variables. Those that the user has set are kept.

    JAX reads them on import, so this does nothing in a process that has already imported it.

    Args:
        experiments: the process runs sweeps or other JAX code, on any accelerator. Otherwise it
            only takes rows in turn, and leaves a GPU alone unless ``JAX_DEFAULT_DEVICE`` names it.
        all_cores: the same, with each core as a device, for work that is sharded.
        cache: keep JAX's own compiled programs between runs too.
    """
    if "jax" in sys.modules:
        return
    flags = os.environ.get("XLA_FLAGS", "")
    if not (experiments or all_cores):
        if "JAX_DEFAULT_DEVICE" not in os.environ:
            os.environ.setdefault("JAX_PLATFORMS", "cpu")
    elif "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_SMALL_LOOPS}".strip()
    if all_cores and "xla_force_host_platform_device_count" not in flags:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores()))
    if cache and "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := private_cache()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
