"""Column names: telling them apart, and finding the one that a user means."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Iterable

from clipsgd_jax.data.wording import listed


def fold(name: str) -> str:
    """What names are compared by: ``Latency Ms`` finds ``latency_ms``."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the empty names, and tell repeated ones apart."""
    names = [name or f"column_{index}" for index, name in enumerate(names, 1)]
    taken, counts, result = set(names), collections.Counter[str](), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
    return result


def find(name: str, names: list[str]) -> str:
    """The column that a user means, whatever its case and padding."""
    similar = [name] if name in names else [each for each in names if fold(each) == fold(name)]
    if len(similar) == 1:
        return similar[0]
    close = similar or difflib.get_close_matches(name, names, 1)
    hint = f" (did you mean {' or '.join(map(repr, close))}?)" if close else ""
    raise ValueError(f"there is no column {name!r}{hint}; the columns are {listed(names)}")


def find_all(wanted: list[str], names: list[str]) -> list[str]:
    """Look up names that were given apart, or joined by commas."""
    known = set(names)
    parts = [part for each in wanted for part in ([each] if each in known else each.split(","))]
    return list(dict.fromkeys(part if part in known else find(part, names) for part in parts))
