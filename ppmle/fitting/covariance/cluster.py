"""The sandwich for rows that are dependent within clusters."""

from itertools import combinations
from operator import methodcaller
from typing import Any

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.degrees import Constant
from ppmle.fitting.covariance.bias_reduced import bias_reduced
from ppmle.fitting.covariance.covariance import ScoreVariance, Units
from ppmle.fitting.covariance.scores import (
    block_scores,
    checked_correction,
    residual_df,
    row_scores,
)
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block, InMemory
from ppmle.problem.rows.groups import ClusterTotals, cluster_sums

_FEW_CLUSTERS = 30  # With fewer, by the usual rule of thumb, the fit prints a caution.
_CR2_IS_ONE_WAY = 'The correction CR2 takes one way of clustering. Use "HC1" for several.'


def clustered(
    problem: Problem, x: Vector, basis: Matrix, *, groups: Any = None, correction: str = "HC0"
) -> ScoreVariance:
    """Several ways combine by inclusion and exclusion (Cameron, Gelbach and Miller 2011)."""
    # A leverage compares a cluster with all the others.
    correction = checked_correction(correction, ("HC0", "HC1", *["CR2"] * problem.has_rows))
    ways = problem.blocks.groupings(groups)
    _require_clusters(len(ways) > 0)

    def totals(block: Block) -> list[ClusterTotals]:
        scores, counts = block_scores(block, x, basis)
        labels = [block.labels(way) for way in ways]
        return [ClusterTotals.of(subset, counts, scores) for subset in _subsets(labels)]

    batches = problem.blocks.map_clusters(totals, _summary)
    outers, sizes, counts = (np.sum(each, axis=0) for each in zip(*batches, strict=True))
    _require_clusters(sizes.min() >= 2)
    signs = np.array([1 if len(subset) % 2 else -1 for subset in _subsets(ways)])
    total = np.tensordot(signs * sizes / (sizes - 1), outers, 1)
    if correction == "HC1":
        total *= (counts[0] - 1) / residual_df(counts[0], basis)
    units = tuple(Units(outers[k], methodcaller("labels", way)) for k, way in enumerate(ways))
    note = f"Clustered in {' by '.join(f'{size:,}' for size in sizes[: len(ways)])} groups."
    if correction == "CR2":
        scores, counts = row_scores(problem, x, basis)
        codes, _ = one_way_clusters(problem, groups, counts, _CR2_IS_ONE_WAY)
        total, degrees = bias_reduced(problem, x, basis, codes, cluster_sums(scores, counts, codes))
        return ScoreVariance(total, (f"{note} Small-sample correction CR2.",), units, degrees)
    if (fewest := sizes[: len(ways)].min()) < _FEW_CLUSTERS:
        note += " With so few, the standard errors tend to be too small."
    return ScoreVariance(total, (note,), units, Constant(float(fewest - 1)))


def one_way_clusters(
    problem: Problem, groups: Any, counts: Vector, refusal: str
) -> tuple[Indices, Vector]:
    """The cluster of each row in memory, and 1 for each cluster in which some row counts."""
    rows = InMemory(problem)
    ways = [rows.labels(way) for way in rows.groupings(groups)]
    present = [(np.bincount(codes, counts) > 0).astype(float) for codes in ways]
    _require_clusters(min((clusters.sum() for clusters in present), default=0) >= 2)
    if len(ways) > 1:
        raise ModelError(refusal)
    return ways[0], present[0]


def _subsets[T](ways: list[T]) -> list[tuple[T, ...]]:
    """Each way alone comes first, then each pair, and so on."""
    return [subset for size in range(len(ways)) for subset in combinations(ways, size + 1)]


def _summary(totals: list[ClusterTotals]) -> tuple[list[Matrix], list[int], list[float]]:
    """For each subset of the ways: the outer product, and the numbers of clusters and of rows."""
    return (
        [clusters.scores.T @ clusters.scores for clusters in totals],
        [int(np.count_nonzero(clusters.counts)) for clusters in totals],
        [clusters.counts.sum() for clusters in totals],
    )


def _require_clusters(are_enough: bool) -> None:
    if not are_enough:
        raise ModelError("groups puts every observation in one cluster. At least two are needed.")
