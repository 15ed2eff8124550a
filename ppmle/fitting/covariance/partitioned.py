"""The variance of the score where the rows lie in partitions. Only p by p sums leave them."""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.empirical import (
    Variance,
    checked_correction,
    cluster_note,
    residual_df,
    scores_along,
)
from ppmle.fitting.covariance.expected import expected_information
from ppmle.fitting.covariance.unreplicated import Units, label_weights, reweighted_information
from ppmle.fitting.observed_values import each_problem
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.model.data.indexes import require_rows_in_order
from ppmle.problem.problem import Problem
from ppmle.problem.rows import group_codes, per_observation
from ppmle.text.wording import suggestion

_CORRECTIONS = ("HC0", "HC1")


def _outer_product(problem: Problem, x: Vector, basis: Matrix) -> Variance:
    return Variance(_outer_total(problem, x, basis)[0])


def _independent(
    problem: Problem, x: Vector, basis: Matrix, *, correction: str = "HC0"
) -> Variance:
    correction = checked_correction(correction, _CORRECTIONS)
    total, n = _outer_total(problem, x, basis)
    units = (Units(total, partial(_reweighted, problem, x, basis, None)),)
    if correction == "HC0":
        return Variance(total, (), units)
    return Variance(n / residual_df(n, basis) * total, ("Small-sample correction HC1.",), units)


def _outer_total(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, float]:
    matrices, counts = zip(*each_problem(problem, _own_outer_product, x, basis), strict=True)
    return np.sum(matrices, axis=0), float(np.sum(counts))


def _own_outer_product(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, float]:
    scores, counts = scores_along(problem, x, basis)
    return scores.T @ (scores * counts[:, None]), counts.sum()


def _expected(
    problem: Problem, x: Vector, basis: Matrix, *, draws: int = 400, random_seed: Seed = 0
) -> Variance:
    own = partial(expected_information, draws=draws, random_seed=random_seed)
    matrices, notes, _ = zip(*each_problem(problem, own, x, basis), strict=True)
    return Variance(np.sum(matrices, axis=0), max(notes))


def _clustered(
    problem: Problem, x: Vector, basis: Matrix, *, groups: Any = None, correction: str = "HC0"
) -> Variance:
    """A cluster may span partitions, so the workers exchange their sums by label."""
    assert isinstance(problem.likelihood, PartitionedLikelihood)
    correction, ways = checked_correction(correction, _CORRECTIONS), _columns(groups)
    total, sizes, units = np.zeros((basis.shape[1],) * 2), [], []
    for order in range(1, len(ways) + 1):
        for chosen in combinations(ways, order):
            split = partial(_dealt_sums, chosen, x, basis)
            found = problem.likelihood.partitions.exchange(split, _joined_sums)
            outers, counts, totals = zip(*found, strict=True)
            outer, size, n = np.sum(outers, axis=0), sum(counts), sum(totals)
            if size < 2:
                raise ModelError(
                    "groups puts every observation in one cluster. At least two are needed."
                )
            total += (-1) ** (order + 1) * size / (size - 1) * outer
            if order == 1:
                sizes.append(size)
                units.append(Units(outer, partial(_reweighted, problem, x, basis, chosen[0])))
    factor = (n - 1) / residual_df(n, basis) if correction == "HC1" else 1.0
    return Variance(factor * total, (cluster_note(sizes),), tuple(units))


def _columns(groups: Any) -> list[Hashable]:
    names = list(groups) if isinstance(groups, list | tuple) else [groups]
    if not 1 <= len(names) <= 4 or not all(isinstance(name, str) for name in names):
        raise ModelError(
            "For a fit from fit_partitions, groups is the name of a column of the DataFrame, or a "
            "list of such names."
        )
    return list(dict.fromkeys(names))


def _dealt_sums(
    names: tuple[Hashable, ...], x: Vector, basis: Matrix, part: Any, count: int
) -> list[pd.DataFrame]:
    """Each cluster's count and score, in pieces that its label alone decides."""
    scores, counts = scores_along(part.problem, x, basis)
    labels = [_labels(part, name)[counts > 0] for name in names]
    rows = pd.DataFrame(np.column_stack([counts, scores * counts[:, None]])[counts > 0])
    sums = rows.groupby(labels, sort=False).sum(skipna=False)
    piece = pd.util.hash_array(_keys(sums.index.get_level_values(0))) % count
    return [sums[piece == k] for k in range(count)]


def _keys(labels: pd.Index) -> np.ndarray:
    """The same label may be an integer in one partition and a float in another."""
    labels = labels.infer_objects()
    is_numeric = pd.api.types.is_numeric_dtype(labels)
    return (labels.astype(float) + 0.0 if is_numeric else labels.astype(str)).to_numpy()


def _reweighted(problem: Problem, x: Vector, basis: Matrix, name: Hashable) -> Matrix:
    """The information with a weight for each label of this column, or else for each row."""
    assert isinstance(problem.likelihood, PartitionedLikelihood)
    own = partial(_own_reweighted, x, basis, name)
    return np.sum(problem.likelihood.partitions.map(own), axis=0)


def _own_reweighted(x: Vector, basis: Matrix, name: Hashable, part: Any) -> Matrix:
    if name is not None:
        labels = _keys(pd.Index(_labels(part, name)))
    else:
        labels = (part.number << 32) + np.arange(part.problem.likelihood.pointwise(x).size)
    return reweighted_information(part.problem, x, basis, label_weights(labels))


def _labels(part: Any, name: Hashable) -> np.ndarray:
    if name not in part.frame.columns:
        hint = suggestion(name, map(str, part.frame.columns))
        raise ModelError(f"groups: there is no column {name!r}. {hint}")
    require_rows_in_order(part.problem.graph, part.frame, "groups")
    group_codes(part.problem, labels := part.frame[name].to_numpy())  # Refuses missing labels.
    return per_observation(part.problem.graph, labels, "groups")


def _joined_sums(pieces: list[pd.DataFrame]) -> tuple[Matrix, int, float]:
    joined = pd.concat(pieces)
    levels = list(range(joined.index.nlevels))
    sums = joined.groupby(level=levels, sort=False).sum(skipna=False).to_numpy()
    return sums[:, 1:].T @ sums[:, 1:], len(sums), sums[:, 0].sum()


def _autocorrelated(problem: Problem, x: Vector, basis: Matrix, **options: Any) -> Variance:
    raise ModelError(
        '"hac" needs all the rows in order, and those of this fit lie in partitions. Use '
        '"cluster", with a column that labels long blocks of time.'
    )


PARTITIONED: dict[str, Callable[..., Variance]] = {
    "expected": _expected,
    "opg": _outer_product,
    "sandwich": _independent,
    "cluster": _clustered,
    "hac": _autocorrelated,
}
