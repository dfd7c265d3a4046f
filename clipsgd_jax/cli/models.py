"""What the models of ``track`` and ``fit`` share: a state, and the checks around each batch."""

import argparse
import copy
import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from clipsgd_jax.data import labels
from clipsgd_jax.io.cells.columns import Roles
from clipsgd_jax.io.cells.names import fold, listed
from clipsgd_jax.io.cells.problems import counted
from clipsgd_jax.io.cells.time_column import RowTimes, TimeColumn
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.jobs.keys import cleared
from clipsgd_jax.jobs.limits import state_bytes
from clipsgd_jax.jobs.reports import Log
from clipsgd_jax.state.streams import StreamState

MAX_STATE_BYTES = 16 << 30
BAND_ENDINGS = ["_expected", "_lower", "_upper"]


class Inputs(NamedTuple):
    """What a model is given of some rows."""

    values: np.ndarray
    target: np.ndarray | None
    keys: np.ndarray | None
    times: RowTimes | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    """A batch's output columns, and (rows, series) arrays for the plot.

    With ``classes``, the values and the estimate are places among them.
    """

    columns: list[pa.Array]
    values: np.ndarray
    estimate: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None
    score: np.ndarray
    alarm: np.ndarray
    firing: np.ndarray
    classes: tuple[str, ...] = ()


def finite(edges: np.ndarray) -> np.ndarray:
    """A band's edges, with NaN where there is none yet."""
    return np.where(np.isinf(edges), np.nan, edges)


def unknown_label(
    error: labels.UnknownLabelError, batch: Batch, roles: Roles, unit: str
) -> ValueError:
    """Restate a label that does not belong, with its place in the file."""
    found, first, second, *_ = (
        f"{label:g}" if isinstance(label, float) else repr(label)
        for label in (error.label, *error.known)
    )
    place = batch.place(error.row, unit)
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
    """Holds the state, and checks it against the options before anything is written.

    Attributes:
        log: the incidents of the latest call.
    """

    series: list[str]
    curve: str
    coverage = 0.95
    uses_times = False
    log: Log | None = None
    _copies = 1

    def __init__(
        self,
        options: argparse.Namespace,
        roles: Roles,
        state: StreamState | None,
        unit: str,
        clock: TimeColumn | None = None,
    ) -> None:
        self.options, self.roles, self.state, self.unit = options, roles, state, unit
        self._times = clock.unknown(0) if clock and self.uses_times else None
        if state and (kind := state.settings.time) and not self._times:
            self._times = RowTimes(np.empty(0), np.empty(0), kind == "dates", state.settings.zone)
        self._measure()
        if state is not None:
            self._make_room(state.settings.keys)  # Given times, a state grows.
            result = self._call(self.state, self._missing_rows(0))
            self.state, self.log = result.state, result._log
            held = state.settings.names  # Those of a data frame, in a state from Python.
            if held and list(map(fold, held)) != list(map(fold, roles.values)):
                raise ValueError(f"the state was made with other columns: {listed(list(held))}")

    def _missing_rows(self, count: int) -> Inputs:
        values = np.full((count, len(self.roles.values)), np.nan)
        times = self._times and self._times._replace(instants=values[:, 0], offsets=np.zeros(count))
        return Inputs(values, values[:, 0], np.arange(count) if self.roles.key else None, times)

    def _measure(self) -> None:
        """Make the state of one key, to know its size."""
        self._sample: StreamState = self._call(None, self._missing_rows(1)).state

    @property
    def false_alarm_rate(self) -> float:
        return self._sample.settings.false_alarm_rate

    @property
    def is_joint(self) -> bool:
        return self._sample.settings.joint

    def shadows(self, rates: list[float]) -> dict[float, Self]:
        """Copies of the job as it is now, each with another false-alarm rate."""
        self._copies = 1 + len(rates)
        self._make_room(self.state.settings.keys if self.state else 1)
        found = {rate: copy.copy(self) for rate in rates}
        for rate, shadow in found.items():
            shadow.options = argparse.Namespace(**vars(self.options) | {"false_alarm_rate": rate})
            if self.state:
                settings = dataclasses.replace(self.state.settings, false_alarm_rate=rate)
                arrays = {name: array.copy() for name, array in self.state.arrays.items()}
                shadow.state = StreamState(settings, arrays, copy.copy(self.state.key_numbers))
        return found

    def _setting(self, name: str) -> Any:
        given = getattr(self.options, name)
        return getattr(self.state.settings, name) if given is None and self.state else given

    def _call(self, state: StreamState | None, rows: Inputs) -> Any:
        raise NotImplementedError

    def _answer(self, batch: Batch, result: Any) -> Answer:
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def summary(self) -> list[str]:
        return []

    def warm_up(self) -> None:
        """Compile for many keys as well as for few, so that no later row of a pipe waits."""
        if 32 * state_bytes(self._sample.settings, 1) < MAX_STATE_BYTES / 64:
            self._call(None, self._missing_rows(32))

    def _make_room(self, keys: int) -> None:
        if self._copies * state_bytes(self._sample.settings, keys, self.state) > MAX_STATE_BYTES:
            raise ValueError(
                f"the state of {counted(keys, 'key')} would pass the limit of "
                f"{MAX_STATE_BYTES >> 30} GiB; use fewer keys or --columns"
                + ", or leave out --labels"
                * (self._copies > 1)
            )

    def learn(self, batch: Batch) -> Any:
        """Learn from one of a batch's ``pieces``. After a ValueError, nothing was learned."""
        if self.uses_times and batch.times and not self._times:  # A pipe's first were unreadable.
            self._times = batch.times
            self._measure()
        self._make_room(batch.end.keys)
        if self.state and len(batch.restarted):
            cleared(self.state, batch.restarted)
        rows = Inputs(batch.values, batch.target, batch.key_numbers, batch.times)
        try:
            result = self._call(self.state, rows)
        except labels.UnknownLabelError as error:
            raise unknown_label(error, batch, self.roles, self.unit) from None
        self.state, self.log = result.state, result._log
        return result

    def step(self, batch: Batch) -> Answer:
        return self._answer(batch, self.learn(batch))
