"""A file or a pipe as UTF-8 bytes, with a position that can be recognised again."""

import codecs
import hashlib
import io
import queue
import sys
import threading
from pathlib import Path
from typing import Any, cast

from clipsgd_jax.io.checkpoint import naming
from clipsgd_jax.io.formats import containers

_TAIL_BYTES = 4096
_PIECE_BYTES = 1 << 16
IDLE_SECONDS = 0.1


def digest(data: bytes) -> str:
    return finished(hashlib.sha256(data))


def finished(running: "hashlib._Hash") -> str:
    """The ``digest`` of what a hash has been given so far."""
    return running.hexdigest()[:32]


class ByteSource:
    """``buffer`` holds the bytes that were read and not yet consumed, starting at ``offset``.

    A pipe is read by a thread, so that waiting for it can time out. ``kind`` names a binary format.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = "standard input" if path == "-" else path
        try:
            b"    ".decode(encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError(f"--encoding {encoding} is not a known text encoding") from None
        is_utf8 = codecs.lookup(encoding or "utf-8").name == "utf-8"
        self.encoding = None if is_utf8 else encoding
        descriptor = sys.stdin.fileno() if path == "-" else path
        self._file = cast(io.BufferedReader, open(descriptor, "rb", closefd=path != "-"))  # noqa: SIM115
        self.live = path == "-" or not Path(path).is_file()
        self.size = 0 if self.live else Path(path).stat().st_size
        self.kind = None if self.live else self._kind()
        self._pieces: queue.Queue[bytes | Exception] = queue.Queue(64)
        self.head_size = 0
        self._start()
        if self.live:
            threading.Thread(target=self._pump, daemon=True).start()

    def _kind(self) -> str | None:
        return containers.kind_of(self._file.peek(containers.SIGNATURE_BYTES))

    def _start(self) -> None:
        self.buffer, self.offset, self.ended = b"", 0, False
        self._head, self.tail = b"", b""
        self._all: hashlib._Hash | None = hashlib.sha256()
        self._stream: Any = None
        self._decoder = self.encoding and codecs.getincrementaldecoder(self.encoding)()

    def _read(self, size: int) -> bytes:
        """Read what is there, waiting only for the first byte. Nothing means the end."""
        try:
            if self._stream is None:
                self.kind = self._kind()
                self._stream = containers.unpacked(self._file, self.kind, self.name)
            while True:
                with naming(self.name):
                    piece = self._stream.read1(size)
                text = self._decoder.decode(piece, not piece).encode() if self._decoder else piece
                if text or not piece:
                    return text
        except containers.DAMAGE as error:
            if self.kind is None:
                raise
            raise ValueError(
                f"{self.name} is a damaged or unfinished {self.kind} file: {error}"
            ) from None
        except UnicodeError as error:
            raise ValueError(
                f"{self.name} is not {self.encoding} text ({error}); check --encoding"
            ) from None

    def _pump(self) -> None:
        with self._file:
            try:
                while piece := self._read(_PIECE_BYTES):
                    self._pieces.put(piece)
                self._pieces.put(b"")
            except (ValueError, OSError) as error:
                self._pieces.put(error)

    def fill(self, size: int, wait: float = IDLE_SECONDS) -> bool:
        """Grow the buffer to ``size`` bytes, or by what a pipe has; say whether anything came."""
        pieces, length = [self.buffer], len(self.buffer)
        while length < size and not self.ended:
            if self.live:
                try:
                    piece = self._pieces.get(timeout=wait if len(pieces) == 1 else 0)
                except queue.Empty:
                    break
                if isinstance(piece, Exception):
                    raise piece
            else:
                piece = self._read(size - length)
            pieces.append(piece)
            length += len(piece)
            self.ended = not piece
        self.buffer = b"".join(pieces)
        return len(pieces) > 1

    def consume(self, count: int) -> None:
        self._head += self.buffer[: min(count, self.head_size - len(self._head))]
        self.tail = (self.tail + self.buffer[max(count - _TAIL_BYTES, 0) : count])[-_TAIL_BYTES:]
        if self._all:
            self._all.update(memoryview(self.buffer)[:count])
        self.buffer = self.buffer[count:]
        self.offset += count

    def drop_digest(self) -> None:
        """From now on, know the file by its two ends alone."""
        self._all = None

    def mark(self) -> dict[str, Any]:
        """The position, with digests of the first ``head_size`` bytes, the latest ones, and all."""
        digests = {"head": digest(self._head), "tail": digest(self.tail)}
        digests |= {"all": finished(self._all)} if self._all else {}
        return {"offset": self.offset, "head_size": self.head_size} | digests

    def starts_like(self, mark: dict[str, Any]) -> bool:
        """Whether a file that is still at its start begins as the marked one did."""
        self.fill(mark["head_size"])
        return digest(self.buffer[: min(mark["offset"], mark["head_size"])]) == mark["head"]

    def advance_to(self, offset: float, head_size: int, *, may_skip: bool) -> None:
        """Go to an offset, or to the end. With ``may_skip`` the bytes between may go unread."""
        self.head_size = head_size
        can_seek = may_skip and self._stream is self._file and not self._decoder
        if can_seek and (target := min(offset, self.size)) > self.offset + head_size + _TAIL_BYTES:
            self.fill(head_size)
            self.consume(min(head_size, len(self.buffer)))
            self.drop_digest()
            self.offset = self._file.seek(int(target) - _TAIL_BYTES)
            self.buffer, self.ended = b"", False
        while self.offset < offset and (self.buffer or not self.ended):
            self.fill(1 << 20)
            self.consume(int(min(offset - self.offset, len(self.buffer))))

    def rewind(self) -> None:
        self._file.seek(0)
        self._start()

    def fraction_read(self) -> float:
        return self._file.tell() / self.size if self.size else 0.0

    def close(self) -> None:
        if not self.live:
            self._file.close()
