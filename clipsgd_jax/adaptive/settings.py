"""What a job was asked to do. It is stored with the state, and later calls must agree with it."""

import dataclasses
import numbers
from typing import Any, Literal

from clipsgd_jax.adaptive.alarms.incidents import FALSE_ALARM_RATE
from clipsgd_jax.adaptive.blend.gate import PATIENCE

MOST_PERIOD = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The options, and facts about the data. Each is a JSON value, or a tuple of them.

    Attributes:
        names: those of a data frame's columns.
        text: the positions of the columns that hold text or categories.
        flat: ``track`` was given (T,) values.
        keys: how many keys have a state.
        positive, negative: the two labels of ``classify``, as far as they are known.
    """

    kind: Literal["track", "regress", "classify"]
    columns: int
    names: tuple[str, ...] | None = None
    text: tuple[int, ...] = ()
    flat: bool = False
    keyed: bool = False
    keys: int = 0
    patience: int = PATIENCE
    false_alarm_rate: float = FALSE_ALARM_RATE
    period: int | None = None
    joint: bool = False
    positive: Any = None
    negative: Any = None
    classes: tuple[Any, ...] | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Settings":
        tuples: dict[str, Any] = {
            name: tuple(each) for name, each in fields.items() if isinstance(each, list)
        }
        return cls(**fields | tuples)

    @property
    def numeric(self) -> list[int]:
        """The positions of the columns that hold numbers."""
        return sorted(set(range(self.columns)) - set(self.text))


def _checked(name: str, value: Any) -> Any:
    """An option as a JSON value."""
    if name == "joint":
        return bool(value)
    if name == "false_alarm_rate":
        if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
            raise ValueError(f"false_alarm_rate must be between 0 and 1, got {value!r}")
        return float(value)
    least, most = (2, MOST_PERIOD) if name == "period" else (1, 10**9)
    if not (isinstance(value, numbers.Real) and least <= float(value) <= most and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, got {value!r}")
    return int(float(value))


def contradiction(name: str, held: Any, given: Any) -> ValueError:
    return ValueError(f"the state was made with {name}={held!r}, but this call has {given!r}")


def settle(held: Settings | None, facts: dict[str, Any], options: dict[str, Any]) -> Settings:
    """Combine facts about the data with the options, a state's settings and the defaults."""
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    if held is None:
        return Settings(**facts, **given)
    for name, value in (facts | given).items():
        before = getattr(held, name)
        if name != "flat" and before != value and (name != "names" or (before and value)):
            raise contradiction(name, before, value)
    return held
