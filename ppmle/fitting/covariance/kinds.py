"""Turns each estimate of the score's variance into a covariance."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance import empirical
from ppmle.fitting.covariance.empirical import Variance
from ppmle.fitting.covariance.expected import expected_information
from ppmle.fitting.covariance.partitioned import PARTITIONED
from ppmle.fitting.covariance.sandwich import independent
from ppmle.fitting.problem import Problem
from ppmle.fitting.solution import Solution, axes
from ppmle.likelihood.scattered import Scattered
from ppmle.wording import listing, suggestion

_CLIPPED = "The estimate was not positive semidefinite, so its negative eigenvalues were set to 0."
# In units of the observed information, less than this is rounding.
_NEGLIGIBLE = 1e-10


def _observed(problem: Problem, x: Vector, basis: Matrix) -> Variance:
    return Variance(problem.likelihood.expand(x, basis).information)


# These estimate the information, and are inverted. The others are the meat of a sandwich.
_INFORMATIONS: dict[str, Callable[..., Variance]] = {
    "observed": _observed,
    "expected": expected_information,
    "opg": empirical.outer_product,
}
KINDS: dict[str, Callable[..., Variance]] = _INFORMATIONS | {
    "sandwich": independent,
    "cluster": empirical.clustered,
    "hac": empirical.autocorrelated,
}


def score_variance(
    problem: Problem, x: Vector, kind: str, *, basis: Matrix | None = None, **options: Any
) -> Matrix:
    """The variance of the total score at ``x``, in the coordinates or along a basis.

    Without a basis, the rows and columns of fixed coordinates are zero.
    """
    estimator = _estimator(problem, kind, options)
    if basis is not None:
        return estimator(problem, x, basis, **options).matrix
    free = axes(x.size, np.flatnonzero(problem.box.free))
    return free @ estimator(problem, x, free, **options).matrix @ free.T


def covariance_root(
    problem: Problem, solution: Solution, kind: str, options: Mapping[str, Any]
) -> tuple[Matrix, tuple[str, ...]]:
    """The factor of this covariance over the regular directions, and lines for the printed fit."""
    estimator, bread = _estimator(problem, kind, options), solution.observed_root
    if kind == "observed" or not bread.size:
        return bread, ()
    # Along the columns of the bread the observed information is the identity: no digits are lost.
    variance, notes = estimator(problem, solution.point, bread, **options)
    if not np.isfinite(variance).all():
        raise ModelError(f"Some observation has no finite score, so {kind!r} cannot be computed.")
    values, vectors = np.linalg.eigh(variance)
    if kind not in _INFORMATIONS:
        notes += (_CLIPPED,) if values[0] < -_NEGLIGIBLE * max(values[-1], 1) else ()
        return bread @ vectors * np.sqrt(np.maximum(values, 0)), notes
    if values[0] < _NEGLIGIBLE:
        raise ModelError(
            f"The {kind!r} information is singular: the scores do not vary in every direction, as "
            'when a parameter rests on one observation. Use "observed".'
        )
    return bread @ vectors / np.sqrt(values), notes


def _estimator(problem: Problem, kind: str, options: Mapping[str, Any]) -> Callable[..., Variance]:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ModelError(f"There is no covariance {kind!r}. {suggestion(kind, KINDS)}")
    known = list(inspect.signature(KINDS[kind]).parameters)[3:]
    if unknown := [name for name in options if name not in known]:
        takes = f"Its options are {listing(known)}." if known else "It has none."
        raise ModelError(f"The {kind!r} covariance has no option {listing(unknown)}. {takes}")
    return (KINDS | PARTITIONED if isinstance(problem.likelihood, Scattered) else KINDS)[kind]
