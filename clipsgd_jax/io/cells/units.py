"""Units that differ only in scale, such as ms and s, or K and none."""

import functools
import unicodedata
from fractions import Fraction

_LARGE = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}
_SMALL = {"m": Fraction(1, 10**3), "μ": Fraction(1, 10**6), "u": Fraction(1, 10**6)}
_SMALL |= {"n": Fraction(1, 10**9)}
# A lone B may be bytes or billions, and a lone m thousandths or millions, so neither is here.
_COUNTS = _LARGE | _BINARY | {"Mil": 10**6, "Bil": 10**9, "bn": 10**9, "Tri": 10**12}
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= {"d": 86_400, "day": 86_400, "week": 604_800}
_DATA = ["B", "b", "bit", "B/s", "b/s", "bit/s", "bps", "Bps"]
_PHYSICAL = ["Hz", "W", "Wh", "V", "VA", "A", "Ah", "J", "g", "m", "m/s", "Pa", "L", "l"]
_RATES = ["ops", "ops/s", "req/s", "rps", "io/s", "iops", "p/s", "pps", "c/s", "rd/s", "wr/s"]


def _joined(prefixes: dict, base: str) -> dict[str, Fraction]:
    return {prefix + base: size for prefix, size in prefixes.items()}


# Each holds the units of one quantity. They are listed, since mph is no thousandth of a "ph".
_QUANTITIES: list[dict] = [
    _COUNTS,
    _SECONDS
    | {f"{name}s": size for name, size in _SECONDS.items() if name[1:]}
    | _joined(_SMALL, "s"),
    *(_joined(_LARGE | {"P": 10**15} | _BINARY, base) for base in _DATA),
    *(_joined(_LARGE | _SMALL | {"c": Fraction(1, 100)}, base) for base in _PHYSICAL),
    *(_joined(_LARGE, base) for base in _RATES),
    *({sign + name: size for name, size in _COUNTS.items()} for sign in "$€£¥₹"),
]


@functools.lru_cache(1024)
def ratio(unit: str, to: str) -> Fraction | None:
    """What to multiply by, or None if the units are not of one quantity.

    >>> ratio("GiB", "MiB"), ratio("K", ""), ratio("kg", "m")
    (Fraction(1024, 1), Fraction(1000, 1), None)
    """
    unit, to = (unicodedata.normalize("NFKC", each).replace(" ", "") for each in (unit, to))
    if unit == to:
        return Fraction(1)
    found = (Fraction(each[unit]) / each[to] for each in _QUANTITIES if unit in each and to in each)
    return next(found, None)
