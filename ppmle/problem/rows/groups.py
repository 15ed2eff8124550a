"""The ``groups=`` argument, and sums over the rows that share a label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.problem.rows.alignment import per_observation
from ppmle.text.wording import counted

# A longer list of arrays is taken for one array of labels, in the shape of the response.
MOST_GROUPINGS = 4


def groupings(graph: ModelGraph, groups: Any) -> list[Any]:
    """The labels for each way of grouping: one array, or the columns of a table or list."""
    if groups is None:
        raise ModelError("Clustering needs groups=, with a label for each observation.")
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    if isinstance(groups, np.ndarray):
        is_table = groups.ndim == 2 and all(groups.shape != t.shape for t in data_terms(graph))
        return list(groups.T) if is_table and 0 < groups.shape[1] <= MOST_GROUPINGS else [groups]
    is_short = isinstance(groups, list | tuple) and 0 < len(groups) <= MOST_GROUPINGS
    is_nested = is_short and (np.ndim(groups[0]) > 0 or isinstance(groups[0], dict))
    return list(groups) if is_nested else [groups]


def observation_labels(graph: ModelGraph, given: Any, argument: str = "groups") -> Array:
    labels = per_observation(graph, given, argument)
    if (missing := pd.isna(labels)).any():
        raise ModelError(
            f"{argument} has {counted(missing.sum(), 'missing value')}, the first at observation "
            f"{missing.argmax()} (counting from 0). Give every observation a label."
        )
    return labels


def group_codes(
    graph: ModelGraph, likelihood: Likelihood, given: Any, argument: str = "groups"
) -> Indices:
    """The rank of each row's label among the distinct labels."""
    codes = pd.factorize(observation_labels(graph, given, argument), sort=True)[0]
    if (rows := likelihood.row_of_observation) is None:
        # Data simulated for weighted rows hold several draws of all the rows, end to end.
        return codes if likelihood.weights is None else np.resize(codes, likelihood.weights.size)
    by_row = np.zeros(rows.max() + 1, dtype=np.intp)
    by_row[rows] = codes
    if (by_row[rows] != codes).any():
        raise ModelError(
            f"{argument} separates observations that share a random effect. Each of its labels "
            "must cover whole groups of the model."
        )
    return by_row


def label_buckets(labels: Array, count: int) -> Indices:
    """A number below ``count`` for each label, whether a block has it as an integer or a float."""
    index = pd.Index(labels).infer_objects()
    is_numeric = pd.api.types.is_numeric_dtype(index)
    # Adding zero turns -0.0 into 0.0.
    keys = index.astype(float) + 0.0 if is_numeric else index.astype(str)
    return (pd.util.hash_array(keys.to_numpy()) % count).astype(np.intp)


def cluster_sums(values: Matrix, counts: Vector, codes: Indices) -> Matrix:
    shape = codes.max(initial=-1) + 1, codes.size
    return sparse.csr_array((counts, (codes, np.arange(codes.size))), shape) @ values


class ClusterTotals(NamedTuple):
    """Each cluster's total count and score. With several labels, a cluster is a combination."""

    labels: Sequence[Array]
    counts: Vector
    scores: Matrix

    @classmethod
    def of(cls, labels: Sequence[Array], counts: Vector, scores: Matrix) -> "ClusterTotals":
        """From the labels, counts and scores of single rows."""
        codes, distinct = _combinations(labels)
        return cls(distinct, np.bincount(codes, counts), cluster_sums(scores, counts, codes))

    @classmethod
    def joined(cls, pieces: Sequence["ClusterTotals"]) -> "ClusterTotals":
        """From the totals of several blocks, which may share clusters."""
        labels, counts, scores = zip(*pieces, strict=True)
        codes, distinct = _combinations([np.concatenate(way) for way in zip(*labels, strict=True)])
        sums = cluster_sums(np.concatenate(scores), np.ones(codes.size), codes)
        return cls(distinct, np.bincount(codes, np.concatenate(counts)), sums)

    def split(self, n_batches: int) -> list["ClusterTotals"]:
        """Into batches that a cluster's label alone decides."""
        batch = label_buckets(self.labels[0], n_batches)
        return [
            ClusterTotals([way[kept] for way in self.labels], self.counts[kept], self.scores[kept])
            for kept in (batch == k for k in range(n_batches))
        ]


def _combinations(labels: Sequence[Array]) -> tuple[Indices, list[Array]]:
    """A code for each row's combination of labels, and the labels of each code."""
    codes = pd.factorize(labels[0])[0]
    for way in labels[1:]:
        codes = pd.factorize(codes * codes.size + pd.factorize(way)[0])[0]
    some_row = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    some_row[codes] = np.arange(codes.size)
    return codes, [way[some_row] for way in labels]
