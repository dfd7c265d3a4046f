"""Rivals' scores kept on disk, since they are slow and do not change with the library."""

import dataclasses
import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

Scores = dict[str, float]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Cache:
    """A folder with one small JSON file for each result. Without a folder, nothing is kept."""

    folder: Path | None = None

    def get(self, name: str, inputs: object, compute: Callable[[], Scores]) -> Scores:
        """The scores stored for ``name`` and ``inputs``, or else those of ``compute()``.

        ``inputs`` is all that the scores depend on, apart from code, in a form that JSON can hold.
        """
        if self.folder is None:
            return compute()
        path = self.folder / f"{name}-{digest(json.dumps(inputs).encode())}.json"
        if path.is_file():
            return json.loads(path.read_text("utf-8"))
        scores = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming is atomic, so neither an interruption nor a second run meets half a file.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(scores, file)
        Path(file.name).replace(path)
        return scores
