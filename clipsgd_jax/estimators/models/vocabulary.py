"""Places, in bounded memory, for the values of text columns. A value arrives as its hash."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static


class VocabularyState(NamedTuple):
    """Both are (columns, sets, ways)."""

    hashes: jax.Array
    counts: jax.Array


class Slots(NamedTuple):
    """Where each column's value is kept, in any table that begins with ``Vocabulary.shape``."""

    hashes: jax.Array
    sets: jax.Array
    ways: jax.Array
    known: jax.Array

    @property
    def _place(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        return jnp.arange(len(self.sets)), self.sets, self.ways

    def read(self, table: jax.Array) -> jax.Array:
        """Each column's entry; zero for a new value."""
        known = jnp.expand_dims(self.known, range(1, table.ndim - 2))
        return jnp.where(known, table[self._place], 0)

    def write(self, table: jax.Array, entries: jax.Array) -> jax.Array:
        return table.at[self._place].set(entries, mode="promise_in_bounds")


@component
class Vocabulary:
    """A set-associative cache for each column, which drops the least frequently used value.

    Values never share an entry, so an identifier is always new, and teaches nothing.

    Attributes:
        sets, ways: a column keeps up to sets × ways values.
        most_count: in rows. An entry's averages remember this many.
        ageing: each new value multiplies its set's counts by this, so that disused ones leave.
    """

    columns: int = static()
    sets: int = static(default=64)
    ways: int = static(default=8)
    most_count: Scalar = 300.0
    ageing: Scalar = 0.95

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.columns, self.sets, self.ways

    def init(self) -> VocabularyState:
        return VocabularyState(jnp.zeros(self.shape) - 1, jnp.zeros(self.shape))

    def find(self, state: VocabularyState, hashes: jax.Array) -> Slots:
        """``hashes`` are whole numbers from 0 to 2⁵³. A missing value is one more value."""
        hashes = jnp.nan_to_num(hashes)
        sets = (hashes % self.sets).astype(int)
        place = jnp.arange(self.columns), sets
        found = state.hashes[place] == hashes[:, None]
        # A new value takes the way of the least used one in its set.
        ways = jnp.argmin(jnp.where(found, -1, state.counts[place]), axis=1)
        return Slots(hashes, sets, ways, jnp.any(found, axis=1))

    def update(self, state: VocabularyState, slots: Slots) -> tuple[VocabularyState, jax.Array]:
        """Enter a row's values, and return how often each has now been met."""
        met = jnp.minimum(slots.read(state.counts) + 1, self.most_count)
        ageing = jnp.where(slots.known, 1, self.ageing)[:, None]
        counts = state.counts.at[jnp.arange(self.columns), slots.sets].multiply(ageing)
        hashes = slots.write(state.hashes, slots.hashes)
        return VocabularyState(hashes, slots.write(counts, met)), met
