"""The targets. Each bounds the ratio of two programs' times on the same work, in one run."""

import math
import re
from typing import NamedTuple

from clipsgd_jax.experiments.tables import Table


def _first(table: Table, column: str, name: str) -> Table:
    """The rows of that name. Of several versions of JAX, only the first has targets."""
    labels = [each for each in table.distinct(column) if re.sub(", jax .*", "", each) == name]
    return table.where(**{column: labels[0] if labels else name})


class Target(NamedTuple):
    """``over``'s time divided by ``under``'s is at ``least`` one number, or at ``most`` one."""

    title: str
    section: str
    work: str
    over: str
    under: str
    least: float = 0
    most: float = math.inf

    def ratio(self, table: Table) -> float:
        """NaN if it has not been measured."""
        group = _first(table.where(section=self.section), "work", self.work)
        over, under = (
            _first(group, "program", name)["seconds"] for name in (self.over, self.under)
        )
        return float(over[0] / under[0]) if len(over) and len(under) else math.nan


class Spread(NamedTuple):
    """A work's time on the slowest version of JAX is at ``most`` a multiple of that on the best."""

    work: str
    least: float = 0
    most: float = 2.5

    @property
    def title(self) -> str:
        return f"{self.work}: the slowest version of JAX over the fastest"

    def ratio(self, table: Table) -> float:
        times = table.where(section="versions", work=self.work)["seconds"]
        return float(times.max() / times.min()) if len(times) > 1 else math.nan


def _start(title: str, program: str, most: float) -> Target:
    title = f"{title}, over `import jax`"
    return Target(title, "first", "first call", program, "import jax", most=most)


def _command(title: str, program: str, most: float) -> Target:
    title = f"{title}, over `import jax`"
    return Target(title, "commands", "start-up", program, "import jax", most=most)


def _event(title: str, work: str, program: str) -> Target:
    title = f"One event: {title} over river's `HalfSpaceTrees`"
    return Target(title, "events", work, program, "river's HalfSpaceTrees", most=3)


def _peer(title: str, section: str, work: str, peer: str, ours: str, least: float) -> Target:
    return Target(f"{title}: {peer} over `{ours}`", section, work, peer, ours, least=least)


TARGETS: list[Target | Spread] = [
    Spread("cs.track"),
    Spread("cs.track with dates"),
    Spread("cs.regress"),
    Spread("cs.classify"),
    Spread("cs.track, 38 joint columns"),
    _start("A first `cs.track`", "cs.track, empty cache", 4),
    _start("The same in a second process", "cs.track, cached", 2.5),
    _start("A first `cs.regress`", "cs.regress, empty cache", 6),
    _start("A first `cs.classify`", "cs.classify, empty cache", 6),
    Target(
        "Nearby widths share a program: 11 features over 10, with the cache of 10",
        "first",
        "first call",
        "cs.regress, one feature more",
        "cs.regress, cached",
        most=1.25,
    ),
    _peer("4,096 series, no times", "track", "4,096 series", "river", "cs.track", 5),
    _peer(
        "1,024 hourly series", "track", "1,024 hourly series", "river's HoltWinters", "cs.track", 3
    ),
    Target(
        "`period=20_000` over `period=200`",
        "periods",
        "one series",
        "cs.track, period=20_000",
        "cs.track, period=200",
        most=1.5,
    ),
    _peer("10 features", "tables", "10 features", "river", "cs.regress", 4),
    _peer(
        "38 joint columns", "tables", "38 columns, joint", "river's HalfSpaceTrees", "cs.track", 5
    ),
    _peer(
        "Ten million rows, `--period 0`", "files", "--period 0", "river", "clipsgd track --by", 5
    ),
    _peer("Ten million rows, cycles", "files", "with cycles", "river", "clipsgd track --by", 2),
    _peer("The mean sweep", "sweeps", "mean sweep", "numba", "cs.sweep", 2.5),
    _peer("The mean sweep", "sweeps", "mean sweep", "plain vmaps", "cs.sweep", 2.5),
    Target(
        "`clipsgd reproduce synthetic`, over release 0.1.0",
        "reproduce",
        "reproduce synthetic",
        "today",
        "release 0.1.0",
        most=0.75,
    ),
    _event("`cs.Tracker`", "one value", "cs.Tracker"),
    _event("`cs.Tracker` with keys", "one value", "cs.Tracker, 1,000 keys"),
    _event("`cs.Tracker` with dates", "one value", "cs.Tracker, dates"),
    _event("`cs.Regressor`", "8 features", "cs.Regressor"),
    _event("`cs.Classifier`", "8 features", "cs.Classifier"),
    _command("`clipsgd --help`", "clipsgd --help", 0.25),
    _command("`clipsgd track` on 1,000 rows", "clipsgd track, 1,000 rows", 1.5),
]
