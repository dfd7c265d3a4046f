"""A stream's state as a stored document and arrays, and back, whichever release stored it."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.engine.paged import Paged
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.io import checkpoint
from clipsgd_jax.state import format1, parts
from clipsgd_jax.state.held import StreamState


def pack(state: StreamState) -> tuple[dict[str, Any], list[np.ndarray]]:
    summary = parts.summarise(state.arrays)
    stream: dict[str, Any] = {
        "settings": dataclasses.asdict(state.settings),
        "revisions": {part: parts.PARTS[part].revision for part in parts.parts_in(state.arrays)},
        "names": list(state.arrays),
        "summary": list(summary),
    }
    if state.key_numbers is not None:
        stream["keys"] = state.listed_keys()
    arrays = [*state.arrays.values(), *summary.values()]
    # A paged array stands as the mask of its pages. Their contents follow all the other arrays.
    paged = [at for at, array in enumerate(arrays) if isinstance(array, Paged)]
    stream["paged"] = [[at, arrays[at].shape[-1]] for at in paged]
    for at in paged:
        arrays[at], contents = arrays[at].stored()
        arrays.append(contents)
    return {"stream": stream}, arrays


def _with_pages(stored: list[Any], paged: list[list[int]]) -> list[Any]:
    count = len(stored) - len(paged)
    arrays = stored[:count]
    for (at, length), contents in zip(paged, stored[count:], strict=True):
        arrays[at] = Paged.from_stored(arrays[at], contents, length)
    return arrays


def _rebuild(document: dict[str, Any], stored: list[np.ndarray]) -> tuple[StreamState, list[str]]:
    """The state, and the parts of it that were started from the summary."""
    stream = document["stream"]
    settings, count = Settings.from_json(stream["settings"]), len(stream["names"])
    stored = _with_pages(stored, stream.get("paged", []))
    arrays = dict(zip(stream["names"], stored[:count], strict=True))
    if document["version"] == 1:
        arrays, revisions, summary = format1.migrate(settings.kind, arrays)
    else:
        revisions = stream["revisions"]
        summary = dict(zip(stream["summary"], stored[count:], strict=True))
    whole, started = {"params": arrays["params"]}, []
    if settings.kind != "track":
        whole["params"] = parts.with_spares(arrays["params"], settings, after=1)
    for part in parts.parts_in(summary):
        if revisions.get(part) != parts.PARTS[part].revision:
            whole |= parts.start(part, settings, summary)
        if parts.PARTS[part].keeps(revisions.get(part)):
            whole |= {name: each for name, each in arrays.items() if parts.owner(name) == part}
        else:
            started.append(part)
    numbers = {key: at for at, key in enumerate(stream["keys"])} if "keys" in stream else None
    if numbers is not None and len(numbers) != settings.keys:
        raise ValueError(f"it names {len(numbers)} of its {settings.keys} keys")
    return StreamState(settings, whole, numbers), started


def unpack(
    path: Path, document: dict[str, Any], stored: list[np.ndarray], say: Callable[[str], None]
) -> StreamState:
    """Resume each part exactly if its revision is today's, and otherwise from the summary."""
    try:
        state, started = _rebuild(document, stored)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise checkpoint.damaged(path, f"its arrays do not fit its settings: {error!r}") from None
    if started:
        say(
            f"{path} was saved by another version of the method: it carries on from the stored "
            f"summary of its {', '.join(started)}"
        )
    return state


def for_pickle(state: StreamState) -> tuple[dict[str, Any], list[np.ndarray]]:
    document, arrays = pack(state)
    return document | {"version": checkpoint.VERSION}, arrays


def unpickle(document: dict[str, Any], stored: list[np.ndarray]) -> StreamState:
    """Pickles name this function, so it must keep its name and its module."""
    if document["version"] > checkpoint.VERSION:
        raise ValueError("the pickled state is newer than this release; upgrade clipsgd-jax")
    arrays = [np.require(array, requirements="W") for array in stored]  # Buffers may be lent.
    return unpack(Path("the pickle"), document, arrays, logging.getLogger("clipsgd_jax").warning)
