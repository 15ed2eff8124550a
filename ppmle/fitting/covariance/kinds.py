"""Turns each estimate of the score's variance into a covariance."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ppmle.arrays import Matrix, Vector, axes
from ppmle.errors import ModelError
from ppmle.fitting.covariance import empirical
from ppmle.fitting.covariance.degeneracy import Degeneracy
from ppmle.fitting.covariance.empirical import Variance
from ppmle.fitting.covariance.expected import expected_information
from ppmle.fitting.covariance.partitioned import PARTITIONED
from ppmle.fitting.covariance.sandwich import independent
from ppmle.fitting.covariance.unreplicated import NEGLIGIBLE, rounding_of, unreplicated
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing, suggestion

_CLIPPED = "The estimate was not positive semidefinite, so its negative eigenvalues were set to 0."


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


class Covariance(NamedTuple):
    """A factor over the regular directions, where it fails, and lines for the printed fit."""

    root: Matrix
    degeneracy: Degeneracy | None = None
    notes: tuple[str, ...] = ()


def covariance_of(
    problem: Problem, solution: Solution, kind: str, options: Mapping[str, Any]
) -> Covariance:
    estimator, bread = _estimator(problem, kind, options), solution.observed_root
    if kind == "observed" or not bread.size:
        return Covariance(bread)
    # Along the columns of the bread the observed information is the identity: no digits are lost.
    variance, notes, units = estimator(problem, solution.point, bread, **options)
    if not np.isfinite(variance).all():
        raise ModelError(f"Some observation has no finite score, so {kind!r} cannot be computed.")
    values, vectors = np.linalg.eigh(variance)
    is_null = values <= rounding_of(values)
    if kind == "expected" and is_null.any():
        raise ModelError('The expected information is singular. Use "observed".')
    notes += (_CLIPPED,) if values[0] < -rounding_of(values) else ()
    scales = np.zeros(values.size)
    scales[~is_null] = values[~is_null] ** (-0.5 if kind in _INFORMATIONS else 0.5)
    null = lost = vectors[:, is_null]
    if units:
        found = [unreplicated(problem, solution.point, bread, some) for some in units]
        lost = np.hstack(found)
        lost = linalg.orth(lost, np.sqrt(NEGLIGIBLE)) if lost.size else lost
    degeneracy = (null, lost) if null.size or lost.size else None
    return Covariance(bread @ vectors * scales, degeneracy, notes)


def why_no_error(kind: str, labels: Iterable[str]) -> str:
    """The reason why a covariance leaves these without a standard error."""
    unit = {"cluster": "cluster", "hac": "time"}.get(kind, "observation")
    return (
        f"There is no {kind} standard error of {listing(labels)}: the scores do not vary in a "
        f"direction that it rests on, as when one {unit} alone determines a parameter. "
        'with_cov("observed") gives the error that the model implies.'
    )


def _estimator(problem: Problem, kind: str, options: Mapping[str, Any]) -> Callable[..., Variance]:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ModelError(f"There is no covariance {kind!r}. {suggestion(kind, KINDS)}")
    known = list(inspect.signature(KINDS[kind]).parameters)[3:]
    if unknown := [name for name in options if name not in known]:
        takes = f"Its options are {listing(known)}." if known else "It has none."
        raise ModelError(f"The {kind!r} covariance has no option {listing(unknown)}. {takes}")
    return (
        KINDS | PARTITIONED if isinstance(problem.likelihood, PartitionedLikelihood) else KINDS
    )[kind]
