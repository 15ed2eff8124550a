"""A fit as a point of its whole graph, with the uncertainty of that point."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.contrasts import Contrasts, contrasts
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.latents import conditional_estimates
from ppmle.fitting.result import Fit, require_fit
from ppmle.inference.prediction.population import Population
from ppmle.model.data.missing import missing_names
from ppmle.model.data.original import require_same_densities
from ppmle.model.formula.rows import formula_of
from ppmle.model.labels import name_of
from ppmle.model.latent import hierarchy
from ppmle.model.roles import free_variables_in
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.latent.interface import Conditional, LatentFunction, Latents
from ppmle.problem.problem import Problem
from ppmle.text.wording import suggestion


class PredictiveState:
    """``point`` holds the parameters and, if the state is conditional, the latents' estimates.

    ``graph`` has the same coordinates, except that the ``new_effects``, those of groups that were
    not in the data, are standard normals in it. ``embedded`` leads from the one to the other.
    Discrete latents are never in the point: the ``population`` averages over them.
    """

    def __init__(self, fit: Fit, purpose: str, new_groups: Any, *, conditional: bool) -> None:
        problem, solution = fit.require_model(purpose)
        require_same_densities(problem.graph)
        new_effects = new_effect_names(problem, new_groups)
        self.population = Population(problem) if problem.latents.are_discrete else None
        conditional &= self.population is None
        self.is_conditional = conditional and len(new_effects) < len(problem.latents.names)
        if new_effects and not self.is_conditional:
            solution = solution.with_bounds_known()
        self.problem, self.solution, self._covariance = problem, solution, fit.covariance
        self._fit = fit
        self._parameter_factor = (fit.covariance or solution).cov_factor
        self._latents = latents = problem.latents if self.is_conditional else Latents(problem)
        self.point, self.new_effects = latents.point(solution.point), new_effects
        self.graph = (self.population or latents).graph
        if new_effects:
            names = problem.latents.names
            self.graph = hierarchy.with_new_groups(problem.graph, names, new_effects)
        own = latents.graph.space if self.is_conditional else problem.space
        self.is_new = self.graph.space.mask(*new_effects)
        self._is_kept = ~own.mask(*own.slices.keys() & new_effects)
        self._logliks: dict[bytes, float] = {}

    @cached_property
    def cov_factor(self) -> Matrix:
        """Its product with its transpose is the covariance of ``point``."""
        x, latents = self.solution.point, self._latents
        return np.hstack([latents.moves(x, self._parameter_factor), latents.covariance_factor(x)])

    def embedded(self, x: Vector | Matrix, new_effects: Vector | float = 0.0) -> Vector:
        """A point like its own, or directions from it, in the coordinates of ``graph``."""
        point = np.empty((self.is_new.size, *x.shape[1:]))
        point[~self.is_new], point[self.is_new] = x[self._is_kept], new_effects
        return point

    @property
    def some_point(self) -> Vector:
        """One of ``graph`` at the estimates, with some value for each latent that has none."""
        if self.new_effects or self.is_conditional or self.population:
            return self.embedded(self.point, hierarchy.SOME_EFFECT)
        return self.problem.latents.embedded(self.point)

    @property
    def residual_df(self) -> tuple[int, int] | None:
        """The observations and the residual degrees of freedom, if this may be least squares."""
        problem, solution = self.problem, self.solution
        options = problem.options
        is_plain = len(problem.graph.terms) == 1 and not (options.penalty or options.reml)
        is_linear = solution.is_regular or (solution.has_level_line and len(solution.troubles) == 1)
        if not (is_plain and problem.nobs and is_linear):
            return None
        return problem.nobs, problem.nobs - solution.cov_factor.shape[1] + 1

    def loglik(self, point: Vector) -> float:
        """At a point of ``graph``, to set the size of a step from there."""
        x, size = self.point.copy(), self.solution.point.size
        x[self._is_kept] = point[~self.is_new]
        # Every node of an average over new groups asks at the same parameters.
        if (key := x.tobytes()) not in self._logliks:
            away = (x - self.point)[size:]
            self._logliks[key] = self.problem.likelihood.value(x[:size]) - float(away @ away) / 2
        return self._logliks[key]

    def estimates(self, *parts: LatentFunction) -> Estimates:
        """The value and standard error of their sum."""
        total = Conditional(self._latents, parts)
        if self.is_conditional:
            return conditional_estimates(total, self.solution, self._covariance)
        return estimates(total, self.problem, self.solution, self._covariance)

    def calibrated(self, *parts: LatentFunction, fitted: Estimates | None = None) -> Contrasts:
        """The same with any small-sample correction, which estimates of latents do not have."""
        fitted = fitted or self.estimates(*parts)
        if self.is_conditional:
            return Contrasts(fitted, np.full(fitted.value.size, np.inf))
        return contrasts(self._fit, Conditional(self._latents, parts), fitted)

    @property
    def calibrated_point(self) -> Vector:
        """The one that ``calibrated`` takes its values at."""
        return self.point if self.is_conditional else self._fit.calibration.solution.point

    def variance(self, function: LatentFunction) -> Vector:
        """By the delta method, without asking what the data leave open."""
        x, quantity = self.solution.point, Conditional(self._latents, [function])
        known = (quantity.jacobian(x, self._parameter_factor) ** 2).sum(axis=1)
        return known + quantity.conditional_variance(x)


def effect_names(problem: Problem) -> list[str]:
    """What the fit integrated out, other than missing values."""
    missing = missing_names(problem.graph.model)
    return [name for name in problem.latents.names if name not in missing]


def new_effect_names(problem: Problem, new_groups: Any) -> list[str]:
    """The random effects that ``new_groups=`` asks to draw afresh."""
    if new_groups is False or new_groups is None or problem.latents.are_discrete:
        return []
    model = problem.graph.model
    known = effect_names(problem)
    if not known:
        raise ModelError("new_groups needs random effects, and this fit integrated out none.")
    if new_groups is True:
        return known
    chosen = set()
    for key in new_groups if isinstance(new_groups, list | tuple | set) else [new_groups]:
        name = name_of(key)
        names = [name] if name in model.named_vars else []
        if formula := formula_of(problem.declared):
            names += formula.effects_by(name)
        behind = free_variables_in(model, [model[own] for own in names])
        if not (found := {rv.name for rv in behind}.intersection(known)):
            raise ModelError(
                f"new_groups: {name!r} is no random effect of the fit. {suggestion(name, known)}"
            )
        chosen |= found
    return [name for name in known if name in chosen]


def population_groups(fit: Fit, purpose: str, new_groups: Any) -> Any:
    """What was given as ``new_groups``, whose default is all the effects of groups."""
    require_fit(fit)
    if new_groups is not None:
        return new_groups
    return group_effects(fit.require_model(purpose)[0]) or False


def group_effects(problem: Problem) -> list[str]:
    """The random effects of groups that could be others, and that can be averaged over.

    A smooth or a trend is not among them: averaging would take its curve away.
    """
    graph, latents, found = problem.graph, problem.latents.names, []
    for name in () if problem.latents.are_discrete else effect_names(problem):
        if not hierarchy.is_shared_by_groups(graph, name):
            with suppress(ModelError):
                hierarchy.build_hierarchy(graph, latents, [name])
                found.append(name)
    return found
