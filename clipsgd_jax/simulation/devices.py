"""Share independent pieces of work among devices, on one host or several."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from clipsgd_jax.core.cores import cores
from clipsgd_jax.core.pytree import PyTree

_SPLIT = PartitionSpec("items")


def _mesh(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), ("items",), axis_types=(AxisType.Auto,))


def map_on(
    devices: Sequence[Any],
    function: Callable[[PyTree, PyTree], PyTree],
    shared: PyTree,
    items: PyTree,
) -> PyTree:
    """Inside ``jit``, stack ``function(shared, item)`` for each item on the leading axis.

    Each device takes an equal share, one item at a time. Nothing passes between devices.
    """

    def each(shared: PyTree, items: PyTree) -> PyTree:
        return jax.lax.map(lambda item: function(shared, item), items)

    return jax.shard_map(
        each,
        mesh=_mesh(devices),
        in_specs=(PartitionSpec(), _SPLIT),
        out_specs=_SPLIT,
        check_vma=False,
    )(shared, items)


def threads_for(devices: Sequence[Any]) -> int:
    """How many calls to make at once. A scan keeps one core busy, and JAX sees one CPU device."""
    return cores() if len(devices) == 1 and devices[0].platform == "cpu" else 1


def spans_hosts(devices: Sequence[Any]) -> bool:
    return len({device.process_index for device in devices}) > 1


def _collect(outputs: PyTree) -> PyTree:
    """Wait for the outputs of ``map_on``, and give every process all of them as NumPy arrays."""
    jax.block_until_ready(outputs)
    if all(leaf.is_fully_addressable for leaf in jax.tree.leaves(outputs)):
        return jax.device_get(outputs)
    try:
        return multihost_utils.process_allgather(outputs, tiled=True)
    except (RuntimeError, ValueError) as error:
        raise ConnectionError(
            f"process {jax.process_index()} lost contact with another process of this sweep. "
            "Start them all again; with a checkpoint, finished batches are not repeated."
        ) from error


def call_each(program: Callable[..., PyTree], calls: Sequence[tuple[Any, ...]]) -> PyTree:
    """Make calls to a compiled ``map_on`` side by side, and join their outputs as NumPy arrays."""
    if len(calls) == 1:
        return _collect(program(*calls[0]))
    wide = jax.dtypes.canonicalize_dtype(float) == np.float64

    def call(arguments: tuple[Any, ...]) -> PyTree:
        with jax.enable_x64(wide):  # The setting belongs to a thread.
            return _collect(program(*arguments))

    with ThreadPoolExecutor(len(calls)) as pool:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pool.map(call, calls))


def _across_hosts(
    devices: Sequence[Any], combine: Callable[[jax.Array], jax.Array], value: np.ndarray
) -> np.ndarray:
    """Give every process ``combine`` of all their values, stacked in the order of the processes.

    One device speaks for each. JAX's own helpers need all hosts to have equally many.
    """
    speakers = {device.process_index: device for device in devices}
    mesh = _mesh([speakers[process] for process in sorted(speakers)])
    stacked = jax.make_array_from_callback(
        (len(speakers), *value.shape), NamedSharding(mesh, _SPLIT), lambda _: value[None]
    )
    combined = jax.jit(combine, out_shardings=NamedSharding(mesh, PartitionSpec()))(stacked)
    return np.array(combined.addressable_data(0), value.dtype)


def _first(stacked: jax.Array) -> jax.Array:
    return stacked[0]


def require_agreement(devices: Sequence[Any], description: str) -> None:
    """Fail every process unless all describe their work alike."""
    digest = np.frombuffer(hashlib.sha256(description.encode()).digest(), np.uint8)
    if _across_hosts(devices, lambda stacked: (stacked != stacked[:1]).any(), digest):
        raise ValueError("every process must call sweep with the same arguments")


def from_first_process(
    devices: Sequence[Any], compute: Callable[[], PyTree], template: PyTree
) -> PyTree:
    """Run ``compute`` on process 0, and give all processes its result, or fail them all."""
    failure, result = None, template
    if jax.process_index() == 0:
        try:
            result = compute()
        except (OSError, ValueError) as error:
            failure = error
    if _across_hosts(devices, _first, np.array(failure is not None)):
        raise failure or ValueError("process 0 could not read the checkpoint; see its message")
    return jax.tree.map(lambda leaf: _across_hosts(devices, _first, leaf), result)
