"""The files that a command line names: folders of parts, and outputs that must not be inputs."""

import contextlib
import errno
import os
import re
import stat
import sys
from pathlib import Path

from clipsgd_jax.io.formats.containers import SIGNATURE_BYTES, kind_of

_TABLE_LOGS = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
}


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def is_json_lines(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


def is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def _is_part(path: Path) -> bool:
    """Hive's parts have no extension."""
    if path.suffix:
        return is_parquet(path)
    with path.open("rb") as file:
        return kind_of(file.read(SIGNATURE_BYTES)) == "Parquet"


def _natural(path: Path) -> list[str | int]:
    """An order in which part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _table_format(folder: Path) -> str | None:
    """The name of a format in which a log, and not the folder, says which files count."""
    with contextlib.suppress(PermissionError):
        return next((name for name, log in _TABLE_LOGS.items() if any(folder.glob(log))), None)
    return None


def parts_in(folder: Path) -> list[Path]:
    """The Parquet files below a folder, in order. Writers mark others with a leading . or _."""
    parts = [
        path
        for path in folder.rglob("*")
        if not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
        and path.is_file()
        and _is_part(path)
    ]
    if not parts:
        reason = f"Is a directory without Parquet parts; name its files, as in {folder}/*.csv"
        raise IsADirectoryError(errno.EISDIR, reason, str(folder))
    for holder in {parent for part in parts for parent in part.absolute().parents}:
        if kind := _table_format(holder):
            raise ValueError(
                f"{folder} holds files of {kind} table, which keeps deleted and superseded rows "
                "too; export the table"
            )
    return sorted(parts, key=_natural)


def require_distinct(sources: list[str], outputs: dict[str, Path | None]) -> None:
    """Refuse to write over an input, or two outputs to one path, by whatever link."""

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    seen: dict[object, str] = {}
    for source in sources:
        with contextlib.suppress(OSError):
            status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
            seen[status.st_dev, status.st_ino] = "the input"
    inputs = set(seen)
    with contextlib.suppress(OSError):
        status = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in seen:
            raise ValueError("standard output goes to the input file; choose another path")
        if stat.S_ISREG(status.st_mode) and outputs.get("--out") is None:
            seen[status.st_dev, status.st_ino] = "standard output"
    for option, path in outputs.items():
        if path and not is_device(path):
            if (other := seen.setdefault(identity(path), option)) != option:
                raise ValueError(
                    f"{option} {path} is the same file as {other}; choose another path"
                )
            if not path.resolve().parent.is_dir():
                raise ValueError(f"the folder of {option} {path} does not exist")
            if is_parquet(path) and not inputs.isdisjoint(map(identity, path.resolve().parents)):
                raise ValueError(f"{option} {path} is inside the input folder; choose another path")
