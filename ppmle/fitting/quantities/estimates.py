"""Estimates and delta-method errors of functions of the parameters, whatever the status."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector, axes, replaced
from ppmle.fitting.covariance.covariance import Covariance, lacks_robust_error
from ppmle.fitting.quantities.divergence import limits_of, moves_along
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.held import held_elements
from ppmle.optimize.recession import reference_point
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.problem import Problem

# A slope below this share of the value is rounding.
_NO_SLOPE = 1e-14
# An error below this share of the terms that make it up has cancelled.
_CANCELLED_ERROR = 1e-8
# Two values that differ by less than this share are the same.
_UNCHANGED = 1e-12


def parameter_estimates(
    problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """The parameters on their natural scale."""
    space, natural = problem.space, NaturalValues(problem.space)
    found = estimates(natural, problem, solution, covariance)
    plain = space.coordinate_of >= 0
    value = found.value.copy()
    # The diagnosis knows the fate of a coordinate better than any function of it can tell.
    limit = solution.limit[space.coordinate_of[plain]]
    is_ordinary = limit == solution.point[space.coordinate_of[plain]]
    value[plain] = np.where(is_ordinary & np.isfinite(value[plain]), value[plain], limit)
    found = found.without_errors(tied(space, value)) if solution.is_on_boundary else found
    held = held_elements(natural, solution.point, problem.conditions, problem.box)
    return replace(found, value=value, cov_factor=np.where(held[:, None], 0.0, found.cov_factor))


def tied(space: Space, value: Vector) -> Mask:
    """The elements of ordered variables that have met a neighbour."""
    mask = np.zeros(value.size, dtype=bool)
    for p in space.with_chart(charts.Ordered):
        where = space.layout.slices[p.name]
        meets = np.diff(value[where].reshape(p.field.shape), prepend=np.nan, append=np.nan) == 0
        mask[where] = (meets[..., :-1] | meets[..., 1:]).ravel()
    return mask


def estimates(
    function: VectorFunction, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """NaN for what the data leave open, ±inf for what runs off, and the rest as usual.

    Without a ``covariance``, the errors are those of the observed information.
    """
    x = solution.point
    value, factor = function.value(x), function.jacobian(x, (covariance or solution).cov_factor)
    found = Estimates(value, factor, ~np.isfinite(value))
    if not solution.is_regular:
        found = _with_troubles(found, function, problem, solution)
    if covariance is None or covariance.degeneracy is None:
        return found
    slopes = function.jacobian(x, solution.cov_factor)
    return found.without_errors(lacks_robust_error(slopes, covariance.degeneracy))


def _with_troubles(
    found: Estimates, function: VectorFunction, problem: Problem, solution: Solution
) -> Estimates:
    """What is left of the delta method at a maximum that is not regular."""
    x, value, factor = solution.point, found.value, found.cov_factor
    adrift = moves_along(function, x, solution.flat)
    if solution.is_separated and (is_still := ~factor.any(axis=1)).any():
        # A probability that has rounded to 1 has no slope left to show that it ran off.
        adrift |= is_still & moves_along(function, reference_point(x, problem.box), solution.flat)
    undefined = adrift | moves_along(function, x, solution.nonsmooth)
    if solution.is_on_boundary:
        slopes = function.jacobian(x, axes(x.size, solution.on_bounds))
        # Something that only the held coordinates could move has no error of zero, but none.
        has_error = (np.abs(factor) > _NO_SLOPE * np.abs(value)[:, None]).any(axis=1)
        undefined |= (slopes != 0).any(axis=1) & ~has_error
    if (stepped := solution.stepped).size:
        undefined |= function.value(replaced(x, stepped, x[stepped] - 1)) != value
    if adrift.any():
        value = np.where(adrift, limits_of(function, problem, solution, adrift), value)
    return Estimates(value, factor, undefined).without_errors(~np.isfinite(value))


def derived_estimates(
    function: VectorFunction, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """As ``estimates``, but a slope of zero gives an error of zero only to what cannot move."""
    found = estimates(function, problem, solution, covariance)
    x, box = solution.point, problem.box
    # An error below the value's own rounding is that of a constant, such as a unit diagonal.
    is_constant = np.linalg.norm(found.cov_factor, axis=1) < 4 * EPSILON * np.abs(found.value)
    factor = found.cov_factor * ~is_constant[:, None]
    found = Estimates(found.value, factor, found.is_undefined | ~np.isfinite(factor).all(axis=1))
    if solution.is_on_boundary and (is_still := ~factor.any(axis=1)).any():
        found = found.without_errors(is_still & _moves_off_bounds(function, box, solution))
    if not problem.conditions:
        return found
    gross = np.abs(function.jacobian(x)) @ np.abs((covariance or solution).cov_factor)
    is_still = np.linalg.norm(factor, axis=1) < _CANCELLED_ERROR * np.linalg.norm(gross, axis=1)
    found = replace(found, cov_factor=np.where(is_still[:, None], 0.0, factor))
    is_free = solution.is_on_boundary and ~held_elements(function, x, problem.conditions, box)
    return found.without_errors(is_still & is_free)


@np.errstate(all="ignore")
def _moves_off_bounds(function: VectorFunction, box: Box, solution: Solution) -> Mask:
    """What changes as coordinates leave their bounds, as tau² does with no slope at 0."""
    x, held = solution.point, solution.on_bounds
    # Unequal steps, so that a difference of two such coordinates changes too.
    moved = replaced(x, held, x[held] + np.linspace(0.3, 0.7, len(held)) * (box.centre - x)[held])
    return ~np.isclose(function.value(moved), function.value(x), rtol=_UNCHANGED, atol=0)
