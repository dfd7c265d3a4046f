"""The names under which earlier releases stored what today's states hold."""

import re

RETIRED = ("level.overlap",)
"""Stored arrays that held no information: this one was always one."""
# Each field comes after the one that holds it. A summary's names never change.
_FIELDS = {
    "gate.burden": "gate.tail_power",
    "gate.doubt": "gate.far_run",
    "gate.calm": "gate.quiet_run",
    "gate.novelty": "gate.change_share",
    "gate.sparks": "gate.departures",
    "gate.spark_size": "gate.least_departure",
    "clock.doubt": "clock.review",
    "cycles.hand": "cycles.current",
}
# The smoothers were once a series' only expert, so their arrays were not under their name.
_SMOOTHERS = re.compile(
    r"^(forecaster\.experts)\."
    r"(last|quick|slow|damped|trend|damped_slope|slope|scale|length|rows|changes|weights)$"
)
_FORMER = re.compile(rf"\b(?:{'|'.join(map(re.escape, _FIELDS))})\b")


def renamed(path: str) -> str:
    """Today's name for a stored array's dotted path.

    >>> renamed("level.gate.calm"), renamed("forecaster.experts.last")
    ('level.gate.quiet_run', 'forecaster.experts.smoothers.last')
    """
    return _FORMER.sub(lambda match: _FIELDS[match[0]], _SMOOTHERS.sub(r"\1.smoothers.\2", path))
