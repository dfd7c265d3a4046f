"""The state that ``track``, ``regress`` and ``classify`` continue from."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class StreamState:
    """Pass it as ``state=`` to continue, or to ``cs.save``. Only ``params`` is public.

    ``settings`` holds JSON values. Each array has one entry per stream on its first axis: the
    streams of key k, one per column of ``track``, start at k times their number.
    """

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray] = dataclasses.field(repr=False)

    @property
    def params(self) -> np.ndarray:
        """The latest estimate, or the weights followed by the intercept. With keys, one per key."""
        settings = self.settings
        if settings["kind"] == "track":
            shape = () if settings["flat"] else (settings["columns"],)
        else:
            shape = (settings["columns"] + 1,)
        per_key = self.arrays["params"].reshape(-1, *shape)
        return np.array(per_key[: settings["keys"]] if settings["keyed"] else per_key[0])
