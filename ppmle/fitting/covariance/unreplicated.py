"""Finds the directions that rest on one row or cluster, and so have a score of zero."""

from functools import partial

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Matrix, Vector
from ppmle.fitting.covariance.scores import Units, scores_along
from ppmle.problem.blocks import Block
from ppmle.problem.groups import cluster_sums, label_hashes
from ppmle.problem.problem import Problem

# Below this share of the largest variance, an eigenvalue is rounding.
NEGLIGIBLE_VARIANCE = 1e-10
# In observed standard errors: the rounding of scores that are all zero.
_ROUNDED_SCORE = 1e-12
# Scores of one sign have squares that add up to no more than their sum squared. The factor for
# few clusters, G / (G - 1), is at most 2.
_ONE_SIGNED = 2.5


def rounding_of(values: Vector) -> float:
    """The eigenvalue of the score's variance below which it is zero."""
    return max(NEGLIGIBLE_VARIANCE * values.max(), _ROUNDED_SCORE**2)


def unreplicated(problem: Problem, x: Vector, basis: Matrix, units: Units) -> Matrix:
    """Such directions, as mixes of the basis, along which the observed information is the identity.

    The outer product is also singular when there are few units, which does no harm to a single
    parameter. But a direction that one unit alone determines is also an eigenvector of the
    information when the units are weighted unequally: its eigenvalue is that unit's weight.
    """
    moving, plain = basis.any(axis=1), problem.likelihood.unpenalised
    # A lone unit's score is the total, which is not quite zero, and under a penalty not at all.
    total = plain.score(x)[moving] @ basis[moving]
    values = np.linalg.eigvalsh(units.outer)
    if not values[0] <= rounding_of(values) + _ONE_SIGNED * total @ total:
        return np.zeros((total.size, 0))
    whitening = np.eye(total.size)
    if plain is not problem.likelihood:
        sizes, vectors = np.linalg.eigh(plain.expand(x, basis).information)
        whitening = vectors[:, sizes > NEGLIGIBLE_VARIANCE] / np.sqrt(
            sizes[sizes > NEGLIGIBLE_VARIANCE]
        )
    reweighted = sum(problem.blocks.map(partial(_reweighted_information, x, basis, units)))
    candidates = whitening @ np.linalg.eigh(whitening.T @ reweighted @ whitening)[1]
    spread = ((units.outer @ candidates) * candidates).sum(axis=0)
    return candidates[:, spread <= rounding_of(values) + _ONE_SIGNED * (total @ candidates) ** 2]


def _reweighted_information(x: Vector, basis: Matrix, units: Units, block: Block) -> Matrix:
    """The observed information, with an arbitrary weight for each unit."""
    scores, counts = scores_along(block.problem, x, basis)
    rows = (block.number << 32) + np.arange(counts.size)
    labels = rows if units.labels is None else units.labels(block)
    if block.is_whole:
        weights = _balanced_weights(cluster_sums(scores, counts, labels))[labels]
    else:  # A unit's total score may be in several blocks.
        weights = 1 + _spread(label_hashes(labels))
    return (
        block.problem.likelihood.unpenalised.weighted(weights * counts).expand(x, basis).information
    )


def _spread(hashes: Array) -> Vector:
    """How far each unit's weight is from 1."""
    uniform = hashes / 2.0**64 - 0.5
    # No weight is near the mean, which is the eigenvalue of a direction that many units share.
    return uniform + np.copysign(0.25, uniform)


def _balanced_weights(sums: Matrix) -> Vector:
    """Weights that leave the total score at zero, if there are enough units to have a choice.

    The information then does not depend on how the model is parametrised.
    """
    spread = _spread(pd.util.hash_array(np.arange(len(sums))))
    slopes, _, rank, _ = np.linalg.lstsq(sums, spread, np.sqrt(NEGLIGIBLE_VARIANCE))
    if np.count_nonzero(sums.any(axis=1)) > rank + 2:
        spread = spread - sums @ slopes
    return 1 + 0.75 * spread / np.abs(spread).max()
