"""An estimate of a likelihood from a few of its rows, on which many starts cost little.

Rows that are alike are merged first, which loses nothing. The rest are drawn in the order of their
fit, so the order of the data does not matter, and rare or badly fitted rows are the likeliest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph import Constant, graph_inputs

from ppmle.arrays import Mask, Vector, irregular
from ppmle.likelihood.protocol import Likelihood, Subsample
from ppmle.likelihood.terms import RowTerm, TermLikelihood
from ppmle.likelihood.total import Total

# Enough rows to show the hills of a likelihood, and to fix each parameter on them.
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 4000, 100
FEWEST_ROWS_OF_BLOCK = 200
WORTHWHILE = 4  # With fewer rows than this many samples, drawing one saves too little.
# Equal rows can differ by this share of their log density, through the order of arithmetic.
_ROUNDING = 1e-13
# What stands for infinite data when rows are told apart. Any finite number but zero would do.
_FOR_INFINITY = 1000.0


class _Chosen(NamedTuple):
    """A term with the rows that are kept, and their weights."""

    part: TermLikelihood
    weights: Vector
    is_exact: bool = True


def sample_size(n_parameters: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * n_parameters)


def of_terms(parts: Sequence[TermLikelihood], x: Vector, moved: Vector) -> Subsample | None:
    """``Likelihood.subsample`` for terms that hold all the rows."""
    size = sample_size(x.size)
    chosen = [_chosen(part, x, moved, size) for part in parts]
    weights = np.concatenate([rows.weights for rows in chosen])
    if is_exact := all(rows.is_exact for rows in chosen):
        is_whole = (weights == np.round(weights)).all() and weights.max() < 2**53
        scale = np.gcd.reduce(weights.astype(np.int64)) if is_whole else 1
        n_rows = sum(part.term.n_rows for part in parts)
        if scale == 1 and n_rows <= WORTHWHILE * max(size, weights.size):
            return None
    else:
        scale = weights.mean()
    return Subsample(_total(chosen, scale), weights.sum() / scale, is_exact)


def of_block(
    parts: Sequence[TermLikelihood], x: Vector, moved: Vector, size: int, scale: float
) -> Likelihood:
    """One block's share of a sample. All blocks must divide their weights by the same ``scale``."""
    return _total([_chosen(part, x, moved, size) for part in parts], scale)


def _total(chosen: Sequence[_Chosen], scale: float) -> Total:
    parts, weights, _ = zip(*chosen, strict=True)
    return Total(parts, [own.size for own in weights]).weighted(np.concatenate(weights) / scale)


@np.errstate(all="ignore")
def _chosen(part: TermLikelihood, x: Vector, moved: Vector, size: int) -> _Chosen:
    weights, here, there = part.counts, part.pointwise(x), part.pointwise(moved)
    if not part.term.is_divisible or not np.isfinite((here + there)[weights > 0]).all():
        return _Chosen(part, weights)
    order, content = np.flatnonzero(weights > 0), _content(part)
    order = order[np.argsort(content[order])]
    is_new = np.ones(order.size, dtype=bool)
    is_new[1:] = _differ(content[order]) | _differ(there[order]) | _differ(here[order])
    rows, counts = order[is_new], np.add.reduceat(weights[order], np.flatnonzero(is_new))
    if not isinstance(part, RowTerm):
        return _Chosen(part, np.bincount(rows, counts, weights.size))
    if rows.size <= WORTHWHILE * size:
        return _Chosen(part.keeping(rows), counts)
    by_fit = np.argsort(there[rows])
    rows, counts = rows[by_fit], counts[by_fit]
    chances = _chances(counts, here[rows], there[rows], size)
    # One row from each unit of the running sum: a systematic sample with these chances.
    is_drawn = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return _Chosen(part.keeping(rows[is_drawn]), (counts / chances)[is_drawn], is_exact=False)


def _content(part: TermLikelihood) -> Vector:
    """A number for each row that only equal data share. Other rows can fit alike at two points."""
    shape, content = part.term.shape, np.zeros(part.term.n_rows)
    for variable in graph_inputs([part.term.logp]):
        given = variable.data if isinstance(variable, Constant) else part.space.data.get(variable)
        if isinstance(given, np.ndarray) and given.size and given.shape[: len(shape)] == shape:
            finite = np.nan_to_num(given, posinf=_FOR_INFINITY, neginf=-_FOR_INFINITY)
            columns = finite.reshape(content.size, -1)
            sizes = np.abs(columns[:: max(content.size // 1000, 1)]).max(axis=0)
            content = 0.7 * content + columns @ (irregular(sizes.size) / np.where(sizes, sizes, 1))
    return content


def _differ(values: Vector) -> Mask:
    return np.abs(np.diff(values)) > _ROUNDING * np.abs(values[1:])


def _chances(counts: Vector, here: Vector, there: Vector, size: int) -> Vector:
    """Equal parts by frequency, by leverage, and by how far a row's fit is from the usual one."""
    measures = (1.0, (there - here) ** 2, np.abs(here - np.average(here, weights=counts)))
    shares = [counts * m / total for m in measures if (total := (counts * m).sum()) > 0]
    return np.minimum(size * np.mean(shares, axis=0), 1.0)
