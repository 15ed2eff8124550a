"""The table of covariances, and how an estimate of the score's variance becomes one."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ppmle.arguments import require_choice
from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.cluster import clustered
from ppmle.fitting.covariance.covariance import Covariance, ScoreVariance
from ppmle.fitting.covariance.expected import expected_information
from ppmle.fitting.covariance.hac import autocorrelated
from ppmle.fitting.covariance.sandwich import independent, outer_product
from ppmle.fitting.covariance.unreplicated import NEGLIGIBLE_VARIANCE, rounding_of, unreplicated
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_CLIPPED = "The estimate was not positive semidefinite, so its negative eigenvalues were set to 0."


class CovarianceKind(NamedTuple):
    """``variance(problem, x, basis)`` has the kind's options as its keyword arguments."""

    variance: Callable[..., ScoreVariance]
    # An estimate of the information is inverted. Any other is the meat of a sandwich.
    is_information: bool
    # What it takes to be independent, for messages.
    unit: str = "observation"


def _observed(problem: Problem, x: Vector, basis: Matrix) -> ScoreVariance:
    return ScoreVariance(problem.likelihood.expand(x, basis).information)


COVARIANCE_KINDS = {
    "observed": CovarianceKind(_observed, is_information=True),
    "expected": CovarianceKind(expected_information, is_information=True),
    "opg": CovarianceKind(outer_product, is_information=True),
    "sandwich": CovarianceKind(independent, is_information=False),
    "cluster": CovarianceKind(clustered, is_information=False, unit="cluster"),
    "hac": CovarianceKind(autocorrelated, is_information=False, unit="time"),
}


def score_variance(problem: Problem, x: Vector, kind: str, basis: Matrix, **options: Any) -> Matrix:
    """The variance of the total score at ``x``, along a basis."""
    return _estimator(kind, options)(problem, x, basis, **options).matrix


def covariance_of(
    problem: Problem, solution: Solution, kind: str, options: Mapping[str, Any]
) -> Covariance:
    estimator, bread = _estimator(kind, options), solution.cov_factor
    if kind == "observed" or not bread.size:
        return Covariance(bread)
    # Along the columns of the bread the observed information is the identity: no digits are lost.
    variance, notes, units, degrees = estimator(problem, solution.point, bread, **options)
    if not np.isfinite(variance).all():
        raise ModelError(f"Some observation has no finite score, so {kind!r} cannot be computed.")
    values, vectors = np.linalg.eigh(variance)
    is_null = values <= rounding_of(values)
    if kind == "expected" and is_null.any():
        raise ModelError('The expected information is singular. Use "observed".')
    notes += (_CLIPPED,) if values[0] < -rounding_of(values) else ()
    scales = np.zeros(values.size)
    scales[~is_null] = values[~is_null] ** (-0.5 if COVARIANCE_KINDS[kind].is_information else 0.5)
    null = lost = vectors[:, is_null]
    if units:
        lost = np.hstack([unreplicated(problem, solution.point, bread, some) for some in units])
        lost = linalg.orth(lost, np.sqrt(NEGLIGIBLE_VARIANCE)) if lost.size else lost
    degeneracy = (null, lost) if null.size or lost.size else None
    return Covariance(bread @ vectors * scales, degeneracy, notes, degrees)


def why_no_error(kind: str, labels: Iterable[str]) -> str:
    """The reason why a covariance leaves these without a standard error."""
    unit = COVARIANCE_KINDS[kind].unit
    return (
        f"There is no {kind} standard error of {listing(labels)}: the scores do not vary in a "
        f"direction that it rests on, as when one {unit} alone determines a parameter. "
        'with_cov("observed") gives the error that the model implies.'
    )


def _estimator(kind: str, options: Mapping[str, Any]) -> Callable[..., ScoreVariance]:
    require_choice("covariance", kind, COVARIANCE_KINDS)
    estimator = COVARIANCE_KINDS[kind].variance
    known = inspect.getfullargspec(estimator).kwonlyargs
    if unknown := [name for name in options if name not in known]:
        takes = f"Its options are {listing(known)}." if known else "It has none."
        raise ModelError(f"The {kind!r} covariance has no option {listing(unknown)}. {takes}")
    return estimator
