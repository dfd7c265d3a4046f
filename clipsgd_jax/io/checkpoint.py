"""State files: a ``.npz`` archive of plain arrays and one JSON document, replaced atomically."""

import contextlib
import errno
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

FORMAT = "clipsgd-state"
VERSION = 3
# How a file system says that it lacks a feature, as network shares and mounted buckets often do.
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
# Those without Unix permissions may also forbid the owner to set them, or to open a folder.
_FORBIDDEN = {errno.EPERM, errno.EACCES}


@contextlib.contextmanager
def _ignoring(codes: set[int]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in codes:
            raise


def sync(descriptor: int) -> None:
    """Write a file through to the disk. On macOS, fsync stops at the drive's own cache."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # type: ignore[attr-defined, unused-ignore]
        return
    with _ignoring(_UNSUPPORTED):
        os.fsync(descriptor)


@contextlib.contextmanager
def naming(path: Path | str, *, instead_of: Path | None = None) -> Iterator[None]:
    """Name the file in an error that lacks a name, as that of a full disk does."""
    try:
        yield
    except OSError as error:
        if error.strerror and error.filename in (None, str(instead_of)):
            error.filename = str(path)
        raise


def sync_folder(folder: Path) -> None:
    """Make a renaming in a folder outlast a power cut."""
    with _ignoring(_UNSUPPORTED | _FORBIDDEN):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, *, locked: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of ``path`` only if the block succeeds.

    Under a lock the temporary name is fixed, so that killed runs leave at most one behind.
    """
    given, path = path, path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    temporary = path.with_name(f".{path.name[:200]}.{'new' if locked else uuid.uuid4().hex[:8]}")
    with naming(given, instead_of=temporary):
        try:
            temporary.unlink(missing_ok=True)
            with temporary.open("xb") as file:
                if path.exists():
                    with _ignoring(_UNSUPPORTED | _FORBIDDEN):
                        shutil.copymode(path, temporary)
                yield file
                file.flush()
                sync(file.fileno())
            temporary.replace(path)
            sync_folder(path.parent)
        finally:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a state against other processes. The system frees it however this process ends."""
    import filelock

    real = path.resolve()
    name = real.with_name(f".{real.name}.lock")
    lock = filelock.FileLock(name, blocking=False)
    try:
        with naming(path, instead_of=name):
            lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"the state {path} is in use by another process") from None
    try:
        yield
    finally:
        lock.release()


def write(
    path: Path, document: dict[str, Any], arrays: list[np.ndarray], *, locked: bool = False
) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, "arrays": len(arrays)} | document)
    members: dict[str, Any] = {f"array_{index}": array for index, array in enumerate(arrays)}
    with replacing(path, locked=locked) as file:
        np.savez(file, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8), **members)


def damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path} is damaged, or is not a clipsgd state ({cause})")


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # Reaching the end is also what tests the checksum.
            raise ValueError(f"{name} is longer than its shape")
        return array


def read(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the document and the arrays. A changed bit in either is a ValueError."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(_member(archive, "json").tobytes())
                if document["format"] != FORMAT:
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] <= VERSION:
                    count = document["arrays"]
                    return document, [_member(archive, f"array_{index}") for index in range(count)]
        except Exception as error:  # zipfile, NumPy and json raise a dozen kinds between them.
            raise damaged(path, error) from None
    raise ValueError(
        f"{path} has state format {document['version']}, newer than this release's {VERSION}; "
        "upgrade clipsgd-jax"
    )
