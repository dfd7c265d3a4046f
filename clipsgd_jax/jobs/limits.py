"""How large a state may grow. The limit is checked before each call."""

import math

from clipsgd_jax.engine import tiles
from clipsgd_jax.engine.paged import Paged
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.state import parts
from clipsgd_jax.state.streams import StreamState

MOST_STATE_BYTES = 18 << 30
_MANY_COLUMNS = 1000


class TooLargeError(ValueError):
    """A state would pass the limit. The arguments are its bytes, its keys and its settings."""

    def describe(self, columns: str = "columns") -> str:
        """``columns`` is what the user chooses them by."""
        size, keys, settings = self.args
        shorter = ", or a shorter period" if settings.period else ""
        whose = f" of {keys:,} keys" if keys > 1 else ""
        return (
            f"the state{whose} would take {size / 2**30:,.1f} GiB, past the limit of "
            f"{MOST_STATE_BYTES / 2**30:g} GiB; use fewer keys or {columns}{shorter}"
        )

    def __str__(self) -> str:
        return self.describe()


def state_bytes(
    settings: Settings, keys: int, state: StreamState | None = None, history: bool = False
) -> int:
    """What so many keys take, with tables as full as the state's; at least one full key's size."""
    # The engine needs the first state anyway, and tracing its layout would slow each start.
    may_be_huge = settings.joint or settings.columns > _MANY_COLUMNS
    measure = parts.layout if may_be_huge else tiles.first_state
    whole = empty = 0
    for name, one in measure(assembly.for_settings(settings, history)).items():
        size = math.prod(one.shape) * one.dtype.itemsize
        whole += size
        empty += Paged.zeros(one.shape).nbytes if tiles.is_table(name) else size
    arrays = state.arrays.values() if state else ()
    filled = sum(array.nbytes for array in arrays if isinstance(array, Paged))
    return max(settings.streams * whole, keys * settings.streams * empty + filled)


def require_bytes(size: int, settings: Settings, keys: int) -> None:
    if size > MOST_STATE_BYTES:
        raise TooLargeError(size, keys, settings)


def require_room(
    settings: Settings,
    keys: int,
    state: StreamState | None = None,
    *,
    history: bool = False,
    copies: int = 1,
) -> None:
    require_bytes(copies * state_bytes(settings, keys, state, history), settings, keys)
