"""What the models of ``track`` and ``fit`` share: a job, and its errors in the file's terms."""

import argparse
import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa

from clipsgd_jax.data import labels, tables
from clipsgd_jax.data.times import Times
from clipsgd_jax.data.wording import listed
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.io.cells.columns import Roles
from clipsgd_jax.io.cells.names import fold
from clipsgd_jax.io.cells.time_column import TimeColumn
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.jobs import limits
from clipsgd_jax.jobs.job import Job
from clipsgd_jax.jobs.reports import Log
from clipsgd_jax.jobs.rows import Rows
from clipsgd_jax.plots.trace import Curves
from clipsgd_jax.state.streams import StreamState

_WARM_KEYS = 32  # Enough to fill the narrow tile of the first keys, and to start a wide one.
BAND_ENDINGS = ["_expected", "_lower", "_upper"]
FLAG_ENDINGS = ["_firing", "_outlier"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer(Curves):
    """A batch's output columns, beside what the plot and ``--labels`` need of it.

    With classes, the values and the estimate are places among them.
    """

    columns: list[pa.Array]
    firing: np.ndarray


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
    """Gives a job the file's rows, and checks it against the options before anything is written.

    Attributes:
        log: the incidents of the latest rows.
    """

    curve: str
    uses_times = False
    log: Log | None = None

    def __init__(
        self,
        options: argparse.Namespace,
        roles: Roles,
        state: StreamState | None,
        unit: str,
        clock: TimeColumn | None = None,
    ) -> None:
        self.options, self.roles, self.unit = options, roles, unit
        self._job = Job(*self._prepare(clock, is_new=state is None), state, in_place=True)
        self._times = clock.unknown(0) if clock and self.uses_times else None
        learned = state and state.settings.covariate_names  # The state may be from Python.
        if learned and list(map(fold, learned)) != list(map(fold, roles.covariates)):
            raise ValueError(f"the state was made with --covariates {','.join(learned)}")
        self._check()
        if state is not None:
            held = state.settings.names  # Those of a data frame, in a state from Python.
            if held and list(map(fold, held)) != list(map(fold, roles.values)):
                raise ValueError(f"the state was made with other columns: {listed(list(held))}")
            self.log = self._job.run(self._missing_rows(0), in_order=True)._log

    @property
    def state(self) -> StreamState | None:
        return self._job.state

    @property
    def settings(self) -> Settings:
        """Before the first rows, those that the file's columns will give the job."""
        return self._job.settings if self.state else self._job.settings_for(self._missing_rows(1))

    def _prepare(self, clock: TimeColumn | None, *, is_new: bool) -> tuple[str, dict[str, Any]]:
        """Check the command's own options; return the kind of job, and those that it takes."""
        raise NotImplementedError

    def _answer(self, batch: Batch, result: Any) -> Answer:
        raise NotImplementedError

    @property
    def series(self) -> list[str]:
        """The names of what has incidents."""
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def summary(self) -> list[str]:
        return []

    def _covariates(self, values: np.ndarray | None) -> tables.NumberTable | None:
        names, formats = self.roles.covariates, self.roles.formats
        text = tuple(at for at, name in enumerate(names) if name not in formats)
        return (
            tables.NumberTable(values, tuple(names), text) if names and values is not None else None
        )

    def _rows(
        self, values: np.ndarray, target: Any, times: Times | None, keys: Any, covariates: Any
    ) -> Rows:
        table = tables.NumberTable(
            values, text=tuple(map(self.roles.values.index, self.roles.texts))
        )
        return (
            Rows(table, times=times, keys=keys, covariates=self._covariates(covariates))
            if self.uses_times
            else Rows(table, target, keys=keys)
        )

    def _missing_rows(self, count: int) -> Rows:
        nothing = np.full(count, np.nan)
        values = np.full((count, len(self.roles.values)), np.nan)
        times = self._times and self._times._replace(instants=nothing, offsets=np.zeros(count))
        keys = np.arange(count) if self.roles.key else None
        return self._rows(
            values, nothing, times, keys, np.full((count, len(self.roles.covariates)), np.nan)
        )

    def _rows_of(self, batch: Batch) -> Rows:
        return self._rows(
            batch.values, batch.target, batch.times, batch.key_numbers, batch.covariates
        )

    @contextlib.contextmanager
    def _naming_options(self) -> Iterator[None]:
        try:
            yield
        except limits.TooLargeError as error:
            shadows = ", or leave out --labels" if self._job.copies > 1 else ""
            raise ValueError(error.describe("--columns") + shadows) from None

    def _check(self) -> None:
        with self._naming_options():
            self._job.check(self._missing_rows(1))

    def shadows(self, rates: list[float]) -> dict[float, Self]:
        """Copies of the job as it is now, each with another false-alarm rate."""
        self._job.copies = 1 + len(rates)
        self._check()
        found = {rate: copy.copy(self) for rate in rates}
        for rate, shadow in found.items():
            shadow._job = self._job.at_rate(rate)
        return found

    def warm_up(self) -> None:
        """Compile for many keys as well as for few, so that no later row of a pipe waits."""
        if _WARM_KEYS * limits.state_bytes(self.settings, 1) < limits.MOST_STATE_BYTES / 64:
            self._job.afresh().run(self._missing_rows(_WARM_KEYS), in_order=True)

    def learn(self, batch: Batch) -> Any:
        """Learn from one of a batch's ``pieces``. After a ValueError, nothing was learned."""
        rows = self._rows_of(batch)
        try:
            with self._naming_options():
                result = self._job.run(rows, in_order=True, restarted=batch.restarted)
        except labels.UnknownLabelError as error:
            raise unknown_label(error, batch, self.roles, self.unit) from None
        self.log = result._log
        return result

    def step(self, batch: Batch) -> Answer:
        return self._answer(batch, self.learn(batch))
