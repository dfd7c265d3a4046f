"""The state that ``track``, ``regress`` and ``classify`` continue from."""

import dataclasses
from typing import Any

import numpy as np

from clipsgd_jax.estimators.settings import Settings

Key = str | int

_MOST_SPREAD_NUMBERS = 2**22  # In ``params`` as an array with gaps for the keys not seen.


def in_column_order(params: np.ndarray, settings: Settings) -> np.ndarray:
    """A model's (rows, features + 1, ...) parameters for the user's columns, with NaN for text."""
    if not (settings.text or settings.spare):
        return params
    numeric = settings.numeric
    spread = np.full((len(params), settings.columns + 1, *params.shape[2:]), np.nan)
    spread[:, numeric], spread[:, -1] = params[:, : len(numeric)], params[:, -1]
    return spread


@dataclasses.dataclass(frozen=True, eq=False)
class StreamState:
    """Pass it as ``state=`` to continue, or to ``cs.save``. Only ``params`` is public.

    An array's name starts with its part's, as in "level.estimate". Each has one entry per stream
    on its first axis: the streams of key number k, one per column of ``track``, start at k times
    their number. ``key_numbers`` gives each key's, in order; it is None where the keys are 0, 1, 2…
    A cycle's table is ``Paged``.
    """

    settings: Settings
    arrays: dict[str, Any] = dataclasses.field(repr=False)
    key_numbers: dict[Key, int] | None = dataclasses.field(default=None, repr=False)

    def in_use(self, name: str) -> np.ndarray:
        """An array without the spare streams at its end."""
        return self.arrays[name][: self.settings.keys * self.settings.streams]

    def listed_keys(self) -> list[Key]:
        """The keys, in the order of their numbers."""
        return list(range(self.settings.keys) if self.key_numbers is None else self.key_numbers)

    @property
    def params(self) -> Any:
        """The latest estimate, or the weights followed by the intercept.

        With keys, ``params[key]`` is that key's. It is an array if they are small integers from 0,
        and otherwise a dict.
        """
        settings, params = self.settings, self.in_use("params")
        if settings.kind == "track":
            per_key = params.reshape(-1, *[settings.columns] * (not settings.flat)).copy()
        else:
            per_key = in_column_order(params, settings).copy()
        if not settings.keyed:
            return np.array(per_key[0])
        if not self.key_numbers:
            return per_key
        keys: list[Any] = self.listed_keys()
        room = max(_MOST_SPREAD_NUMBERS // per_key[0].size, 2 * len(keys))
        if not all(isinstance(key, int) and 0 <= key < room for key in keys):
            return dict(zip(keys, per_key, strict=True))
        unseen = np.nan if settings.kind == "track" else 0.0
        spread = np.full((max(keys) + 1, *per_key.shape[1:]), unseen)
        spread[keys] = per_key
        return spread

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the stored format, so that later releases can open it."""
        from clipsgd_jax.state import streams  # Which imports this module.

        return streams.unpickle, streams.for_pickle(self)
