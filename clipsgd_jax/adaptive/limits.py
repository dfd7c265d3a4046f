"""How large a state may grow. Both limits are checked before it does."""

import dataclasses
import logging

from clipsgd_jax.adaptive import monitors, parts
from clipsgd_jax.adaptive.engine import tiles
from clipsgd_jax.adaptive.settings import Settings

MOST_STATE_BYTES = 16 << 30
MOST_SERIES_WITH_FOUND_CYCLES = 80_000  # About 4 GB.
_MANY_COLUMNS = 1000


def within_memory(settings: Settings, keys: int) -> Settings:
    """Give up cycles that nobody asked for, which are most of a state, rather than the job."""
    series, most = keys * settings.columns, MOST_SERIES_WITH_FOUND_CYCLES
    if settings.period is not None or not settings.cycles or series <= most:
        return settings
    message = f"{series:,} series are past the limit of {most:,} for cycles: going on with period=0"
    logging.getLogger("clipsgd_jax").warning(message)
    return dataclasses.replace(settings, period=0)


def require_room(settings: Settings, keys: int, history: bool = False) -> None:
    # The engine needs the first state anyway, and tracing its layout would slow each start.
    may_be_huge = settings.joint or settings.columns > _MANY_COLUMNS
    measure = parts.layout if may_be_huge else tiles.first_state
    layout = measure(monitors.for_settings(settings, history))
    size = keys * settings.streams * sum(one.size * one.dtype.itemsize for one in layout.values())
    if size > MOST_STATE_BYTES:
        raise ValueError(
            f"the state would take {size / 2**30:,.1f} GiB, past the limit of "
            f"{MOST_STATE_BYTES / 2**30:g} GiB; use fewer keys or columns"
            + ", or a shorter period"
            * bool(settings.period)
        )
