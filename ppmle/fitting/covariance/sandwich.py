"""The sandwich for independent rows (White 1982), with its small-sample corrections."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.empirical import Variance, checked_correction, residual_df, row_scores
from ppmle.fitting.covariance.expected import counts_of, plain_parts
from ppmle.fitting.problem import Problem
from ppmle.likelihood.expectation import ByPredictors, RowMoments, exact_expectation
from ppmle.model.response.quadrature import NotExact

_POWERS = {"HC2": 0.5, "HC3": 1.0}


def independent(problem: Problem, x: Vector, basis: Matrix, *, correction: str = "HC0") -> Variance:
    correction = checked_correction(correction, ("HC0", "HC1", *_POWERS))
    scores, counts = row_scores(problem, x, basis)
    if correction in _POWERS:
        scores = _without_leverage(problem, x, basis, correction)
    n = counts.sum()
    factor = n / residual_df(n, basis) if correction == "HC1" else 1.0
    notes = () if correction == "HC0" else (f"Small-sample correction {correction}.",)
    return Variance(factor * scores.T @ (scores * counts[:, None]), notes)


def _without_leverage(problem: Problem, x: Vector, basis: Matrix, correction: str) -> Matrix:
    """Each score times (1 - H)^-power, where H is its row's share of the expected information."""
    try:
        parts = plain_parts(problem)
        terms = [e for e in map(exact_expectation, parts) if isinstance(e, ByPredictors)]
        if len(terms) < len(parts):
            raise NotExact
        moments = [term.moments(x) for term in terms]
    except NotExact:
        raise ModelError(
            f"The correction {correction} needs a leverage for each row, which only a regression "
            'with a univariate response and no random effects has. Use "HC1".'
        ) from None
    counts = [counts_of(part) for part in parts]
    factor = np.linalg.cholesky(sum(m.gram(basis, c) for m, c in zip(moments, counts, strict=True)))
    whitened = np.linalg.solve(factor, basis.T).T
    inflated = [
        _inflated(own, term.observed_slopes(x), whitened, count > 0, correction)
        for own, term, count in zip(moments, terms, counts, strict=True)
    ]
    return np.concatenate(inflated) @ factor.T


def _inflated(
    moments: RowMoments, slopes: Matrix, basis: Matrix, present: np.ndarray, correction: str
) -> Matrix:
    # A row moves only the few directions that its predictors span, so nothing here is p by p.
    span, triangle = np.linalg.qr(moments.images(basis).transpose(1, 2, 0)[present])
    information = moments.information.transpose(2, 0, 1)[present]
    leverage, axes = np.linalg.eigh(triangle @ information @ triangle.mT)
    if (decisive := leverage.max(axis=1) > 1 - 1e-8).any():
        raise ModelError(
            f"Observation {np.flatnonzero(present)[decisive][0]} (counting from 0) has leverage 1: "
            f'it alone determines a parameter, so {correction} is undefined. Use "HC1".'
        )
    along = axes.mT @ triangle @ slopes.T[present, :, None]
    scores = np.zeros((present.size, basis.shape[1]))
    scores[present] = (span @ axes @ (along / (1 - leverage[..., None]) ** _POWERS[correction]))[
        ..., 0
    ]
    return scores
