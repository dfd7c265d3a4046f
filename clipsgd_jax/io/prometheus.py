"""A saved reply of Prometheus's query API, as a row for each sample, in time order."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.io.inputs import Mark
from clipsgd_jax.io.layout import require_few_columns
from clipsgd_jax.io.records import text_array, to_numpy
from clipsgd_jax.io.source import Source
from clipsgd_jax.io.stored import StoredInput

MAX_REPLY_BYTES = 128 << 20
_OPENING = re.compile(
    rb"(?:[#/`][^\n]*\n)*+"  # Remarks above it are an error, but one that should be named.
    rb'\s*\{(?:.*?"data"\s*:\s*\{\s*"(?:resultType"|result"\s*:\s*\[\s*\{\s*"(?:metric|values)")'
    rb'|\s*"status"\s*:\s*"error"\s*,\s*"errorType")',
    re.DOTALL,
)


def is_reply(start: bytes) -> bool:
    return bool(_OPENING.match(start))


def _series_name(labels: dict[str, str]) -> str:
    """As Prometheus writes it, such as up{job="web"}. An empty label is the same as none."""
    pairs = sorted((name, value) for name, value in labels.items() if name != "__name__" and value)
    inside = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)
    return labels.get("__name__", "") + f"{{{inside}}}"


def _reply(source: Source, give_up: Callable[[], bool]) -> Any:
    pieces, size = [], 0
    while size <= MAX_REPLY_BYTES and (source.buffer or not source.ended):
        if not source.fill(1 << 20) and not source.ended and give_up():
            raise KeyboardInterrupt
        pieces.append(source.buffer)
        size += len(source.buffer)
        source.consume(len(source.buffer))
    if size > MAX_REPLY_BYTES:
        raise ValueError(
            f"{source.name} passes the limit of {MAX_REPLY_BYTES >> 20} MiB for a Prometheus "
            "reply; ask for several shorter ranges"
        )
    try:
        return json.loads(b"".join(pieces), parse_float=str, parse_int=str, parse_constant=str)
    except UnicodeError:
        raise ValueError(f"{source.name} is not UTF-8 text; name its --encoding") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{source.name} is not one whole Prometheus reply ({error}); save each to its own file"
        ) from None


class PrometheusInput(StoredInput):
    """The key is ``series``, which holds all the labels. Each label is a column too."""

    def __init__(self, source: Source, give_up: Callable[[], bool]) -> None:
        self.name, reply = source.name, _reply(source, give_up)
        self.presets = {"time": "timestamp", "key": "series", "columns": ["value"]}
        try:
            self._take(reply)
        except (KeyError, TypeError, AttributeError, IndexError, pa.ArrowException) as error:
            raise ValueError(f"{self.name} is not a Prometheus range reply ({error!r})") from None
        self._names = ["timestamp", "value", "series", *self._labels]
        super().__init__(source.name, self._names, len(self._owners))

    def _take(self, reply: Any) -> None:
        if reply.get("status") == "error":
            raise ValueError(f"{self.name} holds an error from Prometheus: {reply['error'][:300]}")
        self._warnings = [f"Prometheus warns: {each[:300]}" for each in reply.get("warnings") or ()]
        kind, result = reply["data"]["resultType"], reply["data"]["result"] or []
        if kind not in ("matrix", "vector"):
            raise ValueError(f"{self.name} holds a {kind}, not the series of a range query")
        if any("histograms" in each or "histogram" in each for each in result):
            raise ValueError(f"{self.name} holds histograms; query a histogram_quantile of them")
        samples = [each["values"] if kind == "matrix" else [each["value"]] for each in result]
        times, values = (
            pa.array([pair[place] for each in samples for pair in each], pa.string()).fill_null("")
            for place in (0, 1)
        )
        order = np.argsort(to_numpy(times.cast(pa.float64())), kind="stable")
        self._samples = [times.take(order), values.take(order)]
        self._owners = np.repeat(np.arange(len(result)), list(map(len, samples)))[order]
        labels = [each["metric"] for each in result]
        self._labels = sorted({name for each in labels for name in each})
        require_few_columns(len(self._labels))
        self._by_series = [text_array(list(map(_series_name, labels)))]
        self._by_series += [
            text_array([each.get(name, "") for each in labels]) for name in self._labels
        ]

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self._owners), size):
            owners = self._owners[start : start + size]
            columns = [each.slice(start, size) for each in self._samples]
            yield pa.record_batch(
                columns + [each.take(owners) for each in self._by_series], self._names
            )

    def resume(self, marks: list[Mark]) -> Mark | None:
        """A reply that starts alike but has other series is new, and its overlap is skipped."""
        with contextlib.suppress(ValueError):
            return super().resume(marks)
        return None

    def notes(self) -> list[str]:
        return self._warnings
