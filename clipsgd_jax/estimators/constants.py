"""A method's constants by name, so that they can be set, swept and differentiated."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import jax

from clipsgd_jax.core.checks import path_named, require, spelling_hint
from clipsgd_jax.core.protocol import SETTABLE
from clipsgd_jax.core.pytree import PyTree, Scalar, named

Constants = dict[str, Scalar]
_Method = TypeVar("_Method")


def _name(path: str) -> str:
    """A constant's path, without the wrappers around the parts."""
    return re.sub(r"^((predictor|alarms|scorer|each)\.)*", "", path)


def _field(path: str) -> str:
    return path.rpartition(".")[2]


def _full_name(name: str, names: list[str]) -> str:
    if (path := path_named(name, names)) is None:
        hint = spelling_hint(_field(name), names)
        raise ValueError(f"there is no constant {name!r}{hint}; an estimator's .constants has all")
    return path


def completed(given: Mapping[str, Scalar], method: PyTree) -> Constants:
    """All of a method's constants. A given one is named by any end of its dotted path."""
    constants: Constants = {
        _name(path): float(value)
        for path, value in named(method).items()
        if _field(path) not in SETTABLE
    }
    for name, value in given.items():
        require(name, value, lambda number: (number == number) & (number.ndim == 0), "one number")
        full = name if name in constants else _full_name(name, list(constants))
        constants[full] = float(value) if isinstance(value, int) else value
    return constants


def filled(method: _Method, constants: Constants, **options: Any) -> _Method:
    """The method with these constants, and with each option in every field of its name."""
    leaves = [
        options.get(_field(path), constants.get(_name(path), value))
        for path, value in named(method).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(method), leaves)
