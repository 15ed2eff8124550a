"""The REML version of a problem, and which REML fits can be compared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, axes, irregular, masked_names
from ppmle.errors import ModelError
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.model.latent.variances import linear_predictors
from ppmle.problem.latent.build import marginal_problem, with_reml
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_ADVICE = "Fit with reml=False to compare fixed effects, or use a Wald test."
# Columns of two designs that differ by this share of their size are equal but for rounding.
_SAME_COLUMN = 1e-8
# A change of basis shifts the log-likelihood by its log determinant, and this much is no shift.
_SAME_LOG_VOLUME = 1e-6


def reml_problem(problem: Problem) -> Problem:
    """The problem as if ``reml=True`` had been given. Raises ``ModelError`` if it cannot be."""
    if problem.options.reml:
        return problem
    options = replace(problem.options, reml=True, quadrature=None)
    built = marginal_problem(problem.graph, problem.latents.names, options)
    kept = {name: getattr(problem, name) for name in ("box", "conditions", "nobs", "settings")}
    return with_reml(replace(built, **kept))


def restricted_effects(problem: Problem) -> Mask:
    """The coordinates that the likelihood is integrated over: none, unless it is REML's."""
    is_reml = problem.options.reml
    return marginal(problem).restricted if is_reml else np.zeros(problem.space.size, dtype=bool)


def effects_covariance(problem: Problem, x: Vector) -> Matrix:
    """That of the estimates of those coordinates, if the others were known."""
    return marginal(problem).effects_covariance(x)


def require_same_fixed_effects(problem: Problem, null: Problem) -> None:
    """Refuse a null hypothesis that restricts the fixed effects of a REML fit."""
    if not problem.options.reml:
        return
    effects = marginal(problem).restricted
    touched = problem.box.free & ~null.box.free
    if effects.any() and len(null.conditions) > len(problem.conditions):
        x = problem.box.interior(problem.box.centre + irregular(effects.size))
        touched = touched | (null.conditions.slopes(x)[len(problem.conditions) :] != 0).any(axis=0)
    if names := masked_names(problem.space.slices, effects & touched):
        raise ModelError(
            f"A REML likelihood cannot test {listing(names)}, since it has the fixed effects "
            f"integrated out. {_ADVICE}"
        )


def require_comparable(problems: Sequence[Problem]) -> None:
    """Refuse REML fits whose fixed effects differ, and REML against maximum likelihood."""
    is_reml = [problem.options.reml for problem in problems]
    if not any(is_reml):
        return
    if not all(is_reml):
        raise ModelError(
            "A REML likelihood cannot be compared with an ordinary one. Fit all the models with "
            "reml=True if their fixed effects are the same, and otherwise with reml=False."
        )
    first, *others = map(_design, problems)
    if not all(_is_equivalent(first, other) for other in others):
        raise ModelError(
            "These REML fits have different fixed effects, or code them on different scales, so "
            f"their likelihoods are those of different data. {_ADVICE}"
        )


def _design(problem: Problem) -> Matrix:
    """What each fixed effect adds to the linear predictors."""
    hierarchy = marginal(problem).joint.hierarchy
    graph, effects = hierarchy.graph, np.flatnonzero(marginal(problem).restricted)
    function = GraphFunction(joined(linear_predictors(hierarchy, by_row=True)), graph.space)
    design = function.jacobian(graph.anchor, axes(graph.space.size, effects))
    return design[design.any(axis=1)]


def _is_equivalent(first: Matrix, second: Matrix) -> bool:
    """Whether one is the other in a basis of the same volume, which leaves REML unchanged."""
    if first.shape != second.shape or not first.size:
        return first.shape == second.shape
    change = np.linalg.lstsq(first, second)[0]
    spans = np.allclose(first @ change, second, 0, _SAME_COLUMN * np.abs(second).max(axis=0))
    return bool(spans and abs(np.linalg.slogdet(change)[1]) < _SAME_LOG_VOLUME)
