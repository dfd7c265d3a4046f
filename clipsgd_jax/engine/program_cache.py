"""Keeps compiled programs between processes.

JAX's own cache finds a program by its traced form, and tracing takes longer than a short run. Here
one is found by the package's source and the shapes of its arguments. The files hold machine code,
and are trusted as JAX's own are. States never go there.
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

from clipsgd_jax.cache_folder import private_cache

_KEPT_PROGRAMS = 200
_TRACED = "core", "stats", "estimators", "engine", "jobs"
_BESIDE_THE_POINT = re.compile("cache|platforms|num_cpu_devices")  # JAX options that change none.
_DIGEST = 32  # Bytes at the head of a file, which show one that is torn or damaged.


def folder_in_use() -> Path | None:
    """The local folder that JAX's cache was given, or else our own. JAX's switch turns off both."""
    options = jax.config.values
    if not options["jax_enable_compilation_cache"] or _SOURCE is None:
        return None
    folder = options["jax_compilation_cache_dir"]
    return Path(folder) if folder and "://" not in str(folder) else private_cache()


def _processor() -> list[str]:
    """What machine code depends on: the processor's features, or else which machine this is."""
    listing = Path("/proc/cpuinfo")
    if not listing.exists():
        return [platform.machine(), platform.node()]
    names = "model name|flags|Features|CPU part"
    return sorted(set(re.findall(rf"^(?:{names})\s*:.*", listing.read_text(), re.MULTILINE)))


def _source(package: Path) -> str | None:
    """A digest of the code that programs are traced from. None where only bytecode is installed."""
    files = sorted(file for name in _TRACED for file in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() if files else None


# Read on import, since an upgrade may replace the files while this process runs the old code.
_SOURCE = _source(Path(__file__).parents[1])


@functools.cache
def _installation() -> tuple[Any, ...]:
    versions = jax.__version__, jaxlib.__version__, platform.python_version()
    return _SOURCE, versions, platform.system(), _processor()


def _file_name(description: str) -> str:
    """A digest of everything that could change a program."""
    options = sorted(
        item for item in jax.config.values.items() if not _BESIDE_THE_POINT.search(item[0])
    )
    text = repr((_installation(), description, options, os.getenv("XLA_FLAGS")))
    digest = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", text).encode())
    return f"{digest.hexdigest()}.program"


def fetch(folder: Path, description: str, device: Any, compile_as: Callable[[str], Any]) -> Any:
    """Load a CPU's program, or compile it under the name that it is given and keep it."""
    path = folder / "clipsgd_jax" / _file_name(description)
    with contextlib.suppress(Exception):  # Whatever is wrong with a file, compiling mends it.
        data = path.read_bytes()
        if hashlib.sha256(data[_DIGEST:]).digest() == data[:_DIGEST]:
            stored, in_tree, out_tree = pickle.loads(data[_DIGEST:])
            return serialize_executable.deserialize_and_load(
                stored, in_tree, out_tree, device.client, [device]
            )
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
