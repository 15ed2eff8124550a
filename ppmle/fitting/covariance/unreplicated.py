"""Finds the directions that rest on one row or cluster, and so have a score of zero."""

import numpy as np
import pandas as pd

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.fitting.covariance.covariance import Units
from ppmle.fitting.covariance.scores import scores_along
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block
from ppmle.problem.rows.groups import cluster_sums, label_buckets

NEGLIGIBLE_VARIANCE = 1e-10  # Below this share of the largest variance, an eigenvalue is rounding.
_ROUNDED_SCORE = 1e-12  # In observed standard errors: the rounding of scores that are all zero.
# Scores of one sign have squares that add up to no more than their sum squared. The factor for
# few clusters, G / (G - 1), is at most 2.
_ONE_SIGNED = 2.5
_FEWEST_POOLS = 1024  # So many pools that a few units seldom share one.
_POOLS_PER_PARAMETER = 4  # Added for each parameter, so that balancing moves no weight far.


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
        kept = sizes > NEGLIGIBLE_VARIANCE
        whitening = vectors[:, kept] / np.sqrt(sizes[kept])
    reweighted = _reweighted_information(problem, x, basis, units)
    candidates = whitening @ np.linalg.eigh(whitening.T @ reweighted @ whitening)[1]
    spread = ((units.outer @ candidates) * candidates).sum(axis=0)
    return candidates[:, spread <= rounding_of(values) + _ONE_SIGNED * (total @ candidates) ** 2]


def _reweighted_information(problem: Problem, x: Vector, basis: Matrix, units: Units) -> Matrix:
    """The observed information, with an arbitrary weight for each unit.

    Units in several blocks are pooled by label into a bounded number, so that little is sent.
    """
    labels, n_pools = units.labels, _FEWEST_POOLS + _POOLS_PER_PARAMETER * basis.shape[1]

    def codes(block: Block) -> Indices:
        return labels(block) if block.is_whole else label_buckets(labels(block), n_pools)

    def totals(block: Block) -> Matrix:
        sums = cluster_sums(*scores_along(block.problem, x, basis), codes(block))
        return sums if block.is_whole else np.pad(sums, ((0, n_pools - len(sums)), (0, 0)))

    weights = _balanced_weights(np.sum(problem.blocks.map(totals), axis=0))

    def information(block: Block) -> Matrix:
        plain = block.problem.likelihood.unpenalised
        counts = weights[codes(block)] * (1.0 if plain.weights is None else plain.weights)
        return plain.weighted(counts).expand(x, basis).information

    return np.sum(problem.blocks.map(information), axis=0)


def _balanced_weights(sums: Matrix) -> Vector:
    """Weights that leave the total score at zero, if there are enough units to have a choice.

    The information then does not depend on how the model is parametrised.
    """
    uniform = pd.util.hash_array(np.arange(len(sums))) / 2.0**64 - 0.5
    # No weight is near the mean, which is the eigenvalue of a direction that many units share.
    spread = uniform + np.copysign(0.25, uniform)
    slopes, _, rank, _ = np.linalg.lstsq(sums, spread, np.sqrt(NEGLIGIBLE_VARIANCE))
    if np.count_nonzero(sums.any(axis=1)) > rank + 2:
        spread = spread - sums @ slopes
    return 1 + 0.75 * spread / np.abs(spread).max()
