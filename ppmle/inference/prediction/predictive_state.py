"""A fit as a point of its whole graph, with the uncertainty of that point."""

from functools import cached_property

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.latent_estimates import conditional_estimates
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.latent.conditional import Conditional
from ppmle.problem.latent.interface import Latents, Summand
from ppmle.problem.problem import Problem


class PredictiveState:
    """``point`` is one of ``graph``, and ``root @ root.T`` is its covariance.

    If it is conditional, any latents are at their estimates, and are uncertain too.
    """

    def __init__(
        self,
        problem: Problem,
        solution: Solution,
        covariance: Covariance | None,
        *,
        conditional: bool,
    ) -> None:
        self._problem, self._solution = problem, solution
        self._covariance, self._factor = covariance, (covariance or solution).root
        self.is_conditional = conditional and bool(problem.latents.names)
        self._latents = problem.latents if self.is_conditional else Latents(problem)
        self.graph, self.point = self._latents.graph, self._latents.point(solution.point)

    @cached_property
    def root(self) -> Matrix:
        x, latents = self._solution.point, self._latents
        return np.hstack([latents.moves(x, self._factor), latents.covariance_factor(x)])

    @property
    def residual_df(self) -> tuple[int, int] | None:
        """The observations and what is left of them, if the fit could be one of least squares."""
        problem, solution = self._problem, self._solution
        is_plain = len(problem.graph.terms) == 1 and not (
            problem.options.penalty or problem.options.reml
        )
        is_linear = solution.is_regular or (solution.has_level_line and solution.has_one_trouble)
        if not (is_plain and problem.nobs and is_linear):
            return None
        return problem.nobs, problem.nobs - solution.root.shape[1] + 1

    def loglik(self, point: Vector) -> float:
        """What sets the size of a step from the point."""
        size = self._solution.point.size
        away = point[size:] - self.point[size:]
        return self._problem.likelihood.value(point[:size]) - float(away @ away) / 2

    def estimates(self, *summands: Summand) -> Estimates:
        """Those of their sum."""
        problem, solution = self._problem, self._solution
        total = Conditional(self._latents, summands)
        if not self.is_conditional:
            return estimates(total, problem, solution, self._covariance)
        variance = total.conditional_variance(solution.point)
        return conditional_estimates(total, variance, problem, solution, self._covariance)

    def variance(self, summand: Summand) -> Vector:
        """That of the delta method, without asking what the data leave open."""
        x, quantity = self._solution.point, Conditional(self._latents, [summand])
        known = (quantity.jacobian(x, self._factor) ** 2).sum(axis=1)
        return known + quantity.conditional_variance(x)
