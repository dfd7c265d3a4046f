"""What a job has learned of its keys' times, so that input that overlaps is learned once."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from clipsgd_jax.io.cells.keys import RowKeys
from clipsgd_jax.io.resuming.timeline import Dated, Judged, Timeline
from clipsgd_jax.io.resuming.verdicts import Verdict

_SPARE_KEYS = 1000  # So many expired keys are remembered beyond the number that are in use.


class Stamped(NamedTuple):
    """A block's rows, as the rule for dated rows needs them.

    Attributes:
        readings: the times by the order of day and month; in several while that is open.
        file: how many files with rows came before this one in the run.
        mark: that of an earlier run, if the file was resumed from one.
        The others are as in ``Dated``.
    """

    keys: RowKeys
    readings: dict[str, np.ndarray]
    hashes: np.ndarray
    calendar: bool
    local: bool
    may_share_times: bool
    file: int
    mark: dict[str, Any] | None

    def take(self, rows: np.ndarray) -> "Stamped":
        return self._replace(
            keys=self.keys._replace(places=self.keys.places[rows]),
            readings={order: times[rows] for order, times in self.readings.items()},
            hashes=self.hashes[rows],
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned:
    """A value, so that the one from before a batch can be saved if that batch is refused.

    Attributes:
        numbers: of keys, by name. They are not the model's, which skipped rows never reach. The
            dictionary is shared with later values, which only add to it.
        keys: how many of those are this value's.
        timelines: one for each order of day and month that is open.
        inputs: counts them over all runs. A mark holds it, to tell whether any came in between.
        file: the one of this run that is being read.
    """

    numbers: dict[str, int] = dataclasses.field(default_factory=dict)
    keys: int = 0
    timelines: dict[str, Timeline] = dataclasses.field(default_factory=dict)
    calendar: bool = True
    inputs: int = 0
    file: int | None = None

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        return cls(
            numbers={name: number for number, name in enumerate(stored["keys"])},
            keys=len(stored["keys"]),
            timelines={name: Timeline.restored(each) for name, each in stored["timelines"].items()},
            calendar=stored["calendar"],
            inputs=stored["inputs"],
        )

    def remember(self) -> dict[str, Any]:
        return {
            "keys": list(self.numbers)[: self.keys],
            "timelines": {name: each.remember() for name, each in self.timelines.items()},
            "calendar": self.calendar,
            "inputs": self.inputs,
        }

    def for_a_trial(self) -> Self:
        """A copy whose new keys stay its own."""
        return dataclasses.replace(self, numbers=dict(self.numbers))

    def owners(self, keys: RowKeys) -> np.ndarray:
        numbers = self.numbers
        found = [numbers.setdefault(name, len(numbers)) for name in keys.names]
        return np.array(found, np.int32)[keys.places]

    def timeline(self, order: str) -> Timeline:
        return self.timelines.get(order) or next(iter(self.timelines.values()), Timeline())

    def take(self, rows: Stamped, *, all_are_new: bool = False) -> tuple[Self, Judged]:
        """Judge the next rows, and count them as seen.

        While day and month could be swapped, the reading that leaves the fewest rows late decides.
        """
        is_next_file = rows.file != self.file
        begins = is_next_file and not (rows.mark and rows.mark.get("input") == self.inputs)
        owners, timelines, found = self.owners(rows.keys), {}, []
        for order, times in rows.readings.items():
            kind = rows.calendar, rows.local, rows.may_share_times or all_are_new
            dated, timeline = Dated(owners, times, rows.hashes, *kind), self.timeline(order)
            starts_again = (
                begins and not (rows.mark or all_are_new) and timeline.starts_again(dated)
            )
            if starts_again or rows.calendar != self.calendar:
                timeline = Timeline()
            if begins or all_are_new:
                timeline = timeline.begin(goes_on=bool(rows.mark), is_apart=all_are_new or None)
            timelines[order], judged = timeline.take(dated, len(self.numbers))
            found.append(judged._replace(starts_again=starts_again))
        after = dataclasses.replace(
            self,
            keys=len(self.numbers),
            timelines=timelines,
            calendar=rows.calendar,
            inputs=self.inputs + begins + all_are_new,
            file=rows.file,
        )
        return after, min(found, key=lambda each: np.count_nonzero(each.verdicts >= Verdict.LATE))

    def without_old_keys(self, in_use: Collection[str]) -> Self:
        """Once there are many, forget the keys that have expired."""
        if self.keys <= 2 * len(in_use) + _SPARE_KEYS:
            return self
        kept = np.array([name in in_use for name in self.numbers])
        names = [name for name in self.numbers if name in in_use]
        return dataclasses.replace(
            self,
            numbers={name: number for number, name in enumerate(names)},
            keys=len(names),
            timelines={order: each.keeping(kept) for order, each in self.timelines.items()},
        )
