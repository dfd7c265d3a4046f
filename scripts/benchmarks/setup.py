"""What every section is told about the run."""

from typing import Any, NamedTuple

Row = dict[str, Any]


class Setup(NamedTuple):
    """
    Attributes:
        pythons: an interpreter for each version of JAX. The first is this one.
        trial: only check that the programs run, on less data.
    """

    pythons: dict[str, str]
    trial: bool

    def rows(self, count: int) -> int:
        return max(count // 100, 100) if self.trial else count
