"""The sandwich for independent rows (White 1982), with its small-sample corrections."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.empirical import (
    Variance,
    checked_correction,
    residual_df,
    row_scores,
    units_of,
)
from ppmle.fitting.covariance.expected import counts_of, plain_parts
from ppmle.likelihood.expectation import ByPredictors, RowMoments, exact_expectation
from ppmle.model.response.quadrature import NotExact
from ppmle.problem.problem import Problem

_POWERS = {"HC2": 0.5, "HC3": 1.0}


def independent(problem: Problem, x: Vector, basis: Matrix, *, correction: str = "HC0") -> Variance:
    correction = checked_correction(correction, ("HC0", "HC1", *_POWERS))
    scores, counts = row_scores(problem, x, basis)
    if correction in _POWERS:
        scores = _corrected(problem, x, basis, correction)
    n = counts.sum()
    factor = n / residual_df(n, basis) if correction == "HC1" else 1.0
    notes = () if correction == "HC0" else (f"Small-sample correction {correction}.",)
    units = units_of(problem, x, basis, scores * counts[:, None], np.arange(counts.size))
    return Variance(factor * scores.T @ (scores * counts[:, None]), notes, (units,))


def levered_scores(
    problem: Problem, x: Vector, basis: Matrix, power: float, decisive: float = np.nan
) -> Matrix:
    """Each score times (1 - H)^-power, where H is its row's share of the expected information.

    Where a row has leverage 1 the factor is ``decisive``. Raises ``NotExact`` if the rows have no
    predictors of their own.
    """
    parts = plain_parts(problem)
    terms = [term for term in map(exact_expectation, parts) if isinstance(term, ByPredictors)]
    if len(terms) < len(parts):
        raise NotExact
    rows = [
        (t.moments(x), t.observed_slopes(x), counts_of(p))
        for t, p in zip(terms, parts, strict=True)
    ]
    factor = np.linalg.cholesky(sum(moments.gram(basis, counts) for moments, _, counts in rows))
    whitened = np.linalg.solve(factor, basis.T).T
    inflated = [
        np.where(counts[:, None] > 0, _inflated(moments, slopes, whitened, power, decisive), 0.0)
        for moments, slopes, counts in rows
    ]
    return np.concatenate(inflated) @ factor.T


def _corrected(problem: Problem, x: Vector, basis: Matrix, correction: str) -> Matrix:
    try:
        # What a row alone determines has no robust error, whatever its factor.
        return levered_scores(problem, x, basis, _POWERS[correction], decisive=0.0)
    except NotExact:
        raise ModelError(
            f"The correction {correction} needs a leverage for each row, which only a regression "
            'with a univariate response and no random effects has. Use "HC1".'
        ) from None


def _inflated(
    moments: RowMoments, slopes: Matrix, basis: Matrix, power: float, decisive: float
) -> Matrix:
    # A row moves only the few directions that its predictors span, so nothing here is p by p.
    span, triangle = np.linalg.qr(moments.images(basis).transpose(1, 2, 0))
    leverage, axes = np.linalg.eigh(triangle @ moments.information.transpose(2, 0, 1) @ triangle.mT)
    rest = np.where(leverage < 1 - 1e-8, 1 - leverage, np.nan)[..., None]
    with np.errstate(invalid="ignore"):
        along = axes.mT @ triangle @ slopes.T[..., None]
        return (span @ axes @ (along * np.where(np.isnan(rest), decisive, rest**-power)))[..., 0]
