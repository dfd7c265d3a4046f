"""The usual peak of each of some sizes: the unit in which a row's size is judged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.alarms.evidence import NOTABLE
from clipsgd_jax.stats.arithmetic import by_precision, per
from clipsgd_jax.stats.running import root_mean_square

FIRST_BLOCKS = 3  # The least of their peaks is the first unit, so two may hold outliers.


class Closed(NamedTuple):
    """What the finished blocks have taught. All but the counts have an entry for each size."""

    blocks: jax.Array
    due: jax.Array  # The row count at which the open block closes.
    last: jax.Array  # The last block's peak,
    before_last: jax.Array  # and the one before.
    record: jax.Array  # The highest of the earlier peaks, fading.
    norm: jax.Array
    unit: jax.Array


class MaximaState(NamedTuple):
    rows: jax.Array
    peak: jax.Array  # Of the open block.
    recent: jax.Array  # The highest size, fading quickly.
    closed: Closed


def capped(ratios: jax.Array) -> jax.Array:
    """Hold ratios far enough below the largest float that their multiples are finite."""
    largest = by_precision(ratios, 1e100, 1e30)
    return jnp.clip(ratios, -largest, largest)


def _within(sizes: jax.Array, units: Scalar, unit: jax.Array) -> jax.Array:
    return jnp.where(unit > 0, jnp.minimum(sizes, units * unit), sizes)


@component
class BlockMaxima:
    """The root mean square of block maxima. With m the largest size in a block::

        norm² ← norm² + (min(m, max(clip · norm, record))² − norm²) · block / memory

    So an incident teaches once a block, however many rows it has, and by a bounded amount unless
    it has happened before. Heavy tails raise the norm, so ratios to it compare between series.

    Attributes:
        late: each block is learned after the next, so a slow change does not raise its own bar.
        block, first_block, memory: in rows. Blocks grow with the stream, from the first's length.
        forgetting: how much faster than a plain mean the norm forgets, if a size takes longer than
            a block to settle. Its first peaks were too small.
        clip, most: in norms: what a block can teach, and what it can as a repeat.
        fading: in rows: how long a record is remembered.
        regular: the unit is at least this share of a peak that three blocks in succession have
            reached, so a spread that stays wider stops alarming.
        youth: in rows. The unit is widened by about youth/n after n, since it rests on few peaks.
        echo, echo_span, most_echo: each unit is at least its share of the recent peak, which fades
            over some rows from at most so many units. An incident's aftermath then ranks below its
            start. No ratio is lowered past ``NOTABLE``, so the echo hides no alarm.
    """

    late: bool = static(default=False)
    block: Scalar = 100.0
    first_block: Scalar = 12.0
    memory: Scalar = 20_000.0
    forgetting: Scalar = 2.5
    clip: Scalar = 2.0
    most: Scalar = 100.0
    fading: Scalar = 5000.0
    regular: Scalar = 0.65
    youth: Scalar = 330.0
    echo: Scalar = 0.5
    echo_span: Scalar = 120.0
    most_echo: Scalar = 1000.0

    def init(self, sizes: int) -> MaximaState:
        zero, zeros = jnp.zeros(()), jnp.zeros(sizes)
        return MaximaState(zero, zeros, zeros, Closed(zero, zero + self.first_block, *[zeros] * 5))

    def start(self, units: jax.Array, rows: jax.Array) -> MaximaState:
        """Carry on from the units that some rows have taught."""
        blocks = jnp.minimum(jnp.floor(rows / self.first_block), FIRST_BLOCKS)
        closed = Closed(blocks, rows + self._length(rows), *[units] * 5)
        return self.init(len(units))._replace(rows=rows, closed=closed)

    def _length(self, rows: jax.Array) -> jax.Array:
        return jnp.clip(jnp.floor(rows / 4), self.first_block, self.block)

    def widening(self, state: MaximaState) -> jax.Array:
        return 1 + self.youth / (state.rows + self.first_block)

    def ratios(
        self,
        state: MaximaState,
        sizes: jax.Array,
        least: Scalar = 0.0,
        weights: Scalar = 1.0,
        unheard_of: Scalar = NOTABLE,
    ) -> jax.Array:
        """Weighted sizes over their units, or over ``least``; zero until a block has closed.

        Where all has been zero, a size is as surprising as that run was long, up to ``unheard_of``.
        """
        unit = jnp.maximum(state.closed.unit, least)
        unit = jnp.where(unit > 0, unit, state.recent)
        weights = weights / self.widening(state)
        first = jnp.minimum(weights * state.rows / self.first_block, unheard_of) * (sizes > 0)
        ratios = jnp.where(unit > 0, capped(weights * per(sizes, unit)), first)
        echo = self.echo * state.recent
        most = jnp.where(echo > 0, jnp.maximum(weights * per(sizes, echo), NOTABLE), jnp.inf)
        return jnp.minimum(ratios, most) * (state.closed.blocks > 0)

    def _close(
        self, old: Closed, peak: jax.Array, rows: jax.Array, least: Scalar, settling: Scalar
    ) -> Closed:
        steady = jnp.minimum(peak, jnp.where(old.blocks > 0, old.last, jnp.inf))
        steady = jnp.minimum(steady, jnp.where(old.blocks > 1, old.before_last, jnp.inf))
        usual = jnp.maximum(old.norm, self.regular * steady)
        newest, before = (old.last, old.before_last) if self.late else (peak, old.last)
        repeat = _within(old.record, self.most, usual)
        most = jnp.maximum(self.clip * jnp.maximum(usual, least), repeat)
        taught = jnp.where(rows < settling, newest, jnp.minimum(newest, most))
        faster = jnp.where(settling > self.block, self.forgetting, 1)
        rate = self._length(rows) / jnp.minimum(rows / faster, self.memory)
        young = old.blocks < FIRST_BLOCKS
        first = jnp.where(rows < settling, jnp.maximum(old.norm, peak), steady)
        norm = jnp.where(young, first, root_mean_square(old.norm, taught, jnp.minimum(rate, 1)))

        # A peak is a record only from the block after next, since one incident may span two.
        record = jnp.maximum(jnp.exp(-self.block / self.fading) * old.record, before)
        unit, due = jnp.maximum(norm, self.regular * steady), rows + self._length(rows)
        return Closed(old.blocks + 1, due, peak, old.last, record, norm, unit)

    def update(
        self, state: MaximaState, sizes: jax.Array, least: Scalar = 0.0, settling: Scalar = 0.0
    ) -> MaximaState:
        """Take in a row's sizes, which are finite and not negative.

        A size that grows by itself for its first ``settling`` rows is not clipped until then.
        """
        rows, old = state.rows + 1, state.closed
        peak = computed_once(jnp.maximum(state.peak, sizes))
        recent = jnp.maximum(state.recent * (1 - 1 / self.echo_span), sizes)
        recent = _within(recent, self.most_echo, jnp.maximum(old.unit, least))
        closing = rows >= old.due
        closed = rarely(closing, lambda: self._close(old, peak, rows, least, settling), old)
        return MaximaState(rows, jnp.where(closing, 0, peak), recent, closed)
