"""The blocks that hold a problem's rows. Rows in memory are one block; a partition is another.

Whatever is computed from rows is written for a block, and only its summaries are put together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol

from ppmle.arrays import Array, Indices
from ppmle.problem.rows.groups import ClusterTotals, group_codes, groupings

if TYPE_CHECKING:
    # A problem and its blocks refer to each other.
    from ppmle.problem.problem import Problem


class Block(Protocol):
    """Some rows, as the process that holds them sees them."""

    @property
    def problem(self) -> "Problem":
        """That of these rows alone."""

    @property
    def number(self) -> int: ...

    @property
    def is_whole(self) -> bool:
        """Whether it has all the rows, in which case its labels are codes that count from 0."""

    def labels(self, grouping: Any) -> Array:
        """The group of each row of the likelihood, by one of ``Blocks.groupings``."""


class Blocks(Protocol):
    """All the rows of a problem."""

    @property
    def n_rows(self) -> int: ...

    @property
    def is_mixture(self) -> bool: ...

    def map[T](self, function: Callable[[Block], T]) -> list[T]:
        """The function of each block, in order, computed where the block lies."""

    def groupings(self, groups: Any) -> list[Any]:
        """The one or more ways of grouping the rows that a user's ``groups=`` gives."""

    def map_clusters[T](
        self,
        totals: Callable[[Block], list[ClusterTotals]],
        summary: Callable[[list[ClusterTotals]], T],
    ) -> list[T]:
        """The summary of each of some batches, in which every cluster is whole and occurs once.

        ``totals`` gives what a block adds to its clusters, for several groupings at a time.
        """


@dataclass(frozen=True, eq=False)
class InMemory:
    """The rows of an ordinary problem: both a ``Block`` and all of its ``Blocks``."""

    problem: "Problem"
    number = 0
    is_whole = True

    def labels(self, grouping: Callable[[], Indices]) -> Indices:
        return grouping()

    @property
    def n_rows(self) -> int:
        graph = self.problem.graph
        return max(graph.nobs or 0, sum(term.n_rows for term in graph.terms))

    @property
    def is_mixture(self) -> bool:
        return any(term.is_mixture for term in self.problem.graph.terms)

    def map[T](self, function: Callable[[Block], T]) -> list[T]:
        return [function(self)]

    def groupings(self, groups: Any) -> list[Callable[[], Indices]]:
        """Each is lined up with the rows once, when it is first used."""
        graph, likelihood = self.problem.graph, self.problem.likelihood
        return [
            cache(partial(group_codes, graph, likelihood, way)) for way in groupings(graph, groups)
        ]

    def map_clusters[T](
        self,
        totals: Callable[[Block], list[ClusterTotals]],
        summary: Callable[[list[ClusterTotals]], T],
    ) -> list[T]:
        return [summary(totals(self))]
