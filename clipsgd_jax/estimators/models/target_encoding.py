"""Text as a number: how the targets of earlier rows with that value differed from the usual."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.vocabulary import Slots, Vocabulary, VocabularyState
from clipsgd_jax.stats.running import ema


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
    """Ordered target encoding, as in CatBoost (Prokhorenkova et al., 2018).

    Only earlier rows count, so a row's own target never leaks into its feature. A value that they
    had n times is encoded as n/(n + prior) · mean(target − usual target).

    Attributes:
        prior: in rows. It shrinks the encoding of a rare value toward zero.
        memory: in rows, of the usual target.
    """

    vocabulary: Vocabulary
    outputs: int = static(default=1)
    prior: Scalar = 3.0
    memory: Scalar = 1000.0

    def init(self) -> EncoderState:
        table = jnp.zeros((*self.vocabulary.shape, self.outputs))
        return EncoderState(self.vocabulary.init(), table, jnp.zeros(self.outputs), jnp.zeros(()))

    def predict(self, state: EncoderState, hashes: jax.Array) -> Encoded:
        slots = self.vocabulary.find(state.vocabulary, hashes)
        met = slots.read(state.vocabulary.counts)[:, None]
        return Encoded(slots.read(state.offsets) * met / (met + self.prior), slots)

    def update(self, state: EncoderState, encoded: Encoded, target: jax.Array) -> EncoderState:
        vocabulary, met = self.vocabulary.update(state.vocabulary, encoded.slots)
        rows = jnp.minimum(state.rows + 1, self.memory)
        usual = ema(state.usual, target, 1 / rows)
        offsets = ema(encoded.slots.read(state.offsets), (target - usual)[None], 1 / met[:, None])
        return EncoderState(vocabulary, encoded.slots.write(state.offsets, offsets), usual, rows)
