"""The order in which to learn dated rows: each key's by time, however they were given.

Two things look like disorder and are not: the hour that a local clock repeats, and a lone stamp
that is wrong. Below, ``times`` holds each key's rows together, and ``owners`` numbers their keys.
"""

import numpy as np

from clipsgd_jax.data import zones
from clipsgd_jax.data.durations import DAY, HOUR, MOST_OF_A_YEAR, YEAR

# A stamp is far from the others if the gap is longer than they span, and than this many steps.
_FAR_STEPS = 30
# Among shuffled rows the neighbours are no evidence. A stamp is then taken for wrong only if it is
# most of a year from the others, and if no more than a few rows are out there.
_MOST_STRAYS_WHEN_SHUFFLED = 3


def _goes_back(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each pair of neighbours, whether they are one key's and the second is the earlier."""
    return (times[1:] < times[:-1]) & (owners[1:] == owners[:-1])


def _of_unordered_keys(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Which rows belong to a key whose time goes back somewhere. NaN is passed over."""
    known = ~np.isnan(times)
    return np.isin(owners, owners[known][1:][_goes_back(times[known], owners[known])])


def _neighbours(times: np.ndarray, owners: np.ndarray, distance: int) -> np.ndarray:
    """The time of the key's row that stands some rows later, or earlier; NaN if there is none."""
    at = np.arange(len(times)) + distance
    within = np.clip(at, 0, len(times) - 1)
    return np.where((at == within) & (owners[within] == owners), times[within], np.nan)


def _usual_step(times: np.ndarray, owners: np.ndarray) -> float:
    steps = np.diff(times)[(times[1:] > times[:-1]) & (owners[1:] == owners[:-1])]
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 0.0


def _in_year_of(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The same days of the year and times of day, in the years nearest to other times."""
    times, others = (np.clip(each, zones.EARLIEST, zones.LATEST) for each in (times, others))
    month = np.floor(times).astype("M8[s]").astype("M8[M]")
    moved = month + (12 * np.round((others - times) / YEAR)).astype("m8[M]")
    return times + (moved.astype("M8[s]") - month.astype("M8[s]")).astype(float)


def _strays(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The rows that break the order of their neighbours, with a stamp that cannot be meant.

    Such a stamp is far from all the others, or would fit where it stands in another year.
    """
    second_before, before, after, second_after = (
        _neighbours(times, owners, distance) for distance in (-2, -1, 1, 2)
    )
    breaks = (before <= after) & ((times < before) | (times > after))
    breaks |= np.isnan(before) & (after <= second_after) & (second_after < times)
    breaks |= np.isnan(after) & (second_before <= before) & (times < second_before)
    rows, others = np.flatnonzero(breaks), times[~breaks]
    if not len(rows) or not len(others):
        return rows[:0]
    stamps, before, after = times[rows], before[rows], after[rows]
    step = _usual_step(others, owners[~breaks])
    outside = np.maximum(others.min() - stamps, stamps - others.max())
    is_far = outside > max(np.ptp(others), _FAR_STEPS * step)

    slack = 1.5 * step  # A key's first or last row has its place within a step, with jitter.
    earliest = np.where(np.isnan(before), after - slack, before)
    latest = np.where(np.isnan(after), before + slack, after)
    mended = _in_year_of(stamps, earliest)
    fits = (earliest <= mended) & (mended <= latest)
    # A misplaced row of a monthly series often fits by chance, so there the stamp must also have no
    # place of its own: another row has it, or it is outside the series.
    is_telling = (step <= 7 * DAY) | np.isin(stamps, others) | (outside > slack)
    return rows[is_far | (fits & is_telling)]


def _far_from_all(times: np.ndarray) -> np.ndarray:
    """Which of some times, in any order, are among a few that lie far from the rest."""
    ordered = np.sort(times[~np.isnan(times)])
    few = min(_MOST_STRAYS_WHEN_SHUFFLED, (len(ordered) - 1) // 4)
    rest = ordered[few : len(ordered) - few]
    step = _usual_step(rest, np.zeros(len(rest)))
    gaps = np.flatnonzero(np.diff(ordered) > max(np.ptp(rest), _FAR_STEPS * step, MOST_OF_A_YEAR))
    earliest = ordered[gaps[gaps < few] + 1].max(initial=ordered[0])
    latest = ordered[gaps[gaps >= few]].min(initial=ordered[-1])
    return (times < earliest) | (times > latest)


def _with_repeated_hours_level(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Give one time to the rows of an hour that the clock repeats, so that they keep their order.

    Such rows stand together between earlier and later ones, and go back exactly once: by the hour
    less one interval, which is far more than jitter.
    """
    known = np.flatnonzero(~np.isnan(times))
    hours, owners = np.floor(times[known] / HOUR), owners[known]
    begins = np.append(True, (hours[1:] != hours[:-1]) | (owners[1:] != owners[:-1]))
    runs, run_hours = np.cumsum(begins) - 1, hours[begins]
    falls = np.flatnonzero(_goes_back(times[known], runs))
    least = min(HOUR / 4, HOUR - 2 * _usual_step(times[known], owners))
    twice = np.bincount(runs[falls], minlength=len(run_hours)) == 1
    twice[runs[falls[times[known[falls]] - times[known[falls + 1]] < least]]] = False
    misplaced = _goes_back(run_hours, owners[begins])
    twice &= ~np.append(misplaced, False) & ~np.append(False, misplaced)
    repeated = [hour for hour in np.unique(run_hours[twice]) if zones.is_repeated_hour(int(hour))]
    level = (twice & np.isin(run_hours, repeated))[runs]
    times = times.copy()
    times[known[level]] = hours[level] * HOUR
    return times


def _excused(times: np.ndarray, owners: np.ndarray, local: bool) -> np.ndarray:
    """The times without what only looks like disorder. A wrong stamp becomes NaN."""
    known, times = np.flatnonzero(~np.isnan(times)), times.copy()
    times[known[_strays(times[known], owners[known])]] = np.nan
    return _with_repeated_hours_level(times, owners) if local else times


def _filled(times: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Give a row without a time that of its key's row before, or if there is none the earliest."""
    begins = np.append(True, owners[1:] != owners[:-1])
    source = np.maximum.accumulate(np.where(begins | ~np.isnan(times), np.arange(len(times)), 0))
    return np.where(np.isnan(times[source]), -np.inf, times[source])


def learning_order(
    instants: np.ndarray, keys: np.ndarray | None, *, local: bool
) -> np.ndarray | None:
    """The rows in the order in which to learn them, or None if each key's are in order already.

    Rows that share a time keep their order, and a row with no time or a wrong one stays after its
    key's row before. A key whose rows are newest first is read from its end, those rows included.

    Args:
        instants: (T,) seconds, with NaN for no time.
        keys: (T,) the number of each row's key, or None.
        local: whether the times are a local clock's, with no zone.

    >>> learning_order(np.array([20.0, np.nan, 30.0, 10.0, 40.0]), None, local=False).tolist()
    [3, 0, 1, 2, 4]
    """
    known = np.isfinite(instants)
    stamps = instants if known.all() else instants[known]
    if not (stamps[1:] < stamps[:-1]).any():
        return None
    keys = np.zeros(len(instants), np.int8) if keys is None else keys
    rows = np.argsort(keys, kind="stable")
    times, owners = np.where(known, instants, np.nan)[rows], keys[rows]
    if not _of_unordered_keys(times, owners).any():
        return None
    forwards = _excused(times, owners, local)
    unordered = _of_unordered_keys(forwards, owners)
    if not unordered.any():
        return None
    backwards = _excused(times[::-1], owners[::-1], local)
    newest_first = unordered & ~_of_unordered_keys(backwards, owners[::-1])[::-1]

    shuffled = np.where(_far_from_all(times), np.nan, times)
    shuffled = _with_repeated_hours_level(shuffled, owners) if local else shuffled
    places = _filled(np.where(unordered, shuffled, forwards), owners)
    places = np.where(newest_first, _filled(backwards, owners[::-1])[::-1], places)
    if not _goes_back(places, owners).any():
        return None
    return rows[np.lexsort((np.where(newest_first, -rows, rows), places))]
