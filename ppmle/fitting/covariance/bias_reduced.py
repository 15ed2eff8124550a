"""CR2: clusters' scores corrected by their leverage, with the degrees of freedom that go with it.

It is Bell and McCaffrey's (2002) estimator, with the expected information as the working model. The
degrees of freedom and the joint test are those of Pustejovsky and Tipton (2018).
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.degrees import Degrees, Slopes
from ppmle.fitting.covariance.sandwich import FULL_LEVERAGE, rows_by_predictors
from ppmle.model.response.quadrature import NotExact
from ppmle.problem.problem import Problem

_NO_LEVERAGE = 1e-14  # A cluster's leverage in a direction is rounding below this.


@dataclass(frozen=True, eq=False)
class BiasReduced(Degrees):
    """Each cluster's share of the information, by its eigenvalues and axes.

    Attributes:
        basis: Directions in which the expected information is the identity.
        axes: A row for each axis of each cluster, as a mix of those directions.
        leverages: That of each axis. One of 1 is left out, since it has no residual.
        members: A row for each cluster, which marks its axes.
    """

    basis: Matrix
    axes: Matrix
    leverages: Vector
    members: sparse.csr_array

    def corrected(self, scores: Matrix) -> Matrix:
        """Each cluster's score along ``basis``, times (1 - H)^-½."""
        own = ((self.members.T @ scores) * self.axes).sum(axis=1)
        return self.members @ (self.axes * (own / np.sqrt(1 - self.leverages))[:, None])

    @np.errstate(all="ignore")
    def each(self, slopes: Slopes) -> Vector:
        products = (self._product(row, row) for row in slopes(self.basis))
        return np.array([_trace(own) ** 2 / _trace_of_product(own, own) for own in products])

    def joint(self, slopes: Slopes, count: int) -> tuple[float, float]:
        """Hotelling's T², for the Wishart that varies as much as the estimated covariance does."""
        rows = np.linalg.svd(slopes(self.basis), full_matrices=False)[2][:count]
        expected = [[_trace(self._product(first, second)) for first in rows] for second in rows]
        values, vectors = np.linalg.eigh(expected)
        rows = (vectors / np.sqrt(values)) @ vectors.T @ rows
        squares, variance = [self._product(row, row) for row in rows], 0.0
        for s, t in combinations_with_replacement(range(count), 2):
            mixed = self._product(rows[s], rows[t])
            own = _trace_of_product(mixed, mixed) + _trace_of_product(squares[s], squares[t])
            variance += own if s == t else 2 * own
        wishart = count * (count + 1) / variance
        df = wishart - count + 1 if wishart > count - 1 else np.nan
        return df / (wishart * count), df

    def _product(self, first: Vector, second: Vector) -> "_Product":
        """The covariances between what each cluster adds to two contrasts' corrected scores."""
        left, right = (self.axes @ row / np.sqrt(1 - self.leverages) for row in (first, second))
        weighted = self.axes * self.leverages[:, None]
        by_left, by_right = (self.members @ (weighted * c[:, None]) for c in (left, right))
        return self.members @ (self.leverages * left * right), by_left, by_right


# A matrix with a row and a column for each cluster, as a diagonal less a product L Rᵀ of low rank.
type _Product = tuple[Vector, Matrix, Matrix]


def _trace(matrix: _Product) -> float:
    diagonal, left, right = matrix
    return diagonal.sum() - (left * right).sum()


def _trace_of_product(first: _Product, second: _Product) -> float:
    (d1, l1, r1), (d2, l2, r2) = first, second
    crossed = d1 @ (l2 * r2).sum(axis=1) + d2 @ (l1 * r1).sum(axis=1)
    return float(d1 @ d2 - crossed + ((r1.T @ l2) * (l1.T @ r2)).sum())


def bias_reduced(
    problem: Problem, x: Vector, basis: Matrix, codes: Indices, scores: Matrix
) -> tuple[Matrix, BiasReduced]:
    """The meat along the basis, from the cluster of each row and the score of each cluster."""
    try:
        terms = [(term.moments(x), counts) for term, counts in rows_by_predictors(problem)]
    except NotExact:
        raise ModelError(
            "The correction CR2 needs a leverage for each row, which only a regression with a "
            'univariate response and no random effects has. Use "HC1".'
        ) from None
    factor = np.linalg.cholesky(sum(moments.gram(basis, counts) for moments, counts in terms))
    whitened = np.linalg.solve(factor, basis.T).T
    own_codes = np.split(codes, np.cumsum([counts.size for _, counts in terms])[:-1])
    roots = [_roots(m.information * counts, m.tangents(whitened)) for m, counts in terms]
    owners = np.concatenate(
        [np.repeat(c, r.shape[1]) for c, r in zip(own_codes, roots, strict=True)]
    )
    lines = np.concatenate([root.reshape(-1, len(factor)) for root in roots])[np.argsort(owners)]
    axes, leverages = [], []
    for own in np.split(lines, np.cumsum(np.bincount(owners))[:-1]):
        _, sizes, directions = np.linalg.svd(own, full_matrices=False)
        kept = (sizes**2 > _NO_LEVERAGE) & (sizes**2 < FULL_LEVERAGE)
        axes.append(directions[kept])
        leverages.append(sizes[kept] ** 2)
    ends = np.cumsum([0, *map(len, axes)])
    members = sparse.csr_array(
        (np.ones(ends[-1]), np.arange(ends[-1]), ends), (len(axes), ends[-1])
    )
    found = BiasReduced(whitened, np.concatenate(axes), np.concatenate(leverages), members)
    corrected = found.corrected(np.linalg.solve(factor, scores.T).T) @ factor.T
    return corrected.T @ corrected, found


def _roots(information: Array, tangents: Array) -> Array:
    """For each row, some lines whose outer products add up to its information."""
    values, vectors = np.linalg.eigh(information.transpose(2, 0, 1))
    return (vectors * np.sqrt(values.clip(0))[:, None, :]).mT @ tangents.transpose(1, 0, 2)
