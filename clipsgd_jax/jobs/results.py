"""What ``track``, ``forecast``, ``regress`` and ``classify`` return."""

import dataclasses
import datetime
import functools
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clipsgd_jax.data.keys import Key
from clipsgd_jax.jobs.frames import PerRow, by_step
from clipsgd_jax.jobs.reports import Incident, Log
from clipsgd_jax.state.streams import StreamState

if TYPE_CHECKING:
    import pandas


class Row(types.SimpleNamespace):
    """One row of a batch call's result, under the same names, as Python numbers.

    What has an entry for each column is a dict if the columns have names, and otherwise a list.
    ``incidents`` lists those that this row has ended or begun.
    """


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Watched(PerRow):
    _log: Log = dataclasses.field(repr=False)

    @functools.cached_property
    def incidents(self) -> list[Incident]:
        """Those that ended during the call or are open at its end, in the order of their starts."""
        return self._log.incidents()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tracked(Watched):
    """The result of ``track``. Each array is shaped like the values, unless said otherwise.

    Attributes:
        estimate: the mean of the uncorrupted data, after the row. NaN before the first value.
        expected: what the row was expected to be, before it was seen.
        lower, upper: the band around that. It is infinite until there is an error to go by.
        score: −log10 of the row's tail probability. With ``joint``, one a row.
        alarm: true on the row at which an incident is found. With ``joint``, one a row.
        firing: true from there until it is known to have ended. Likewise.
        outlier: true where a row lies apart from the bulk, however often such rows come. Likewise.
        shift: true where a new level was accepted.
        memory: about how many rows the estimate averages over.
        causes: with ``joint``, true for the columns behind each alarm; otherwise None.
        periods: the cycles in use at the end, in any series, as durations or numbers of steps.
        rate: with ``counter``, the increase per step, which the other arrays then describe. The
            step is the series' first usual one, and stays so however the times vary later.
    """

    estimate: np.ndarray
    expected: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    score: np.ndarray
    alarm: np.ndarray
    firing: np.ndarray
    outlier: np.ndarray
    shift: np.ndarray
    memory: np.ndarray
    state: StreamState
    causes: np.ndarray | None = None
    periods: tuple[datetime.timedelta | int, ...] = ()
    rate: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Forecast:
    """The result of ``forecast``.

    Attributes:
        mean: (steps,), with further axes for the keys and the columns if there are any. Means add
            up: their sum is the forecast of the total.
        median: likewise. It has the least absolute error, and is what ``expected`` would be.
        lower, upper: the band around that.
        effects: arrays like ``mean`` that add up to it, by name: "level", each cycle in use,
            "holidays" and each covariate.
        time: (steps,) or (steps, keys): NumPy dates, aware datetimes, or numbers; None without
            times.
        keys: those along the keys' axis, sorted; None without keys.
    """

    mean: np.ndarray
    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    effects: dict[str, np.ndarray]
    time: np.ndarray | None
    keys: tuple[Key, ...] | None = None
    _columns: Sequence[Any] | None = dataclasses.field(default=None, repr=False)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each time or step, and each key. Effects have names like ``week_effect``."""
        arrays = {name: getattr(self, name) for name in ("mean", "median", "lower", "upper")}
        arrays |= {f"{name}_effect": each for name, each in self.effects.items()}
        return by_step(arrays, self.time, self.keys, self._columns)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Watched):
    """The result of ``regress`` or ``classify``, with one entry for each row.

    Attributes:
        prediction: made before the row's target was seen. For ``classify``, the probability of
            the class ``positive``, or with ``classes`` the likeliest label.
        weights: (T, d): a linear model after the row, in the data's units, with NaN for a text
            column. It is (T, d, k) with ``classes``, and has only the last row without ``history``.
        intercept: (T,), or (T, k) with ``classes``; likewise.
        lower, upper: for ``regress``, a 95% band around the prediction. They are infinite until
            there has been an error to go by.
        probabilities: with ``classes``, (T, k), in their order.
        score, alarm, firing, memory: as for ``track``.
        outlier: likewise, for ``regress``.
        positive: for ``classify``, the positive label; None until it has been met.
    """

    prediction: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    score: np.ndarray
    alarm: np.ndarray
    firing: np.ndarray
    memory: np.ndarray
    state: StreamState
    positive: Any = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    outlier: np.ndarray | None = None
    probabilities: np.ndarray | None = None
