"""What ``clipsgd track`` does with a batch of rows, and the columns that it writes."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.adaptive import api
from clipsgd_jax.adaptive.results import Tracked
from clipsgd_jax.cli.models import Answer, Model
from clipsgd_jax.io.table import Batch
from clipsgd_jax.io.writers import number_columns, numbers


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

    def _answer(self, batch: Batch, result: Tracked) -> Answer:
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
