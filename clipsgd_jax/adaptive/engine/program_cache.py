"""Keeps compiled programs between processes, in the folder of JAX's persistent cache.

JAX finds a program there by its traced form, and tracing takes longer than a short run. Here one is
found by the package's source and the shapes of its arguments. The files hold machine code, and are
trusted as JAX's own are. States never go there.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.experimental import serialize_executable

_KEPT_PROGRAMS = 200
_DIGEST = 32  # Bytes at the head of a file, which show one that is torn or damaged.


def folder_in_use() -> Path | None:
    """JAX's folder, if its cache is on and local, and the process has one CPU device."""
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if not folder or "://" in str(folder) or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return None
    return Path(folder) if (jax.default_backend(), jax.device_count()) == ("cpu", 1) else None


def _processor() -> list[str]:
    """What machine code depends on: the processor's features, or else which machine this is."""
    listing = Path("/proc/cpuinfo")
    if not listing.exists():
        return [platform.machine(), platform.node()]
    names = "model name|flags|Features|CPU part"
    return sorted(set(re.findall(rf"^(?:{names})\s*:.*", listing.read_text(), re.MULTILINE)))


@functools.cache
def _installation(package: Path) -> bytes:
    versions = jax.__version__, jaxlib.__version__, platform.python_version()
    digest = hashlib.sha256(repr((versions, platform.system(), _processor())).encode())
    for source in sorted([*package.glob("core/*.py"), *package.glob("adaptive/**/*.py")]):
        digest.update(source.read_bytes())
    return digest.digest()


def _file_name(description: str) -> str:
    """A digest of everything that could change a program."""
    options = sorted(item for item in jax.config.values.items() if "cache" not in item[0])
    text = re.sub(r" at 0x[0-9a-f]+", "", repr((description, options, os.getenv("XLA_FLAGS"))))
    digest = hashlib.sha256(_installation(Path(__file__).parents[2]) + text.encode())
    return f"{digest.hexdigest()}.program"


def fetch(folder: Path, description: str, compile_as: Callable[[str], Any]) -> Any:
    """Load a program, or compile it under the name that it is given and keep it."""
    path = folder / "clipsgd_jax" / _file_name(description)
    with contextlib.suppress(Exception):  # Whatever is wrong with a file, compiling mends it.
        data = path.read_bytes()
        if hashlib.sha256(data[_DIGEST:]).digest() == data[:_DIGEST]:
            return serialize_executable.deserialize_and_load(*pickle.loads(data[_DIGEST:]))
    # A program out of JAX's cache is serialised without its machine code. A new name avoids that.
    compiled = compile_as(name := f"clipsgd_{uuid.uuid4().hex}")
    with contextlib.suppress(Exception):  # A program that cannot be kept still runs.
        data = pickle.dumps(serialize_executable.serialize(compiled))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(data).digest() + data)
        kept = sorted(path.parent.glob("*.program"), key=lambda each: each.stat().st_mtime)
        for unused in [*kept[:-_KEPT_PROGRAMS], *folder.glob(f"jit_{name}-*")]:
            unused.unlink()
    return compiled
