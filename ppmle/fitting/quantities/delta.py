"""The delta method for Deterministics and functions, where a slope of zero can mislead."""

import numpy as np

from ppmle.arrays import EPSILON, Indices, Mask, Vector
from ppmle.fitting.quantities.estimates import Estimates, estimates
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.constrained.held import held_elements
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem


def derived_estimates(function: VectorFunction, problem: Problem, solution: Solution) -> Estimates:
    """The delta method, with an error of exactly zero for what the constraints hold."""
    found = estimates(function, problem, solution)
    root, undefined = found.root, found.is_undefined | ~np.isfinite(found.root).all(axis=1)
    # An error below the value's own rounding is that of a constant, such as a unit diagonal.
    root = root * ~(np.linalg.norm(root, axis=1) < 4 * EPSILON * np.abs(found.value))[:, None]
    if solution.is_on_boundary and not root.any(axis=1).all():
        moves = _moves_off_bounds(function, problem, solution.point, solution.on_bounds)
        undefined |= ~root.any(axis=1) & moves
        root = np.where(undefined[:, None], np.nan, root)
    if not problem.conditions:
        return Estimates(found.value, root, undefined)
    gross = np.abs(function.jacobian(solution.point)) @ np.abs(solution.root)
    is_still = np.linalg.norm(root, axis=1) < 1e-8 * np.linalg.norm(gross, axis=1)
    if solution.is_on_boundary:
        undefined |= is_still & ~held_elements(
            function, solution.point, problem.conditions, problem.box
        )
    root = np.where(undefined[:, None], np.nan, np.where(is_still[:, None], 0.0, root))
    return Estimates(found.value, root, undefined)


def _moves_off_bounds(function: VectorFunction, problem: Problem, x: Vector, held: Indices) -> Mask:
    """What changes as these coordinates leave their bounds, as tau² does with no slope at 0."""
    box, moved = problem.box, x.copy()
    # Unequal steps, so that a difference of two such coordinates changes too.
    moved[held] += np.linspace(0.3, 0.7, len(held)) * (box.centre - x)[held]
    with np.errstate(all="ignore"):
        return ~np.isclose(function.value(moved), function.value(x), rtol=1e-12, atol=0)
