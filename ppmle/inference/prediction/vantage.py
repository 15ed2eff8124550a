"""A fit as a point of its whole graph, with the uncertainty of that point."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.hierarchy.modes import is_marginal, marginal
from ppmle.fitting.problem import Problem
from ppmle.fitting.quantities import Estimates, Quantity, estimates
from ppmle.fitting.solution import Solution, Trouble
from ppmle.likelihood.marginal.conditional import AtModes, joint_point
from ppmle.model.graph.program import Values

_MOST_LATENTS = 3000


class Vantage:
    """``point`` is one of ``graph``, and ``root @ root.T`` is its covariance."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self._problem, self._solution = problem, solution
        self.graph, self.point = problem.graph, solution.point

    @property
    def root(self) -> Matrix:
        return self._solution.root

    @property
    def residual_df(self) -> tuple[int, int] | None:
        """The observations and what is left of them, if the fit could be one of least squares."""
        problem, solution = self._problem, self._solution
        is_plain = len(problem.graph.terms) == 1 and not {"penalty", "reml"} & set(problem.options)
        if not (is_plain and problem.nobs and set(solution.troubles) <= {Trouble.LINE}):
            return None
        return problem.nobs, problem.nobs - solution.root.shape[1] + 1

    def loglik(self, point: Vector) -> float:
        """What sets the size of a step from the point."""
        return self._problem.likelihood.value(point)

    def estimates(
        self, quantity: Quantity, formula: tuple[Variable, Values] | None = None
    ) -> Estimates:
        """``formula`` is the quantity's graph with its data, where it has one."""
        return estimates(quantity, self._problem, self._solution)


class ConditionalVantage(Vantage):
    """The random effects are at their conditional modes, and are uncertain too."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        super().__init__(problem, bounds_known(solution))
        self._likelihood = marginal(problem)
        hierarchy = self._likelihood.joint.hierarchy
        self._is_latent = ~self._likelihood.joint.is_given
        self.graph, self.point = (
            replace(hierarchy.graph),
            joint_point(self._likelihood, solution.point),
        )
        vars(self.graph)["terms"] = hierarchy.terms[: hierarchy.n_data_terms]

    @cached_property
    def root(self) -> Matrix:
        return np.hstack(
            [self._lifted(self._solution.point, self._solution.root), self._latent_root]
        )

    @property
    def residual_df(self) -> None:
        return None

    def loglik(self, point: Vector) -> float:
        size = self._solution.point.size
        away = point[size:] - self.point[size:]
        return super().loglik(point[:size]) - float(away @ away) / 2

    def estimates(
        self, quantity: Quantity, formula: tuple[Variable, Values] | None = None
    ) -> Estimates:
        following = _Following(self, quantity)
        found = self._with_settled(super().estimates(following), following)
        if formula is None:
            variance = (quantity.jacobian(self.point, self._latent_root) ** 2).sum(axis=1)
        else:
            variance = AtModes(self._likelihood, *formula).conditional_variance(
                self._solution.point
            )
        # Only the standard errors of this are read, so one column can stand for all the latents.
        return replace(found, root=np.column_stack([found.root, np.sqrt(variance)]))

    def _with_settled(self, found: Estimates, quantity: Quantity) -> Estimates:
        """A log scale that runs off as its effects vanish leaves the errors of the rest intact."""
        solution = self._solution
        if set(solution.troubles) != {Trouble.RUNAWAY} or len(solution.trail) < 2:
            return found
        root = quantity.jacobian(solution.point, solution.root)
        drift = np.abs(quantity.value(solution.trail[-1]) - quantity.value(solution.trail[0]))
        is_settled = np.isfinite(found.value) & (drift < 1e-4 * np.linalg.norm(root, axis=1))
        root = np.where(is_settled[:, None], root, found.root)
        return Estimates(found.value, root, found.is_undefined & ~is_settled)

    def _lifted(self, x: Vector, directions: Matrix) -> Matrix:
        used = directions.any(axis=1)
        slopes = self._likelihood.mode_slopes(x)[self._is_latent]
        return np.vstack([directions, slopes[:, used] @ directions[used]])

    @cached_property
    def _latent_root(self) -> Matrix:
        count, mode = int(self._is_latent.sum()), self._likelihood.mode(self._solution.point)
        if count > _MOST_LATENTS or mode is None:
            raise ModelError(
                f"With {count:,} random effects (the limit is {_MOST_LATENTS:,}), predict gives "
                "only means that have a formula, with pi_prob=None unless the response is normal."
            )
        units = np.eye(self._is_latent.size)[self._is_latent]
        inverse = np.array([mode.factor.solve(unit)[self._is_latent] for unit in units])
        factor = np.linalg.cholesky(inverse.reshape(count, count))
        return np.vstack([np.zeros((self._solution.point.size, count)), factor])


class _Following:
    """A function of the whole point as one of the parameters, which the modes follow."""

    def __init__(self, vantage: ConditionalVantage, quantity: Quantity) -> None:
        self._vantage, self._quantity = vantage, quantity

    def value(self, x: Vector) -> Vector:
        return self._quantity.value(joint_point(self._vantage._likelihood, x))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        lifted = self._vantage._lifted(x, np.eye(x.size) if directions is None else directions)
        return self._quantity.jacobian(joint_point(self._vantage._likelihood, x), lifted)


def bounds_known(solution: Solution) -> Solution:
    """A variance on its bound counts as known, as it does for the other parameters."""
    troubles = dict(solution.troubles)
    troubles.pop(Trouble.BOUND, None)
    return replace(solution, troubles=troubles)


def vantage_of(problem: Problem, solution: Solution, *, conditional: bool = True) -> Vantage:
    has_latents = is_marginal(problem) and bool(marginal(problem).joint.hierarchy.latents)
    return (ConditionalVantage if has_latents and conditional else Vantage)(problem, solution)
