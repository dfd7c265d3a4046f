"""The rows of a call that its keys have learned before, as when two polls overlap."""

import numpy as np

from clipsgd_jax.data import zones
from clipsgd_jax.data.durations import HOUR, MOST_OF_A_YEAR

_SEVERAL_STEPS = 3


def mistyped_distance(step: np.ndarray) -> np.ndarray:
    """How far from its neighbours a stamp with the wrong year lies, at the least."""
    return np.maximum(MOST_OF_A_YEAR, _SEVERAL_STEPS * step)


def _is_lone(times: np.ndarray, owners: np.ndarray, far: np.ndarray) -> np.ndarray:
    near = (np.abs(np.diff(times)) < far[1:]) & (owners[1:] == owners[:-1])
    return ~np.append(near, False) & ~np.append(False, near)


def _without_repeated_hour(last: np.ndarray) -> np.ndarray:
    """Go back to the start of an hour that the clock may show again, with rows that are new."""
    hours = np.floor(last / HOUR)
    twice = [hour for hour in np.unique(hours) if zones.is_repeated_hour(int(hour))]
    return np.where(np.isin(hours, twice), hours * HOUR, last)


def already_learned(
    instants: np.ndarray, keys: np.ndarray, last: np.ndarray, step: np.ndarray, *, local: bool
) -> np.ndarray:
    """Mark each key's leading rows that come before the last time that it has learned.

    If there are any, the first row at that very time is a repeat too. Otherwise rows at that time
    are new, since several rows may share a stamp and a call may end among them.

    Args:
        instants, keys: (T,) in the order of learning.
        last, step: (T,) the last time of each row's key, or NaN, and the key's usual step.
        local: whether the times are a local clock's, with no zone.

    >>> times, keys = np.array([1.0, 2, 2, 3]), np.zeros(4, int)
    >>> already_learned(times, keys, np.full(4, 2.0), np.ones(4), local=False).tolist()
    [True, True, False, False]
    """
    if not (instants < last).any():
        return np.zeros(len(instants), bool)
    rows = np.flatnonzero(np.isfinite(instants) & np.isfinite(last))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    far = mistyped_distance(step[rows])
    is_far = np.abs(instants[rows] - last[rows]) >= far
    rows = rows[~(is_far & _is_lone(instants[rows], keys[rows], far))]
    times, owners, last = instants[rows], keys[rows], last[rows]

    # For each key: its first row that has reached the last time, and the last of its repeats.
    reached, end = np.full(keys.max() + 1, len(keys)), np.full(keys.max() + 1, -1)
    np.minimum.at(reached, owners[times >= last], rows[times >= last])
    leads = rows < reached[owners]
    is_old = times < (_without_repeated_hour(last) if local else last)
    overlaps = np.isin(owners, owners[leads & is_old])
    repeats = overlaps & (leads | ((rows == reached[owners]) & (times == last)))
    np.maximum.at(end, owners[repeats], rows[repeats])
    return np.arange(len(keys)) <= end[keys]
