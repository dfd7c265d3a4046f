"""The interfaces between the parts of the no-settings layer. All are for one row of one stream."""

from typing import Any, Protocol, TypeVar

import jax

State = TypeVar("State")
Prediction = TypeVar("Prediction")
Inputs = TypeVar("Inputs", contravariant=True)
Observed = TypeVar("Observed", contravariant=True)
Info = TypeVar("Info", covariant=True)


class Predictor(Protocol[State, Inputs, Prediction, Observed, Info]):
    """Anything that predicts, from one expert to a whole model.

    ``predict`` sees only what is known before the row's value. ``update`` is handed that same
    prediction with the value, so the band, the score and the learning all share one.
    """

    def init(self) -> State: ...

    def predict(self, state: State, inputs: Inputs, /) -> Prediction: ...

    def update(
        self, state: State, prediction: Prediction, observed: Observed, /
    ) -> tuple[State, Info]: ...


class Monitor(Protocol):
    """What the engine runs: a predictor with its score and its alarms, as a hashable pytree.

    A row is a float vector. The state has an entry for each stored part, and one named "params"
    for the estimate.
    """

    def __hash__(self) -> int: ...

    def init(self) -> dict[str, Any]: ...

    def step(
        self, state: dict[str, Any], row: jax.Array
    ) -> tuple[dict[str, Any], dict[str, jax.Array]]: ...
