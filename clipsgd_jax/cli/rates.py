"""``--labels``: how the alarms at several false-alarm rates agree with the user's labels."""

import numpy as np

from clipsgd_jax.cli.incidents import aligned
from clipsgd_jax.cli.models import Answer, Model
from clipsgd_jax.data.wording import counted
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.jobs import labelled, ordering

_MOST_PARTS = 1000  # A pipe's batches are single rows, and an array costs a dozen numbers.


class _Places:
    def __init__(self) -> None:
        self._parts = [np.zeros(0, np.int64)]

    def add(self, places: np.ndarray) -> None:
        if len(places):
            self._parts.append(places)
        if len(self._parts) > _MOST_PARTS:
            self._parts = [self.all()]

    def all(self) -> np.ndarray:
        return np.concatenate(self._parts)


class Rates:
    """Runs a copy of the job at each other rate. Make it before the job learns a row."""

    def __init__(self, model: Model, column: str) -> None:
        self._column, self._own = column, model.settings.false_alarm_rate
        self._shadows = model.shadows([rate for rate in labelled.RATES if rate != self._own])
        self._labelled = _Places()
        self._firing = {rate: _Places() for rate in (self._own, *self._shadows)}
        self._rows = np.zeros(1, np.int64)  # By key number.

    def _places(self, batch: Batch) -> np.ndarray:
        keys = batch.owners.astype(np.int64)
        if keys.max() >= len(self._rows):
            self._rows = np.pad(self._rows, (0, int(keys.max()) + 1))
        self._rows[batch.restarted] += labelled.SLACK + 1  # Out of reach of the old key's labels.
        rows = self._rows[keys] + ordering.ranks(keys)
        np.add.at(self._rows, keys, 1)
        return labelled.places(keys, rows)

    def add(self, batch: Batch, answer: Answer) -> None:
        places = self._places(batch)
        self._labelled.add(places[batch.is_labelled])
        firing = {rate: shadow.learn(batch).firing for rate, shadow in self._shadows.items()}
        for rate, each in (firing | {self._own: answer.firing}).items():
            self._firing[rate].add(places[each.reshape(len(batch), -1).any(axis=1)])

    def report(self) -> list[str]:
        marked, rates = self._labelled.all(), sorted(self._firing, reverse=True)
        tallies = [labelled.tally(rate, marked, self._firing[rate].all()) for rate in rates]
        table = [["--false-alarm-rate", "caught", "missed", "false", ""]] + [
            [
                f"{rate:g}",
                *(f"{count:,}" for count in counts),
                ("(this job)" if rate == self._own else ""),
            ]
            for rate, *counts in tallies
        ]
        total = counted(tallies[0].caught + tallies[0].missed, "incident")
        return [f"{self._column} marks {total}:", *aligned(table)]
