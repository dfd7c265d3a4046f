"""Keeps the compiled programs of ``track`` and ``fit`` between runs.

JAX's own cache finds a program by its traced form, and tracing takes longer than a short run. Here
a program is found by the package's source and the shapes of its arguments. The files hold machine
code and are trusted as JAX's are, so they share its private folder. States never go there.
"""

import contextlib
import hashlib
import os
import pickle
import platform
import re
import threading
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax.experimental import serialize_executable

from clipsgd_jax.adaptive.engine import programs
from clipsgd_jax.io.checkpoint import replacing

_KEPT_PROGRAMS = 200


def _processor() -> list[str]:
    """What machine code depends on: the processor's features, or else which machine this is."""
    listing = Path("/proc/cpuinfo")
    if not listing.exists():
        return [platform.machine(), platform.node()]
    names = "model name|flags|Features|CPU part"
    return sorted(set(re.findall(rf"^(?:{names})\s*:.*", listing.read_text(), re.MULTILINE)))


def _setting(package: Path) -> bytes:
    """A digest of everything but the arguments that could change a program."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    versions = jax.__version__, jaxlib.__version__, platform.python_version()
    digest = hashlib.sha256(repr((variables, versions, platform.system(), _processor())).encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


class ProgramCache:
    def __init__(self, folder: Path) -> None:
        self._folder, self._setting = folder, _setting(Path(__file__).parents[1])
        self._loaded: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def _fetch(self, name: str, jitted: Any, arguments: Any, static: dict[str, Any]) -> Any:
        path = self._folder / f"{hashlib.sha256(self._setting + name.encode()).hexdigest()}.program"
        with contextlib.suppress(Exception):  # Whatever is wrong with a file, compiling mends it.
            data = path.read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return serialize_executable.deserialize_and_load(*pickle.loads(data[32:]))
        compiled = jitted.lower(*arguments, **static).compile()
        with contextlib.suppress(Exception):  # A program that cannot be kept still runs.
            data = pickle.dumps(serialize_executable.serialize(compiled))
            with replacing(path) as file:
                file.write(hashlib.sha256(data).digest() + data)
            kept = sorted(self._folder.glob("*.program"), key=lambda each: each.stat().st_mtime)
            for old in kept[:-_KEPT_PROGRAMS]:
                old.unlink()
        return compiled

    def __call__(self, jitted: Any, arguments: tuple[Any, ...], static: dict[str, Any]) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        kinds = tuple(
            (getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))) for leaf in leaves
        )
        key = jitted.__module__, jitted.__qualname__, structure, kinds, tuple(static.items())
        with self._lock:
            if (program := self._loaded.get(key)) is None:
                name = re.sub(r" at 0x[0-9a-f]+", "", repr(key))
                program = self._loaded[key] = self._fetch(name, jitted, arguments, static)
        return program(*arguments)


def install(folder: Path) -> None:
    """Use the cache for the rest of this process, if that runs on one CPU device and may cache."""
    on_one_cpu = [device.platform for device in jax.devices()] == ["cpu"]
    if on_one_cpu and jax.config.values["jax_enable_compilation_cache"]:
        # A program that came out of JAX's cache is serialised without its machine code.
        jax.config.update("jax_enable_compilation_cache", False)
        programs.runner = ProgramCache(folder)
