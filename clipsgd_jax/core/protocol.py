"""What the engine runs: a monitor, for one row of one stream."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax

from clipsgd_jax.core.pytree import select

State = TypeVar("State")
Mapper = Callable[[Callable[..., Any]], Callable[..., Any]]  # Such as ``jax.vmap``.

REPORT = "report"
SPARSE = ("opened", "closed", "silences")
# The fields of a monitor's parts that its settings decide. All its other numbers are constants.
SETTABLE = {
    "patience",
    "coverage",
    "threshold",
    "side",
    "least_change",
    "least_share",
    "spare",
    "epoch",
    "least_value",
    "most_value",
}


class Stage(Protocol):
    """A step for one row of one stream, as a hashable pytree.

    A row is a float vector. The state has an entry for each stored part, and one named "params"
    for the estimate. The outputs named in ``SPARSE`` are vectors whose first entry is zero on most
    rows, and only the others are kept.
    """

    def __hash__(self) -> int: ...

    def init(self) -> dict[str, Any]: ...

    def step(
        self, state: dict[str, Any], row: jax.Array
    ) -> tuple[dict[str, Any], dict[str, jax.Array]]: ...


@runtime_checkable
class ColumnStage(Stage, Protocol):
    """A stage that maps one step over ``columns``, the first axis of every array in its state."""

    @property
    def columns(self) -> int: ...

    def step_with(
        self, mapper: Mapper, state: dict[str, Any], row: jax.Array
    ) -> tuple[dict[str, Any], dict[str, jax.Array]]:
        """``step``, with a mapper in place of ``jax.vmap``. Only the mapper reads the state."""


class Monitor(Stage, Protocol):
    """What the engine runs: a predictor with its score and its alarms.

    Its ``step`` is that of two stages, which share no part of the state. The first has an output
    named ``REPORT``, of ``report_width`` numbers, and that is the second's row.
    """

    @property
    def stages(self) -> tuple[Stage, Stage]: ...

    @property
    def report_width(self) -> int: ...


class InPlace(NamedTuple):
    """A large array in a state, which the engine never copies.

    The engine undoes the step of a stream that had no row, except here. So a step may write to it
    only what the state before the step already implied.
    """

    array: jax.Array


def select_state(condition: jax.Array, after: State, before: State) -> State:
    """Keep a step or undo it. What it wrote in place stays either way."""

    def in_place(part: Any) -> bool:
        return isinstance(part, InPlace)

    def choose(new: Any, old: Any) -> Any:
        return new if in_place(new) else select(condition, new, old)

    return jax.tree.map(choose, after, before, is_leaf=in_place)
