"""What a file's first bytes say that it is, and the bytes inside a compressed one."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from typing import Any

SIGNATURE_BYTES = 512
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

# A signature of letters alone may be a column's name, so a byte that no text has must follow.
_BINARY = rb".{0,60}?[\x00-\x08\x0e-\x1a]"
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "Parquet": rb"PAR1" + _BINARY,
    "Feather": rb"ARROW1\0\0",
    "Feather 1": rb"FEA1" + _BINARY,
    "Arrow stream": rb"\xff\xff\xff\xff",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "LZ4": rb"\x04\x22\x4d\x18",
    "7-Zip": rb"7z\xbc\xaf\x27\x1c",
    "RAR": rb"Rar!\x1a\x07",
    "tar": rb".{257}ustar(?:\0|  \0)",
    "Excel workbook": rb"\xd0\xcf\x11\xe0",
    "ORC": rb"ORC" + _BINARY,
    "Avro": rb"Obj\x01",
    "SQLite": rb"SQLite format 3\0",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x02-\x05]",
    "PDF": rb"%PDF-\d",
}
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


def kind_of(start: bytes) -> str | None:
    """The name of a binary format; None for text."""
    found = (name for name, each in _SIGNATURES.items() if re.match(each, start, re.DOTALL))
    return next(found, None)


def is_workbook(path: str, kind: str | None) -> bool:
    """Excel's newer files and OpenDocument's are zip archives that name their contents."""
    if kind == "zip":
        # A damaged archive is reported when it is unpacked.
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return not {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
    return kind == "Excel workbook"


def unreadable(name: str, kind: str) -> ValueError:
    if kind in ("Parquet", "Feather", "zip", "Excel workbook"):
        return ValueError(f"{name} holds {kind} data, which must be a file: not piped or packed")
    return ValueError(f"{name} is in the {kind} format; unpack it, or save it as CSV or Parquet")


class _Eager:
    """A decompressor asks for a full buffer, and would wait for a pipe to fill it."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        is_header_field = size < 16
        return self._file.read(size) if is_header_field else self._file.read1(size)


def _only_member(file: io.BufferedReader, name: str) -> Any:
    archive = zipfile.ZipFile(file)
    members = [each for each in archive.namelist() if not re.search(r"/$|^__MACOSX/", each)]
    if len(members) != 1:
        raise ValueError(f"{name} is a zip archive of {len(members)} files; unpack it")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # It is encrypted, or packed by a method that Python lacks.
        raise ValueError(f"{name} is a zip archive that must be unpacked first: {error}") from None


def unpacked(file: io.BufferedReader, kind: str | None, name: str) -> Any:
    """A stream with ``read1``: of a compressed file's contents, or else the file itself."""
    if kind == "zip" and file.seekable():
        return _only_member(file, name)
    return _OPENERS[kind](_Eager(file)) if kind in _OPENERS else file
