"""What ``track`` and ``fit`` do with a batch of rows, and the columns that they write."""

import argparse
import dataclasses
import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.adaptive import api
from clipsgd_jax.adaptive.inputs import MOST_PERIOD
from clipsgd_jax.adaptive.models import labels
from clipsgd_jax.adaptive.state import StreamState
from clipsgd_jax.io.columns import Roles
from clipsgd_jax.io.names import fold, listed
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch
from clipsgd_jax.io.writers import number_columns, numbers

MAX_STATE_BYTES = 4 << 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answer:
    """A batch's output columns, and (rows, series) arrays for the plot and the incidents."""

    columns: list[pa.Array]
    values: np.ndarray
    estimate: np.ndarray
    expected: np.ndarray
    score: np.ndarray
    alarm: np.ndarray


def third_label(error: labels.ThirdLabelError, batch: Batch, roles: Roles, unit: str) -> ValueError:
    """Restate a third label with its place in the file."""
    third, first, second = (
        f"{label:g}" if isinstance(label, float) else repr(label)
        for label in (error.label, *error.known)
    )
    hint = "; pass --task regress if it is a quantity" if roles.target in roles.formats else ""
    return ValueError(
        f"{roles.target} has a third label on {unit} {batch.lines[error.row]:,}: {third}, beside "
        f"{first} and {second}{hint}"
    )


def positive_label(options: argparse.Namespace, roles: Roles) -> str | None:
    if options.positive is not None and roles.task != "classify":
        raise ValueError(f"--positive needs a target with two labels, and {roles.target} has more")
    return options.positive


class Model:
    """Holds the state, and checks it against the options before anything is written."""

    series: list[str]
    curve: str

    def __init__(
        self, options: argparse.Namespace, roles: Roles, state: StreamState | None, unit: str
    ) -> None:
        self.options, self.roles, self.state, self.unit = options, roles, state, unit
        period = getattr(options, "period", None) or 0
        self._bytes_per_key = 8 * len(roles.values) * min(period, MOST_PERIOD)
        self._require_room(1)
        if state is not None:
            self._call(state, *self._missing_rows(0))
            held = state.settings.get("names")  # Those of a data frame, in a state from Python.
            if held and list(map(fold, held)) != list(map(fold, roles.values)):
                raise ValueError(f"the state was made with other columns: {listed(held)}")
        arrays = self._call(None, *self._missing_rows(1)).state.arrays
        self._bytes_per_key = sum(array.nbytes for array in arrays.values())

    def _missing_rows(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        values = np.full((count, len(self.roles.values)), np.nan)
        return values, values[:, 0], np.arange(count) if self.roles.key else None

    def _setting(self, name: str) -> Any:
        given = getattr(self.options, name)
        return self.state.settings.get(name) if given is None and self.state else given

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
        if keys * self._bytes_per_key > MAX_STATE_BYTES:
            raise ValueError(
                f"the state of {counted(keys, 'key')} would pass the limit of "
                f"{MAX_STATE_BYTES >> 30} GiB; use fewer keys or --columns, or a shorter --period"
            )

    def step(self, batch: Batch) -> Answer:
        """Learn from a batch. A ValueError leaves the state as it was."""
        self._require_room(batch.end.keys)
        try:
            result = self._call(self.state, batch.values, batch.target, batch.key_numbers)
        except labels.ThirdLabelError as error:
            raise third_label(error, batch, self.roles, self.unit) from None
        self.state = result.state
        return self._answer(batch, result)


class Tracker(Model):
    curve = "estimate"

    @property
    def series(self) -> list[str]:  # type: ignore[override]
        return self.roles.values

    def _call(self, state: Any, values: np.ndarray, target: Any, keys: np.ndarray | None) -> Any:
        names = "patience", "false_alarm_rate", "period", "joint"
        settings = {name: self._setting(name) for name in names}
        return api.track(values, state=state, keys=keys, in_place=True, **settings)

    def names(self) -> list[str]:
        joint = self._setting("joint")
        endings = ["", "_estimate", *([] if joint else ["_score", "_alarm"]), "_shift"]
        names = [name + ending for name in self.series for ending in endings]
        return names + (["joint_score", "joint_alarm", "joint_causes"] if joint else [])

    def _answer(self, batch: Batch, result: api.Tracked) -> Answer:
        score, alarm, causes = result.score, result.alarm, result.causes
        each = [batch.values, result.estimate, *([score, alarm] * (causes is None)), result.shift]
        columns = [*itertools.chain(*zip(*map(number_columns, each), strict=True))]
        if causes is not None:
            blamed = np.full(len(batch), "", object)
            for row in np.flatnonzero(alarm):
                blamed[row] = "|".join(self.series[index] for index in np.flatnonzero(causes[row]))
            columns += [numbers(score), numbers(alarm), pa.array(blamed, pa.string())]
            # An alarm with no single cause is marked on every series.
            alarm = alarm[:, None] & (causes | ~causes.any(axis=1, keepdims=True))
            score = np.broadcast_to(score[:, None], alarm.shape)
        return Answer(
            columns=columns,
            values=batch.values,
            estimate=result.estimate,
            expected=result.expected,
            score=score,
            alarm=alarm,
        )


class Fitter(Model):
    curve = "prediction"
    _scored, _error = 0, 0.0

    @property
    def series(self) -> list[str]:  # type: ignore[override]
        return [str(self.roles.target)]

    def _call(self, state: Any, values: np.ndarray, target: Any, keys: np.ndarray | None) -> Any:
        positive = positive_label(self.options, self.roles)
        settings = {name: self._setting(name) for name in ("patience", "false_alarm_rate")}
        settings |= {"state": state, "keys": keys, "history": False, "in_place": True}
        if self.roles.task == "classify":
            return api.classify(values, target, positive=positive, **settings)
        return api.regress(values, target, **settings)

    def names(self) -> list[str]:
        return [self.series[0] + ending for ending in ("", "_prediction", "_score", "_alarm")]

    def _answer(self, batch: Batch, result: api.Fitted) -> Answer:
        assert batch.target is not None
        target, prediction = batch.target, result.prediction
        is_numeric = target.dtype.kind == "f"
        columns = [numbers(target) if is_numeric else pa.array(target, pa.string())]
        columns += [numbers(array) for array in (prediction, result.score, result.alarm)]
        if self.roles.task == "classify":
            classes = (result.state.settings[side] for side in ("positive", "negative"))
            target = labels.encode(target, *classes)[0]
            errors = np.abs(target - (prediction > 0.5))
        else:
            errors = np.abs(target - prediction)
        self._scored += int(np.count_nonzero(~np.isnan(errors)))
        self._error += float(np.nansum(errors))
        return Answer(
            columns=columns,
            values=target[:, None],
            estimate=prediction[:, None],
            expected=prediction[:, None],
            score=result.score[:, None],
            alarm=result.alarm[:, None],
        )

    def summary(self) -> list[str]:
        if not self._scored or self.state is None:
            return []
        error = self._error / self._scored
        if self.roles.task == "classify":
            positive, negative = (self.state.settings[side] for side in ("positive", "negative"))
            label = f"not {negative}" if positive is None else positive
            label = labels.spelling(label) if isinstance(label, float) else label
            lines = [f"positive class: {label}; accuracy before learning: {1 - error:.1%}"]
        else:
            lines = [f"mean absolute error before learning: {error:.4g}"]
        if not self.roles.key:
            pairs = zip([*self.roles.values, "intercept"], self.state.params, strict=True)
            lines.append(f"weights: {listed([f'{name} {weight:.4g}' for name, weight in pairs])}")
        return lines
