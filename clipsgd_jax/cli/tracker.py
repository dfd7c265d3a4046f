"""What ``clipsgd track`` does with a batch of rows, and the columns that it writes."""

import itertools
from typing import Any

import numpy as np

from clipsgd_jax.cli.counters import Counters
from clipsgd_jax.cli.models import BAND_ENDINGS, Answer, Model, finite
from clipsgd_jax.cli.time_notes import time_note
from clipsgd_jax.data.wording import listed
from clipsgd_jax.io.cells.arrays import text_array
from clipsgd_jax.io.cells.time_column import TimeColumn
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.io.writers import number_columns, numbers
from clipsgd_jax.jobs.results import Tracked

_SETTINGS = "patience", "false_alarm_rate", "direction", "period", "joint", "coverage", "counter"


class TrackModel(Model):
    curve = "estimate"
    uses_times = True

    def _prepare(self, clock: TimeColumn | None, *, is_new: bool) -> tuple[str, dict[str, Any]]:
        has_durations = any(isinstance(each, str) for each in self.options.period or ())
        if is_new and has_durations and clock and not clock.is_used:
            raise ValueError(f"a --period that is a duration needs dates, and {clock.notes()[0]}")
        self._counters = Counters(len(self.roles.values))
        asked = {name: getattr(self.options, name) for name in _SETTINGS}
        if len(self.options.period or ()) == 1:  # Only by itself does 0 stand for none.
            [asked["period"]] = self.options.period
        return "track", asked

    @property
    def series(self) -> list[str]:
        suffix = " (increase)" if self.settings.counter else ""
        return [name + suffix for name in self.roles.values]

    def names(self) -> list[str]:
        joint, firing = self.settings.joint, (["_firing"] if self.options.bands else [])
        endings = ["", "_estimate", *([] if joint else ["_score", "_alarm"]), "_shift"]
        endings += ["_rate"] if self.settings.counter else []
        endings += BAND_ENDINGS if self.options.bands else []
        endings += [] if joint else firing
        names = [name + ending for name in self.roles.values for ending in endings]
        shared = ["_score", "_alarm", "_causes", *firing] if joint else []
        return names + ["joint" + ending for ending in shared]

    def _answer(self, batch: Batch, result: Tracked) -> Answer:
        score, alarm, causes = result.score, result.alarm, result.causes
        each = [
            batch.values,
            result.estimate,
            *([score, alarm] if causes is None else []),
            result.shift,
        ]
        if result.rate is None:
            self._counters.add(batch.values, batch.owners)
        else:
            each.append(result.rate)
        if self.options.bands:
            each += [result.expected, finite(result.lower), finite(result.upper)]
            each += [result.firing] if causes is None else []
        columns = [*itertools.chain(*zip(*map(number_columns, each), strict=True))]
        if causes is not None:
            blamed, names = np.full(len(batch), "", object), self.roles.values
            for row in np.flatnonzero(alarm):
                blamed[row] = "|".join(names[index] for index in np.flatnonzero(causes[row]))
            columns += [numbers(score), numbers(alarm), text_array(blamed)]
            columns += [numbers(result.firing)] if self.options.bands else []
            # An alarm with no single cause is marked on every series.
            alarm = alarm[:, None] & (causes | ~causes.any(axis=1, keepdims=True))
            score = np.broadcast_to(score[:, None], alarm.shape)
        return Answer(
            columns=columns,
            values=batch.values if result.rate is None else result.rate,
            estimate=result.estimate,
            band=(result.lower, result.upper),
            score=score,
            alarm=alarm,
            firing=result.firing,
        )

    def summary(self) -> list[str]:
        notes = [self.state and time_note(self.state)]
        if names := [self.roles.values[index] for index in self._counters.found()]:
            only = f" --columns {','.join(names[:12])}" if names != self.roles.values else ""
            notes.append(
                f"{listed(names)} {'look' if names[1:] else 'looks'} like a running total; to "
                f"follow the increase, pass --counter{only}"
            )
        return [note for note in notes if note]
