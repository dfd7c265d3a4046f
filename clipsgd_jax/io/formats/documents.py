"""JSON that is one document, and so must be read to its end before any row is known."""

import json
from collections.abc import Callable
from typing import Any

from clipsgd_jax.io.formats.source import ByteSource


def load(
    source: ByteSource,
    give_up: Callable[[], bool],
    what: str,
    limit: int,
    advice: str,
    **hooks: Any,
) -> Any:
    """Parse all of a source, with numbers as they were typed.

    ``what`` names the kind of document, and ``advice`` says what to do if it passes the ``limit``.
    """
    pieces, size = [], 0
    while size <= limit and (source.buffer or not source.ended):
        if not source.fill(1 << 20) and not source.ended and give_up():
            raise KeyboardInterrupt
        pieces.append(source.buffer)
        size += len(source.buffer)
        source.consume(len(source.buffer))
    if size > limit:
        raise ValueError(
            f"{source.name} passes the limit of {limit >> 20} MiB for a {what}; " + advice
        )
    try:
        text = b"".join(pieces)
        return json.loads(text, parse_float=str, parse_int=str, parse_constant=str, **hooks)
    except UnicodeError:
        raise ValueError(f"{source.name} is not UTF-8 text; name its --encoding") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{source.name} is not one whole {what} ({error}); each needs a file of its own, "
            "with nothing around it"
        ) from None
