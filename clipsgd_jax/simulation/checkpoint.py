"""A folder that holds a sweep's finished batches, one file each."""

import dataclasses
import hashlib
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from clipsgd_jax.io.checkpoint import replacing
from clipsgd_jax.simulation.jobs import Runs, SweepJob
from clipsgd_jax.simulation.simulate import compiled_run

_VERSION = 2
# How many of another program's runs must come out the same: format 1 does not show its settings.
SAMPLE, ALL = 1, 2


class Identity(NamedTuple):
    """Two digests that tell one sweep from another.

    Attributes:
        fingerprint: of the numbers and of the program's text, which covers functions and their
            closures, but also changes with this library and with JAX. Format 1 has only this.
        settings: of the numbers and the sizes alone.
    """

    fingerprint: str
    settings: str


def identify(job: SweepJob, steps: int, points: int) -> Identity:
    program = compiled_run.lower(**job.first_run(), steps=steps, points=points).as_text()
    layout = f"{[sorted(axis) for axis in job.axes]}{job.shape}"
    whole = hashlib.sha256(f"{program}{layout}".encode())
    settings = hashlib.sha256(f"{steps} {points} {layout}".encode())
    for leaf in map(np.asarray, jax.tree.leaves(job)):
        content = leaf.tobytes()
        whole.update(content)
        settings.update(f"{leaf.shape}".encode() + content)
    return Identity(whole.hexdigest(), settings.hexdigest())


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Runs are stored by their place in the grid, so any number of devices can resume them."""

    folder: Path
    identity: Identity

    def save(self, cells: np.ndarray, runs: Runs) -> None:
        """Write the runs at these flat positions of the grid, none of which was saved before."""
        with replacing(self.folder / f"batch-{cells[0]:010d}.npz", locked=True) as file:
            identity: dict[str, Any] = {"version": _VERSION, **self.identity._asdict()}
            np.savez(file, cells=cells, **identity, **runs._asdict())

    def refusal(self) -> ValueError:
        return ValueError(
            f"{self.folder} holds another sweep: its settings differ, or its code or the version "
            "of JAX gives other results. Choose another folder, or empty this one."
        )

    def restore(self, runs: Runs, done: np.ndarray) -> tuple[Runs, np.ndarray, np.ndarray]:
        """Copy the saved runs into the arrays for the whole grid, and mark them done.

        The last array holds SAMPLE or ALL for the runs that another program computed.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        foreign = np.zeros(len(done), np.int32)
        for path in sorted(self.folder.glob("batch-*.npz")):
            try:
                with path.open("rb") as file:
                    saved = dict(np.load(file))
                version, fingerprint = int(saved["version"]), str(saved["fingerprint"])
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
                raise ValueError(f"{path} is damaged; delete it to run its batch again") from error
            if version > _VERSION:
                raise ValueError(f"{path} was written by a newer release; upgrade clipsgd-jax")
            if fingerprint != self.identity.fingerprint:
                curve, last = saved["curve"], saved["cells"].max()
                fits = curve.dtype == runs.curve.dtype and curve.shape[1:] == runs.curve.shape[1:]
                same = version == 1 or str(saved.get("settings")) == self.identity.settings
                if not (fits and same and last < len(done)):
                    raise self.refusal()
                foreign[saved["cells"]] = ALL if version == 1 else SAMPLE
            done[saved["cells"]] = True
            for name, whole in runs._asdict().items():
                whole[saved["cells"]] = saved[name]
        return runs, done, foreign
