"""What the models of ``track`` and ``fit`` share: a state, and the checks around each batch."""

import argparse
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.adaptive.models import labels
from clipsgd_jax.adaptive.settings import MOST_PERIOD
from clipsgd_jax.adaptive.state import StreamState
from clipsgd_jax.io.columns import Roles
from clipsgd_jax.io.names import fold, listed
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch

MAX_STATE_BYTES = 4 << 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    """A batch's output columns, and (rows, series) arrays for the plot and the incidents.

    With ``classes``, the values and what was expected are places among them.
    """

    columns: list[pa.Array]
    values: np.ndarray
    estimate: np.ndarray
    expected: np.ndarray
    score: np.ndarray
    alarm: np.ndarray
    classes: tuple[str, ...] = ()


def unknown_label(
    error: labels.UnknownLabelError, batch: Batch, roles: Roles, unit: str
) -> ValueError:
    """Restate a label that does not belong, with its place in the file."""
    found, first, second, *_ = (
        f"{label:g}" if isinstance(label, float) else repr(label)
        for label in (error.label, *error.known)
    )
    place = f"{unit} {batch.lines[error.row]:,}"
    if error.listed:
        return ValueError(f"{roles.target} has the label {found} on {place}, which --classes lacks")
    hint = ", or pass --task regress if it is a quantity" if roles.target in roles.formats else ""
    return ValueError(
        f"{roles.target} has a third label on {place}: {found}, beside {first} and {second}; "
        f"list them all with fit's --classes{hint}"
    )


def positive_label(options: argparse.Namespace, roles: Roles) -> str | None:
    if options.positive is not None and roles.task != "classify":
        raise ValueError(f"--positive needs a target with two labels, and {roles.target} has more")
    return options.positive


class Model:
    """Holds the state, and checks it against the options before anything is written."""

    series: list[str]
    curve: str
    room = 1  # In multiples of MAX_STATE_BYTES.

    def __init__(
        self, options: argparse.Namespace, roles: Roles, state: StreamState | None, unit: str
    ) -> None:
        self.options, self.roles, self.state, self.unit = options, roles, state, unit
        period = getattr(options, "period", None) or 0
        self._bytes_per_key = 8 * len(roles.values) * min(period, MOST_PERIOD)
        self._require_room(1)
        if state is not None:
            self._call(state, *self._missing_rows(0))
            held = state.settings.names  # Those of a data frame, in a state from Python.
            if held and list(map(fold, held)) != list(map(fold, roles.values)):
                raise ValueError(f"the state was made with other columns: {listed(list(held))}")
        arrays = self._call(None, *self._missing_rows(1)).state.arrays
        self._bytes_per_key = sum(array.nbytes for array in arrays.values())

    def _missing_rows(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        values = np.full((count, len(self.roles.values)), np.nan)
        return values, values[:, 0], np.arange(count) if self.roles.key else None

    def _setting(self, name: str) -> Any:
        given = getattr(self.options, name)
        return getattr(self.state.settings, name) if given is None and self.state else given

    def _call(self, state: Any, values: np.ndarray, target: Any, keys: np.ndarray | None) -> Any:
        raise NotImplementedError

    def _answer(self, batch: Batch, result: Any) -> Answer:
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def summary(self) -> list[str]:
        return []

    def warm_up(self) -> None:
        """Compile for many keys as well as for few, so that no later row of a pipe waits."""
        if 32 * self._bytes_per_key < MAX_STATE_BYTES / 16:
            self._call(None, *self._missing_rows(32))

    def _require_room(self, keys: int) -> None:
        if keys * self._bytes_per_key > (limit := self.room * MAX_STATE_BYTES):
            raise ValueError(
                f"the state of {counted(keys, 'key')} would pass the limit of "
                f"{limit >> 30} GiB; use fewer keys or --columns, or a shorter --period"
            )

    def step(self, batch: Batch) -> Answer:
        """Learn from a batch. A ValueError leaves the state as it was."""
        self._require_room(batch.end.keys)
        try:
            result = self._call(self.state, batch.values, batch.target, batch.key_numbers)
        except labels.UnknownLabelError as error:
            raise unknown_label(error, batch, self.roles, self.unit) from None
        self.state = result.state
        return self._answer(batch, result)
