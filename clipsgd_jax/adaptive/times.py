"""The times of rows, as the clock takes them."""

from typing import NamedTuple

import numpy as np


class Times(NamedTuple):
    """
    Attributes:
        instants: (T,) seconds since 1970 in UTC, or plain numbers. NaN is one step after the last.
        offsets: (T,) seconds by which the wall clock is ahead of UTC.
        calendar: whether they are dates. Dates without a zone are taken as if they were UTC.
        zone: a name such as "Europe/Berlin", or the last row's offset, such as "+02:00".
    """

    instants: np.ndarray
    offsets: np.ndarray
    calendar: bool
    zone: str | None = None
