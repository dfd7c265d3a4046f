"""Text values as numbers that are the same in every process and every release."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """48-bit hashes, which a float64 holds exactly. Case and padding do not matter; "" is NaN."""

    def number(text: str) -> float:
        folded = unicodedata.normalize("NFKC", text).strip().casefold().encode(errors="replace")
        return int.from_bytes(hashlib.blake2b(folded, digest_size=6).digest()) if folded else np.nan

    return np.array([number(text) for text in texts], float)
