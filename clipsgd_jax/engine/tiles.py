"""The compiled program that advances tiles: groups of a fixed number of streams, one to a lane.

States cross into the program packed, as one column of numbers per stream, because each array
passed costs more than a row does.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import SPARSE, ColumnStage, InPlace, Monitor, Stage, select_state
from clipsgd_jax.core.pytree import named
from clipsgd_jax.engine import columns, programs
from clipsgd_jax.engine.lanes import over_lanes
from clipsgd_jax.engine.template import Template, depending_on, parted

Arrays = dict[str, Any]  # NumPy arrays. In a state, a table is ``Paged``.


class Shape(NamedTuple):
    """The most that one call takes. In a ragged tile the lanes have different numbers of rows."""

    tiles: int
    steps: int
    ragged: bool


def named_arrays(tree: Any) -> Arrays:
    return {name: np.asarray(leaf) for name, leaf in named(tree).items()}


@programs.jit
def _first(settings: Any, *, template: Template) -> Any:
    return [stage.init() for stage in template.filled(settings).stages]


@functools.lru_cache(maxsize=64)
def _first_by_stage(monitor: Monitor) -> list[Any]:
    template, settings = parted(monitor)
    return _first(settings, template=template)


@functools.lru_cache(maxsize=64)
def first_state(monitor: Monitor) -> Arrays:
    """One stream's first state, as named arrays in the order of its leaves."""
    return named_arrays(functools.reduce(operator.or_, _first_by_stage(monitor)))


def is_table(name: str) -> bool:
    """Whether an array of a state is ``InPlace``. It starts as zeros, and a row touches few."""
    return name.endswith(f".{InPlace._fields[0]}")


@functools.lru_cache(maxsize=64)
def numbers_in_place(monitor: Monitor) -> int:
    return sum(one.size for name, one in first_state(monitor).items() if is_table(name))


@functools.lru_cache(maxsize=64)
def _layouts(monitor: Monitor) -> list[Arrays]:
    return [named_arrays(state) for state in _first_by_stage(monitor)]


def pack(monitor: Monitor, arrays: Arrays, streams: np.ndarray) -> list[np.ndarray]:
    """Gather the states of (tiles, lanes) streams: a (tiles, numbers, lanes) array for a stage."""

    def of_stage(layout: Arrays) -> np.ndarray:
        parts = [
            arrays[name][streams].reshape(*streams.shape, one.size).swapaxes(1, 2)
            for name, one in layout.items()
        ]
        size = sum(part.shape[1] for part in parts)
        return np.concatenate(parts, axis=1, out=np.empty((len(streams), size, streams.shape[1])))

    return [of_stage(layout) for layout in _layouts(monitor)]


def unpack(monitor: Monitor, packed: list[np.ndarray], arrays: Arrays, streams: np.ndarray) -> None:
    """Spare lanes, which come last and repeat a stream, are left out."""
    used = len(np.unique(streams))
    for layout, numbers in zip(_layouts(monitor), packed, strict=True):
        start = 0
        for name, one in layout.items():
            part = numbers[:, start : start + one.size].swapaxes(1, 2)
            arrays[name][streams.ravel()[:used]] = part.reshape(streams.size, *one.shape)[:used]
            start += one.size


def _written(name: str, outputs: jax.Array, at: jax.Array, new: jax.Array) -> jax.Array:
    """A sparse output is left at zero unless a lane has set it. A branch would copy the array."""
    if name not in SPARSE:
        return outputs.at[at].set(new)
    times = jnp.any(new[0] != 0).astype(int)
    return jax.lax.fori_loop(0, times, lambda _, all_: all_.at[at].set(new), outputs)


@functools.partial(programs.jit, one_kernel=True)
def _advance(
    settings: Any, packed: Any, rows: Any, counts: Any, *, template: Template, ragged: bool
) -> Any:
    stage, lanes = template.filled(settings), packed.shape[-1]
    layout, structure = jax.tree.flatten(jax.eval_shape(stage.init))
    lengths = depending_on(settings, jnp.max(counts, axis=1))
    starts = jnp.cumsum(lengths) - lengths

    axis = (lanes,) if lanes > 1 else ()  # XLA would move an axis of one, by copying its array.
    spread = isinstance(stage, ColumnStage) and not axis and stage.columns >= columns.FEWEST
    take_row = functools.partial(stage.step_with, columns.over_columns) if spread else stage.step

    def state_of(numbers: jax.Array) -> Any:
        parts = jax.lax.split(numbers, [one.size for one in layout])
        leaves = [
            part.reshape((*one.shape, *axis)).astype(one.dtype)
            for part, one in zip(parts, layout, strict=True)
        ]
        return jax.tree.unflatten(structure, columns.as_lanes(leaves) if spread else leaves)

    def numbers_of(state: Any) -> jax.Array:
        leaves = jax.tree.leaves(columns.as_columns(state, stage.columns) if spread else state)
        parts = [leaf.reshape(leaf.size // lanes, lanes) for leaf in leaves]
        return jnp.concatenate(parts, dtype=packed.dtype)

    def of_one_lane(state: Any, row: jax.Array, active: jax.Array) -> Any:
        after, outputs = take_row(state, row)
        return select_state(active, after, state) if ragged else after, outputs

    @jax.jit  # Traced once, for the shapes and for the loop.
    def step(state: Any, row: jax.Array, active: jax.Array) -> Any:
        if axis:
            return over_lanes(of_one_lane)(state, row, active)
        after, outputs = of_one_lane(state, row[:, 0], active[0])
        return after, {name: each[..., None] for name, each in outputs.items()}

    def advance_tile(tile: Any, carry: Any) -> Any:
        def advance_row(index: jax.Array, carry: Any) -> Any:
            at = starts[tile] + index
            state, new = step(carry[0], *computed_once((rows[at], index < counts[tile])))
            return state, {name: _written(name, carry[1][name], at, new[name]) for name in new}

        packed, outputs = carry
        first = state_of(packed[tile]), outputs
        state, outputs = jax.lax.fori_loop(0, lengths[tile], advance_row, first)
        return packed.at[tile].set(numbers_of(state)), outputs

    shapes = jax.eval_shape(step, state_of(packed[0]), rows[0], counts[0] > 0)[1]
    outputs = jax.tree.map(lambda one: jnp.zeros((len(rows), *one.shape), one.dtype), shapes)
    if len(packed) == 1:
        return advance_tile(0, (packed, outputs))
    return jax.lax.fori_loop(0, jnp.sum(lengths > 0), advance_tile, (packed, outputs))


def advance(
    stage: Stage,
    shape: Shape,
    packed: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    device: Any,
) -> Arrays:
    """Advance some tiles in place, and return the outputs of each step.

    Args:
        packed: (tiles, numbers, lanes) states.
        rows: (steps, width, lanes): the steps of the first tile, then those of the next.
        counts: (tiles, lanes): how many of its tile's steps each lane takes.
    """

    def padded(array: np.ndarray, length: int) -> np.ndarray:
        if len(array) == length:
            return array
        result = np.zeros((length, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    arguments = padded(packed, shape.tiles), padded(rows, shape.steps), padded(counts, shape.tiles)
    template, settings = parted(stage)
    with jax.default_device(device):
        after, outputs = _advance(settings, *arguments, template=template, ragged=shape.ragged)
    packed[:] = after[: len(packed)]
    return {name: output[: len(rows)] for name, output in outputs.items()}
