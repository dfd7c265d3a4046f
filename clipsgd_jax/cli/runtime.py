"""JAX settings for a process that we own. The library itself changes none."""

import os
import sys
from pathlib import Path

from clipsgd_jax.core.cores import cores

# Lets XLA compile a scan to one native loop, as newer versions do unasked. A lower value would stop
# them doing so for a keyed tile, which then takes twice as long.
_SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"


def _private_cache() -> Path | None:
    """The folder for compiled programs, unless it cannot be made or others could write to it."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(home) / "clipsgd" / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared or not os.access(folder, os.W_OK) else folder


def configure(*, all_cores: bool = False, cache: bool = True) -> None:
    """Set JAX up through its environment variables. Those that the user has set are kept.

    JAX reads them on import, so this does nothing in a process that has already imported it.

    Args:
        all_cores: make each core a device, for work that is sharded.
        cache: keep compiled programs between runs.
    """
    if "jax" in sys.modules:
        return
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {_SMALL_LOOPS}".strip()
    if all_cores and "xla_force_host_platform_device_count" not in flags:
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(cores()))
    if cache and "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _private_cache()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
