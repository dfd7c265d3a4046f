"""Names and counts as messages and pictures show them."""


def printable(text: str) -> str:
    """Spell out control codes, which a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count != 1 else ''}"


def series_name(name: str, key: str | None) -> str:
    return name if key is None else f"{name} [{key}]"
