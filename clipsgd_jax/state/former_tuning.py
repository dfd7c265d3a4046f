"""Self-tuning states of formats 1 and 2, whose method was a bank of experts with a gate.

The parameters are stored beside such a state, or by the user. Three of the bank's numbers carry
over: the size of a gradient, the step that it took, and how many rows it remembered.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from clipsgd_jax.estimators.tuning.method import Method, MethodState
from clipsgd_jax.estimators.tuning.self_tuning import SelfTuningState
from clipsgd_jax.estimators.tuning.transformation import TunedState
from clipsgd_jax.stats.gate import PATIENCE

_INNER_CLASSES = ("LevelState", "LinearState", "LogisticState", "GeneralState")
_ROOT_MEAN_SQUARE = (np.pi / 2) ** 0.5  # Of Gaussian noise, over the mean size that the gate held.
_LOGISTIC_STEP = 3.0  # That form's step for features of length one, at a rate of one.


def is_former(outline: dict[str, Any]) -> bool:
    """Whether the stored outline of one of our classes is that of a former state."""
    inner = outline["fields"].get("inner")
    return isinstance(inner, dict) and inner.get("class", [""])[-1] in _INNER_CLASSES


def _arrays(outline: Any, leaves: list[Any], path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(outline, int):
        yield path.removeprefix("."), leaves[outline]
    elif outline is not None:
        for field, child in outline["fields"].items():
            yield from _arrays(child, leaves, f"{path}.{field}")


def rebuilt(
    outline: dict[str, Any], leaves: list[Any], build: Callable[[Any, list[Any]], Any]
) -> SelfTuningState | TunedState:
    """Today's state for a former outline. The optax form knew its parameters as one flat vector."""
    fields = outline["fields"]
    old = dict(_arrays(fields["inner"], leaves))
    params = build(fields["params"], leaves) if "params" in fields else old["bank.center"]
    init = Method(None, None, PATIENCE).init
    for _ in range(old[f"{_bank(old)}.gains"].ndim - 1):  # The states of a vmap.
        init = jax.vmap(init)
    with jax.enable_x64(old[f"{_bank(old)}.gains"].dtype == np.float64):
        inner = _carried_over(init(params), old)
    if "params" in fields:
        return SelfTuningState(params, inner)
    return TunedState(build(fields["memory"], leaves), inner)


def fitted(stored: dict[str, Any], like: Any) -> dict[str, Any]:
    """Stored arrays by their paths, with a former state's replaced by those that fit ``like``."""
    for keys, node in jax.tree.leaves_with_path(like, lambda each: isinstance(each, MethodState)):
        place = f"{jax.tree_util.keystr(keys)}."
        if isinstance(node, MethodState) and f"{place}tuner.scale" not in stored:
            old = {k.removeprefix(place): v for k, v in stored.items() if k.startswith(place)}
            if f"{_bank(old)}.gains" in old:
                new = jax.tree.leaves_with_path(_carried_over(node, old))
                stored = {k: v for k, v in stored.items() if not k.startswith(place)}
                stored |= {jax.tree_util.keystr(keys + path): leaf for path, leaf in new}
    return stored


def _bank(old: Mapping[str, np.ndarray]) -> str:
    return "bank" if "bank.gains" in old else "weights.slopes"


def _carried_over(new: MethodState, old: Mapping[str, np.ndarray]) -> MethodState:
    """Put what a former state knew into a new one. ``old`` has its arrays by their inner paths."""
    bank = _bank(old)
    gain = np.sum(old[f"{bank}.gains"] * old[f"{bank}.weights"], axis=-1)
    memory, size = 1 + 1 / gain, _ROOT_MEAN_SQUARE * old.get("gate.scale", np.ones_like(gain))
    step, judged = 1 / memory, None
    with np.errstate(divide="ignore", invalid="ignore"):
        if "curvature" in old:
            step = step / old["curvature"]
            memory = memory / np.maximum(old["crossing"], old["overlap"])
        elif "weights.length" in old:
            length, features = old["weights.length"], old[f"{bank}.center"].shape[gain.ndim]
            step, memory, size = step / length**2, memory * features, size * length
            if "trust" in old:
                step, size, judged = _LOGISTIC_STEP * step, length / 2, length
        stride = step * memory * size
    started = np.isfinite(stride) & (stride > 0)
    rows = np.maximum(memory, old.get("gate.age", old.get("seen", 0)))

    def put(value: Any, like: jax.Array) -> Any:
        """The value wherever the former state had seen enough rows to have one."""
        axes = tuple(range(gain.ndim, max(like.ndim, gain.ndim)))
        chosen = np.where(np.expand_dims(started, axes), np.expand_dims(value, axes), like)
        return chosen.astype(like.dtype)

    tuner, screen, search = new.tuner, new.tuner.screen, new.tuner.search
    screen_scale = put(size if judged is None else judged, screen.scale)
    tuner = tuner._replace(
        scale=put(size, tuner.scale),
        screen=screen._replace(rows=put(rows, screen.rows), scale=screen_scale),
        copies=tuner.copies._replace(gains=put(1 / memory, tuner.copies.gains)),
        search=search._replace(stride=put(stride, search.stride), age=put(rows, search.age)),
    )
    return jax.device_get(new._replace(tuner=tuner))
