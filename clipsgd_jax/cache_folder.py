"""The user's own folder for compiled programs. The command asks for it before it imports JAX."""

import os
from pathlib import Path

import platformdirs

_WRITABLE_BY_OTHERS = 0o022


def private_cache() -> Path | None:
    """None if it cannot be made or written, or if others could put machine code in it."""
    try:
        folder = platformdirs.user_cache_path("clipsgd", appauthor=False) / "compiled"
        if not folder.is_absolute():  # There is no home.
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    if os.name == "posix" and (
        status.st_uid != os.getuid() or status.st_mode & _WRITABLE_BY_OTHERS
    ):
        return None
    return folder if os.access(folder, os.W_OK) else None
