"""The partitions as the blocks of a problem."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ppmle.errors import ModelError
from ppmle.fitting.partitions.collection import Collection
from ppmle.problem.blocks import Block
from ppmle.problem.groups import MOST_GROUPINGS, ClusterTotals

type Totals = list[ClusterTotals]


@dataclass(frozen=True, eq=False)
class PartitionedBlocks:
    partitions: Collection
    n_rows: int
    is_mixture: bool

    def map[T](self, function: Callable[[Block], T]) -> list[T]:
        return self.partitions.map(function)

    def groupings(self, groups: Any) -> list[str]:
        names = list(groups) if isinstance(groups, list | tuple) else [groups]
        if not 1 <= len(names) <= MOST_GROUPINGS or not all(isinstance(n, str) for n in names):
            raise ModelError(
                "For a fit from fit_partitions, groups is the name of a column of the DataFrame, "
                "or a list of such names."
            )
        return list(dict.fromkeys(names))

    def map_clusters[T](
        self, totals: Callable[[Block], Totals], summary: Callable[[Totals], T]
    ) -> list[T]:
        """A cluster may span partitions, so the workers exchange their totals by label."""
        return self.partitions.exchange(partial(_split, totals), partial(_joined, summary))


def _split(
    totals: Callable[[Block], Totals], n_batches: int, block: Block
) -> list[tuple[ClusterTotals, ...]]:
    return list(zip(*(clusters.split(n_batches) for clusters in totals(block)), strict=True))


def _joined[T](summary: Callable[[Totals], T], pieces: list[tuple[ClusterTotals, ...]]) -> T:
    return summary([ClusterTotals.joined(same) for same in zip(*pieces, strict=True)])
