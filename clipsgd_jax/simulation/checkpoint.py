"""A folder that holds a sweep's finished batches, one file each."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.io.checkpoint import replacing

_VERSION = 1


class Runs(NamedTuple):
    """The outputs of many runs, one on each row."""

    curve: np.ndarray
    path_length: np.ndarray
    corruptions: np.ndarray


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Runs are stored by their place in the grid, so any number of devices can resume them."""

    folder: Path
    fingerprint: str

    def save(self, cells: np.ndarray, runs: Runs) -> None:
        """Write the runs at these flat positions of the grid, none of which was saved before."""
        with replacing(self.folder / f"batch-{cells[0]:010d}.npz", locked=True) as file:
            identity: dict[str, Any] = {"version": _VERSION, "fingerprint": self.fingerprint}
            np.savez(file, cells=cells, **identity, **runs._asdict())

    def restore(self, runs: Runs, done: np.ndarray) -> tuple[Runs, np.ndarray]:
        """Copy the saved runs into the arrays for the whole grid, and mark them done."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(self.folder.glob("batch-*.npz")):
            try:
                with path.open("rb") as file:
                    saved = dict(np.load(file))
                identity = int(saved["version"]), str(saved["fingerprint"])
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
                raise ValueError(f"{path} is damaged; delete it to run its batch again") from error
            if identity != (_VERSION, self.fingerprint):
                raise ValueError(
                    f"{self.folder} holds another sweep: its settings, its code or the version of "
                    "JAX differ. Choose another folder, or empty this one."
                )
            done[saved["cells"]] = True
            for name, whole in runs._asdict().items():
                whole[saved["cells"]] = saved[name]
        return runs, done
