"""The state that ``track``, ``regress`` and ``classify`` continue from."""

import dataclasses

import numpy as np

from clipsgd_jax.adaptive.settings import Settings


def in_column_order(params: np.ndarray, settings: Settings) -> np.ndarray:
    """Spread (rows, numeric features + 1, ...) parameters over all columns, with NaN for text."""
    if not settings.text:
        return params
    spread = np.full((len(params), settings.columns + 1, *params.shape[2:]), np.nan)
    spread[:, [*settings.numeric, -1]] = params
    return spread


@dataclasses.dataclass(frozen=True, eq=False)
class StreamState:
    """Pass it as ``state=`` to continue, or to ``cs.save``. Only ``params`` is public.

    An array's name starts with its part's, as in "level.estimate". Each has one entry per stream
    on its first axis: the streams of key k, one per column of ``track``, start at k times their
    number.
    """

    settings: Settings
    arrays: dict[str, np.ndarray] = dataclasses.field(repr=False)

    def in_use(self, name: str) -> np.ndarray:
        """An array without the spare streams at its end."""
        settings = self.settings
        one = settings.joint or settings.kind != "track"
        return self.arrays[name][: settings.keys * (1 if one else settings.columns)]

    @property
    def params(self) -> np.ndarray:
        """The latest estimate, or the weights followed by the intercept. With keys, one per key."""
        settings, params = self.settings, self.arrays["params"]
        if settings.kind == "track":
            per_key = params.reshape(-1, *[settings.columns] * (not settings.flat))
        else:
            per_key = in_column_order(params, settings)
        return np.array(per_key[: settings.keys] if settings.keyed else per_key[0])
