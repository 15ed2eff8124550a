"""Finds the directions that rest on one row or cluster, and so have a score of zero."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.likelihood.firth import FirthLikelihood
from ppmle.likelihood.protocol import Likelihood
from ppmle.problem.problem import Problem
from ppmle.problem.rows import row_counts

# Below this share of the largest variance, an eigenvalue is rounding.
NEGLIGIBLE = 1e-10
# In observed standard errors: the rounding of scores that are all zero.
_ROUNDED_SCORE = 1e-12
# Scores of one sign have squares that add up to no more than their sum squared. The factor for
# few clusters, G / (G - 1), is at most 2.
_ONE_SIGNED = 2.5


class Units(NamedTuple):
    """Independent rows, clusters or times: the sum of their scores' outer products, and a call
    that gives their ``reweighted_information``, which is seldom needed.
    """

    outer: Matrix
    reweighted: Callable[[], Matrix]


def units_of(problem: Problem, x: Vector, basis: Matrix, sums: Matrix, codes: Indices) -> Units:
    """The units that have these total scores, given the unit of each row."""

    def reweighted() -> Matrix:
        return reweighted_information(problem, x, basis, _balanced_weights(sums)[codes])

    return Units(sums.T @ sums, reweighted)


def reweighted_information(problem: Problem, x: Vector, basis: Matrix, weights: Vector) -> Matrix:
    """The observed information, with each row counted this many times as often."""
    counts = weights * row_counts(problem, weights.size)
    return _unpenalised(problem).weighted(counts).expand(x, basis).information


def label_weights(labels: Array) -> Vector:
    """An arbitrary weight for each label, the same wherever it is worked out."""
    spread = pd.util.hash_array(labels) / 2.0**64 - 0.5
    # No weight is near the mean, which is the eigenvalue of a direction that many units share.
    return 1 + spread + np.copysign(0.25, spread)


def _balanced_weights(sums: Matrix) -> Vector:
    """Weights that leave the total score at zero, if there are enough units to have a choice.

    The information then does not depend on how the model is parametrised.
    """
    spread = label_weights(np.arange(len(sums))) - 1
    slopes, _, rank, _ = np.linalg.lstsq(sums, spread, np.sqrt(NEGLIGIBLE))
    if np.count_nonzero(sums.any(axis=1)) > rank + 2:
        spread = spread - sums @ slopes
    return 1 + 0.75 * spread / np.abs(spread).max()


def rounding_of(values: Vector) -> float:
    """The eigenvalue of the score's variance below which it is zero."""
    return max(NEGLIGIBLE * values.max(), _ROUNDED_SCORE**2)


def unreplicated(problem: Problem, x: Vector, basis: Matrix, units: Units) -> Matrix:
    """Such directions, as mixes of the basis, along which the observed information is the identity.

    The outer product is also singular when there are few units, which does no harm to a single
    parameter. But a direction that one unit alone determines is also an eigenvector of the
    information when the units are weighted unequally: its eigenvalue is that unit's weight.
    """
    moving, plain = basis.any(axis=1), _unpenalised(problem)
    # A lone unit's score is the total, which is not quite zero, and under a penalty not at all.
    total = plain.score(x)[moving] @ basis[moving]
    values = np.linalg.eigvalsh(units.outer)
    if not values[0] <= rounding_of(values) + _ONE_SIGNED * total @ total:
        return np.zeros((total.size, 0))
    whitening = np.eye(total.size)
    if plain is not problem.likelihood:
        bends, vectors = np.linalg.eigh(plain.expand(x, basis).information)
        whitening = vectors[:, bends > NEGLIGIBLE] / np.sqrt(bends[bends > NEGLIGIBLE])
    candidates = whitening @ np.linalg.eigh(whitening.T @ units.reweighted() @ whitening)[1]
    spread = ((units.outer @ candidates) * candidates).sum(axis=0)
    return candidates[:, spread <= rounding_of(values) + _ONE_SIGNED * (total @ candidates) ** 2]


def _unpenalised(problem: Problem) -> Likelihood:
    likelihood = problem.likelihood
    return likelihood.plain if isinstance(likelihood, FirthLikelihood) else likelihood
