"""Unordered files as one batch in time order, with each row that several of them hold once."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from clipsgd_jax.data import zones
from clipsgd_jax.data.order import learning_order
from clipsgd_jax.data.times import Times
from clipsgd_jax.io.cells.keys import RowKeys
from clipsgd_jax.io.resuming.by_key import pairs_of
from clipsgd_jax.io.resuming.overlap import Learned, Stamped
from clipsgd_jax.io.resuming.timeline import HIGHEST, LATEST, is_skipped
from clipsgd_jax.io.resuming.verdicts import Verdict
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.io.tables.order import disagreement
from clipsgd_jax.io.tables.reader import Block

_ROWS_PER_POLL = 3  # A file that goes back more often is shuffled, and no series of polls.


class Sorted(NamedTuple):
    """
    Attributes:
        batch: all rows, in the input's order.
        order: those that are not skipped, in the order in which to learn them.
        learned: with those rows.
    """

    batch: Batch
    verdicts: np.ndarray
    order: np.ndarray
    learned: Learned


def _readings(dated: list[Stamped]) -> list[str]:
    """The orders of day and month that the files together leave open."""
    open_ones = [list(rows.readings) for rows in dated if len(rows.readings) > 1]
    sure = {order for rows in dated if len(rows.readings) == 1 for order in rows.readings}
    if not open_ones:
        return list(dated[-1].readings)
    common = [order for order in open_ones[0] if all(order in each for each in open_ones)]
    return [order for order in common if order in sure][:1] or common or open_ones[0]


def _instants(block: Block, order: str) -> np.ndarray:
    if block.stamped is None:
        return np.full(len(block.batch), np.nan)
    readings = block.stamped.readings
    return readings.get(order, next(iter(readings.values())))


def _times(blocks: list[Block], instants: np.ndarray) -> Times | None:
    """A file whose own dates do not show the order of day and month takes it from the others."""
    known = [block.batch.times for block in blocks if block.batch.times]
    if not known:
        return None
    times, zone = known[-1], known[-1].zone
    offsets = np.concatenate(
        [b.batch.times.offsets if b.batch.times else np.full(len(b.batch), np.nan) for b in blocks]
    )
    lacking = np.isnan(offsets)
    offsets[lacking] = np.nan_to_num(zones.offsets(instants[lacking], zone or "UTC"))
    if zone and zone[0] in "+-" and not np.isnan(instants).all():  # That of the latest row.
        zone = zones.offset_name(offsets[np.nanargmax(instants)])
    return Times(instants, offsets, times.calendar, zone)


def _order(rows: Stamped, owners: np.ndarray) -> np.ndarray:
    orders = [learning_order(each, owners, local=rows.local) for each in rows.readings.values()]
    if any(order is None for order in orders):
        return np.arange(len(owners))
    assert orders[0] is not None
    if not all(np.array_equal(orders[0], order) for order in orders):  # type: ignore[arg-type]
        raise ValueError(
            "the rows are out of order, and their order depends on which number is the day; pass "
            f"--date-order {' or '.join(sorted(rows.readings))}"
        )
    return orders[0]


def _as_polls(rows: Stamped, learned: Learned) -> tuple[Learned, np.ndarray] | None:
    """Judge a file as it stands, if it is several polls, each of which goes over the one before."""
    times = next(iter(rows.readings.values()))
    if 0 < _ROWS_PER_POLL * np.count_nonzero(times[1:] < times[:-1]) < len(times):
        after, judged = learned.take(rows)
        is_repeated = is_skipped(judged.verdicts) & (judged.verdicts != Verdict.HELD)
        if judged.steps_back and is_repeated.any() and disagreement(rows, judged) < 0:
            return after, judged.verdicts
    return None


def _verdicts(
    rows: Stamped, files: list[Stamped], sizes: list[int], learned: Learned
) -> np.ndarray:
    """Judge each file in its own time order. Only rows whose time occurs twice can be old."""
    owners, (order, times) = learned.owners(rows.keys), next(iter(rows.readings.items()))
    timeline, file = learned.timeline(order), np.repeat(np.arange(len(sizes)), sizes)
    _, firsts, places = np.unique(pairs_of(owners, times), return_index=True, return_inverse=True)
    is_shared = (np.bincount(places)[places] > 1) & ~np.isnan(times)
    may_be_old = is_shared | (times <= np.fmax(timeline.of_keys(owners, HIGHEST), timeline.horizon))
    is_first = (file == file[firsts][places]) & (times > timeline.of_keys(owners, LATEST))
    verdicts = np.zeros(len(owners), np.int8)
    for stamped, span in zip(
        files, np.split(np.arange(len(owners)), np.cumsum(sizes)), strict=False
    ):
        if not may_be_old[span].any():
            continue
        own = rows.take(span)._replace(file=stamped.file, mark=stamped.mark)
        if is_shared[span].any() and (polls := _as_polls(own, learned)):
            learned, verdicts[span] = polls
            continue
        span = span[_order(own, owners[span])]
        learned, judged = learned.take(rows.take(span)._replace(file=own.file, mark=own.mark))
        verdicts[span] = np.where(is_first[span], _unless_stray(judged.verdicts), judged.verdicts)
    return np.where(verdicts > Verdict.LATE, Verdict.NEW, verdicts)


def _unless_stray(verdicts: np.ndarray) -> np.ndarray:
    """A time that neither the state nor an earlier file has reached is new, but for a wrong one."""
    return np.where(verdicts == Verdict.REPEATED, Verdict.REPEATED, Verdict.NEW)


def sort(blocks: list[Block], learned: Learned) -> Sorted:
    """``blocks`` are all of a run's, and some of them are dated."""
    dated = [block.stamped for block in blocks if block.stamped]
    readings = {
        order: np.concatenate([_instants(block, order) for block in blocks])
        for order in _readings(dated)
    }
    batch = Batch.joined([block.batch for block in blocks])
    batch = dataclasses.replace(batch, times=_times(blocks, next(iter(readings.values()))))
    hashes = np.concatenate([block.hashes for block in blocks])
    keys = RowKeys.of(batch.key, len(batch))
    rows = dated[-1]._replace(keys=keys, readings=readings, hashes=hashes)

    files, sizes = [], []
    for number, group in itertools.groupby(blocks, lambda block: block.batch.end.file):
        own = list(group)
        files.append(own[0].stamped or rows._replace(file=number, mark=None))
        sizes.append(sum(len(block.batch) for block in own))
    verdicts = _verdicts(rows, files, sizes, learned.for_a_trial())
    kept = np.flatnonzero(~is_skipped(verdicts))
    order = kept[_order(rows.take(kept), learned.owners(keys)[kept])]
    if len(order):
        learned = learned.take(rows.take(order), all_are_new=True)[0]
    return Sorted(batch, verdicts, order, learned)
