"""What a job is about to add to its output, so that after a kill it cuts off no other's rows."""

from pathlib import Path
from typing import NamedTuple

from clipsgd_jax.io.checkpoint import replacing


class JournalEntry(NamedTuple):
    """Places are bytes of a CSV file, or numbers of Parquet parts.

    Attributes:
        since: from here up to ``start``, the output holds only this job's rows.
        start: where the latest write begins. A kill may have cut it short.
        data: what that write holds, or its digest.
    """

    since: int
    start: int
    data: bytes


class Journal:
    """A file beside the state, which is there only while the output may be ahead of the state."""

    def __init__(self, state: Path, ending: str = "journal") -> None:
        state = state.resolve()
        self._path = state.with_name(f".{state.name}.{ending}")
        self._since = self._end = -1

    def exists(self) -> bool:
        return self._path.exists()

    def read(self) -> JournalEntry | None:
        """None after a release that kept no journal."""
        if not self.exists():
            return None
        places, _, data = self._path.read_bytes().partition(b"\n")
        since, start = map(int, places.split())
        return JournalEntry(since, start, data)

    def note(self, start: int, end: int, data: bytes = b"") -> None:
        """Call before each write."""
        if start != self._end:
            self._since = start
        self._end = end
        with replacing(self._path, locked=True) as file:
            file.writelines([b"%d %d\n" % (self._since, start), data])

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


def shared_output(path: Path) -> ValueError:
    return ValueError(
        f"something else has written to {path} since this job was killed, and resuming would "
        "delete those rows; move it away, or give this job an output of its own"
    )
