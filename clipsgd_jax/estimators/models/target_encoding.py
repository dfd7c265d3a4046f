"""Text as a number: how the targets of earlier rows with that value differed from the usual."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.vocabulary import Slots, Vocabulary, VocabularyState


class EncoderState(NamedTuple):
    vocabulary: VocabularyState
    offsets: jax.Array  # Each value's mean of the target less the usual target.
    usual: jax.Array
    rows: jax.Array


class Encoded(NamedTuple):
    offsets: jax.Array  # (columns, outputs); zero for a new value.
    slots: Slots


@component
class TargetEncoder:
    """Ordered target encoding: a value met n times gets n/(n + prior) of its mean offset.

    Attributes:
        prior: in rows.
        memory: in rows, of the usual target.
    """

    vocabulary: Vocabulary
    outputs: int = static(default=1)
    prior: Scalar = 3.0
    memory: Scalar = 1000.0

    def init(self) -> EncoderState:
        table = self.vocabulary.table(self.outputs)
        return EncoderState(self.vocabulary.init(), table, jnp.zeros(self.outputs), jnp.zeros(()))

    def predict(self, state: EncoderState, hashes: jax.Array) -> Encoded:
        slots = self.vocabulary.predict(state.vocabulary, hashes)
        met = slots.read(state.vocabulary.counts)[:, None]
        return Encoded(slots.read(state.offsets) * met / (met + self.prior), slots)

    def update(
        self, state: EncoderState, encoded: Encoded, target: jax.Array
    ) -> tuple[EncoderState, None]:
        vocabulary, met = self.vocabulary.update(state.vocabulary, encoded.slots)
        rows = jnp.minimum(state.rows + 1, self.memory)
        usual = state.usual + (target - state.usual) / rows
        before = encoded.slots.read(state.offsets)
        offsets = before + ((target - usual)[None] - before) / met[:, None]
        return EncoderState(
            vocabulary, encoded.slots.write(state.offsets, offsets), usual, rows
        ), None
