"""What the forecaster needs of an expert."""

from typing import Any, ClassVar, Protocol

import jax


class SeriesExpert(Protocol):
    """Predicts a series' *rests*: what remains of its value once a repeating shape is taken out.

    There is a rest for each candidate shape, so ``rests`` is a vector, whose entries are unrelated
    series. They are always finite, and outliers have been replaced. ``steps`` counts the series'
    usual steps since the last value, and is at least one.

    An expert is a ``@component``, and its state is a pytree of arrays. It joins by an entry in
    ``assembly.EXPERTS``; the blends then learn its weight.

    Attributes:
        members: how many predictions it makes. Predictors that share a state can be one expert.
    """

    members: ClassVar[int]

    def init(self, rests: jax.Array) -> Any:
        """The state of an expert that knows only that the series is at these rests."""

    def moved(self, state: Any, rests: jax.Array) -> Any:
        """The state after the series has shifted to a new level."""

    def predict(self, state: Any, steps: jax.Array) -> jax.Array:
        """The (members, shapes) rests that it expects, some steps after the last value."""

    def update(self, state: Any, predicted: jax.Array, rests: jax.Array, steps: jax.Array) -> Any:
        """The state after a value. ``predicted`` is what ``predict`` gave for it."""
