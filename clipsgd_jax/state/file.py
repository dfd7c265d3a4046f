"""``save`` and ``load``: states as versioned files of plain arrays, with no pickle."""

import logging
import os
from pathlib import Path
from typing import Any

from clipsgd_jax.io import checkpoint
from clipsgd_jax.state import streams, trees
from clipsgd_jax.state.streams import StreamState


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write a state to a file, atomically: a crash leaves the old file or the new one.

    ``state`` is the ``.state`` of ``track``, ``regress`` or ``classify``, or any pytree of
    arrays, such as the state of an estimator.
    """
    if isinstance(getattr(state, "state", None), StreamState):
        raise TypeError("save takes a result's .state, not the whole result")
    pack = streams.pack if isinstance(state, StreamState) else trees.pack
    checkpoint.write(Path(path), *pack(state))


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Read a state that ``save`` or the command's ``--state`` wrote. Arrays come back as NumPy.

    Where the method has changed since, the state carries on from its stored summary, and the
    logger "clipsgd_jax" says so.

    Args:
        like: a pytree of the same structure, such as ``estimator.init(params)``. It is needed
            only for containers other than dicts, lists, tuples, named tuples and dataclasses.

    Raises:
        ValueError: if the file is damaged, has a newer format, or does not fit ``like``.
    """
    document, arrays = checkpoint.read(Path(path))
    if "stream" in document:
        return streams.unpack(
            Path(path), document, arrays, logging.getLogger("clipsgd_jax").warning
        )
    if "tree" not in document:
        raise ValueError(f"{path} was saved before any row was read, and holds no state yet")
    return trees.unpack(Path(path), document["tree"], arrays, like)
