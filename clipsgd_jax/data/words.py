"""What text means, in a file and in memory alike: which words are missing, and which are the same.

| Text as | Is the same whatever its            |
|---------|-------------------------------------|
| A key   | Padding and Unicode form (NFC)      |
| A label | Padding, case and glyphs (NFKC)     |
| A value | The same, and may be a missing word |
"""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np

MISSING = frozenset(
    {"", "-", "--", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nil", "none", "null", "\\n"}
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def key_spelling(key: str) -> str:
    """The form in which keys are compared. A key is a name, so case matters and none is missing."""
    return unicodedata.normalize("NFC", key).strip()


def label_text(label: str) -> str:
    """A label as it is shown: without padding, and with full-width letters as ordinary ones."""
    return unicodedata.normalize("NFKC", label).strip()


def text_hash(text: str) -> float:
    """A text value as a number that is the same in every process and release; NaN if missing.

    It has 48 bits, which a float64 holds exactly.
    """
    folded = label_text(text).casefold()
    if folded in MISSING:
        return np.nan
    digest = hashlib.blake2b(folded.encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest))


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    return np.array([text_hash(text) for text in texts], float)
