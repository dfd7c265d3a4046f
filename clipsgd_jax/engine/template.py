"""Parts a monitor's constants, which are compiled in, from the numbers that a user can set.

A monitor has some two hundred constants. Folding them makes a program quicker to compile and to
call, while a new setting still compiles nothing.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.protocol import SETTABLE


class Template(NamedTuple):
    structure: Any
    leaves: tuple[float | None, ...]  # None in the place of each setting.

    def filled(self, settings: tuple[Any, ...]) -> Any:
        given = iter(settings)
        return self.structure.unflatten(next(given) if one is None else one for one in self.leaves)


def depending_on(settings: tuple[Any, ...], array: jax.Array) -> jax.Array:
    """The same array, by way of every setting, none of which is ever NaN.

    Before 0.12, XLA aborts the process if it has simplified away all uses of a kernel's argument.
    """
    if jax.__version_info__ >= (0, 12):
        return array
    return jnp.where(jnp.any(jnp.isnan(jnp.array(settings))), 0, array)


@functools.lru_cache(maxsize=64)
def parted(method: Any) -> tuple[Template, tuple[float, ...]]:
    named, structure = jax.tree.flatten_with_path(method)
    marked = [(getattr(path[-1], "name", None) in SETTABLE, leaf) for path, leaf in named]
    template = Template(structure, tuple(None if settable else leaf for settable, leaf in marked))
    return template, tuple(leaf for settable, leaf in marked if settable)
