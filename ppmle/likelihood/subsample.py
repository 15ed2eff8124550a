"""An estimate of a likelihood from a few of its rows, on which many starts cost little.

Rows that are alike are merged first, which loses nothing. The rest are drawn in the order of their
fit, so the order of the data does not matter, and rare or badly fitted rows are the likeliest.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from ppmle.arrays import Indices, Vector, irregular
from ppmle.likelihood.partitioned import PartitionedLikelihood, viewed
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.terms import RowTerm, TermLikelihood
from ppmle.likelihood.total import Total

# Enough rows to show the hills of a likelihood, and to fix each parameter on them.
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 4000, 100
# With fewer rows than this many samples, drawing one saves too little.
_WORTHWHILE = 4
# Equal rows can differ by this share of their log density, through the order of arithmetic.
_ROUNDING = 1e-13


class Subsample(NamedTuple):
    """``size`` is the total weight of its rows. ``is_exact`` if rows were only merged."""

    likelihood: Likelihood
    size: float
    is_exact: bool


def sample_of(likelihood: Likelihood, nobs: int, x: Vector, moved: Vector) -> Subsample | None:
    """A multiple of the likelihood or of an estimate of it, or None if that would gain nothing.

    ``x`` is a point that fits well. ``moved`` is about a standard error from it in each coordinate.
    """
    size = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * likelihood.size)
    if isinstance(likelihood, PartitionedLikelihood) and nobs > _WORTHWHILE * size:
        share = max(size // len(likelihood.partitions), _FEWEST_ROWS // 20)
        draw = partial(_of_partition, x, moved, share, nobs / size)
        return Subsample(viewed(likelihood, draw), size, False)
    if not isinstance(likelihood, ModelLikelihood):
        return None
    chosen = [_chosen(part, x, moved, size) for part in likelihood.parts]
    weights = np.concatenate([rows.weights for rows in chosen])
    if not all(rows.is_exact for rows in chosen):
        scale = weights.mean()
    else:
        is_whole = (weights == np.round(weights)).all() and weights.max() < 2**53
        scale = np.gcd.reduce(weights.astype(np.int64)) if is_whole else 1
        if scale == 1 and likelihood.n_rows <= _WORTHWHILE * max(size, weights.size):
            return None
    sample = _Rows.of(likelihood.parts, chosen, scale)
    return Subsample(sample, weights.sum() / scale, all(rows.is_exact for rows in chosen))


class _Chosen(NamedTuple):
    """``rows`` is None where the term is evaluated whole."""

    rows: Indices | None
    weights: Vector
    is_exact: bool = True


class _Rows(Total):
    """Terms that keep some of their rows, each with a weight."""

    @classmethod
    def of(
        cls, parts: Sequence[TermLikelihood], chosen: Sequence[_Chosen], scale: float
    ) -> "_Rows":
        kept = [
            part.keeping(rows) if rows is not None and isinstance(part, RowTerm) else part
            for part, (rows, _, _) in zip(parts, chosen, strict=True)
        ]
        return cls([p.weighted(c.weights / scale) for p, c in zip(kept, chosen, strict=True)])

    @property
    def weights(self) -> Vector:
        return np.concatenate([np.asarray(part.weights) for part in self.parts])

    def weighted(self, weights: Vector | None) -> "_Rows":
        ends = np.cumsum([np.size(part.weights) for part in self.parts])  # type: ignore[arg-type]
        shares = np.split(np.ones(ends[-1]) if weights is None else weights, ends[:-1])
        return _Rows([part.weighted(w) for part, w in zip(self.parts, shares, strict=True)])


def _of_partition(x: Vector, moved: Vector, size: int, scale: float, own: ModelLikelihood) -> _Rows:
    return _Rows.of(own.parts, [_chosen(part, x, moved, size) for part in own.parts], scale)


def _chosen(part: TermLikelihood, x: Vector, moved: Vector, size: int) -> _Chosen:
    weights = np.ones(part.term.n_rows) if part.weights is None else part.weights
    with np.errstate(all="ignore"):
        here, there = part.pointwise(x), part.pointwise(moved)
    if not part.term.is_divisible or not np.isfinite((here + there)[weights > 0]).all():
        return _Chosen(None, weights)
    order, content = np.flatnonzero(weights > 0), _content(part)
    order = order[np.argsort(content[order])]
    is_new = np.ones(order.size, dtype=bool)
    is_new[1:] = _differ(content[order]) | _differ(there[order]) | _differ(here[order])
    rows, counts = order[is_new], np.add.reduceat(weights[order], np.flatnonzero(is_new))
    if not isinstance(part, RowTerm):
        merged = np.zeros(weights.size)
        merged[rows] = counts
        return _Chosen(None, merged)
    if rows.size <= _WORTHWHILE * size:
        return _Chosen(rows, counts)
    by_fit = np.argsort(there[rows])
    rows, counts = rows[by_fit], counts[by_fit]
    chances = _chances(counts, here[rows], there[rows], size)
    # One row from each unit of the running sum: a systematic sample with these chances.
    is_drawn = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return _Chosen(rows[is_drawn], (counts / chances)[is_drawn], is_exact=False)


def _content(part: TermLikelihood) -> Vector:
    """A number for each row that only equal data share. Other rows can fit alike at two points."""
    shape, content = part.term.shape, np.zeros(part.term.n_rows)
    for variable in graph_inputs([part.term.logp]):
        given = variable.data if isinstance(variable, Constant) else part.space.data.get(variable)
        if isinstance(given, np.ndarray) and given.size and given.shape[: len(shape)] == shape:
            columns = np.nan_to_num(given.reshape(content.size, -1), posinf=1e3, neginf=-1e3)
            sizes = np.abs(columns[:: max(content.size // 1000, 1)]).max(axis=0)
            content = 0.7 * content + columns @ (irregular(sizes.size) / np.where(sizes, sizes, 1))
    return content


def _differ(values: Vector) -> np.ndarray:
    return np.abs(np.diff(values)) > _ROUNDING * np.abs(values[1:])


def _chances(counts: Vector, here: Vector, there: Vector, size: int) -> Vector:
    """Equal parts by frequency, by leverage, and by how far a row's fit is from the usual one."""
    measures = (1.0, (there - here) ** 2, np.abs(here - np.average(here, weights=counts)))
    shares = [counts * m / total for m in measures if (total := (counts * m).sum()) > 0]
    return np.minimum(size * np.mean(shares, axis=0), 1.0)
