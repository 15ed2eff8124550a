"""For independent rows: the outer product of their scores, and the sandwich (White 1982)."""

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import ScoreVariance, Units
from ppmle.fitting.covariance.scores import block_scores, checked_correction, residual_df
from ppmle.likelihood.expectation import ByPredictors, RowMoments
from ppmle.model.response.quadrature import NotExact
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block
from ppmle.problem.rows.weights import require_unweighted_density

# Each correction divides a row's score by this power of one minus its leverage.
_POWERS = {"HC2": 0.5, "HC3": 1.0}
FULL_LEVERAGE = 1 - 1e-8  # A leverage that is this near to 1 is 1, but for rounding.


def outer_product(problem: Problem, x: Vector, basis: Matrix) -> ScoreVariance:
    def of_block(block: Block) -> Matrix:
        require_unweighted_density(block.problem.graph, "The outer product of the scores")
        scores, counts = block_scores(block, x, basis)
        return scores.T @ (scores * counts[:, None])

    return ScoreVariance(np.sum(problem.blocks.map(of_block), axis=0))


def independent(
    problem: Problem, x: Vector, basis: Matrix, *, correction: str = "HC0"
) -> ScoreVariance:
    # A leverage compares a row with all the others.
    choices = ("HC0", "HC1", *(_POWERS if problem.has_rows else ()))
    correction = checked_correction(correction, choices)

    def sums(block: Block) -> tuple[Matrix, Matrix, float]:
        """The meat, the outer product with each row's copies as one unit, and the rows' count."""
        scores, counts = block_scores(block, x, basis)
        if correction in _POWERS:
            scores = _corrected(block.problem, x, basis, correction)
        if (counts == 1).all():
            return (meat := scores.T @ scores), meat, counts.sum()
        counted = scores * counts[:, None]
        return scores.T @ counted, counted.T @ counted, counts.sum()

    def row_numbers(block: Block) -> Indices:
        """No two blocks have any in common."""
        return (block.number << 32) + np.arange(block.problem.likelihood.pointwise(x).size)

    meat, outer, n = (np.sum(each, axis=0) for each in zip(*problem.blocks.map(sums), strict=True))
    factor = n / residual_df(float(n), basis) if correction == "HC1" else 1.0
    notes = () if correction == "HC0" else (f"Small-sample correction {correction}.",)
    return ScoreVariance(factor * meat, notes, (Units(outer, row_numbers),))


def levered_scores(
    problem: Problem, x: Vector, basis: Matrix, power: float, decisive: float = np.nan
) -> Matrix:
    """Each score times (1 - H)^-power, where H is its row's share of the expected information.

    Where a row has leverage 1 the factor is ``decisive``. Raises ``NotExact`` if the rows have no
    predictors of their own.
    """
    terms = rows_by_predictors(problem)
    rows = [(term.moments(x), term.observed_slopes(x), counts) for term, counts in terms]
    factor = np.linalg.cholesky(sum(moments.gram(basis, counts) for moments, _, counts in rows))
    whitened = np.linalg.solve(factor, basis.T).T
    inflated = [
        np.where(counts[:, None] > 0, _inflated(moments, slopes, whitened, power, decisive), 0.0)
        for moments, slopes, counts in rows
    ]
    return np.concatenate(inflated) @ factor.T


def rows_by_predictors(problem: Problem) -> list[tuple[ByPredictors, Vector]]:
    """Each term, and its rows' weights. Raises ``NotExact`` if one has no predictors of its own."""
    expectations = problem.likelihood.unpenalised.expectations()
    terms = [(term, counts) for term, counts in expectations if isinstance(term, ByPredictors)]
    if len(terms) < len(expectations):
        raise NotExact
    return terms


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
    span, triangle = np.linalg.qr(moments.tangents(basis).transpose(1, 2, 0))
    leverage, axes = np.linalg.eigh(triangle @ moments.information.transpose(2, 0, 1) @ triangle.mT)
    rest = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)[..., None]
    with np.errstate(invalid="ignore"):
        along = axes.mT @ triangle @ slopes.T[..., None]
        return (span @ axes @ (along * np.where(np.isnan(rest), decisive, rest**-power)))[..., 0]
