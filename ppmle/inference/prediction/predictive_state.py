"""A fit as a point of its whole graph, with the uncertainty of that point."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.arrays import Matrix, Sparse, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import estimates
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.likelihood.marginal.conditional import joint_point, latent_variance
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.space import Space
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.latent.modes import is_marginal, marginal
from ppmle.problem.problem import Problem

# Drawing the effects takes a dense factor of their covariance.
_MOST_DRAWN = 3000


@dataclass(frozen=True, eq=False)
class Summand:
    """A function of the vantage's point, or the sums of it that the rows of ``weights`` give.

    Each element depends on the same random effects as that of ``rows``, a graph in ``space``.
    """

    function: VectorFunction
    rows: Variable
    space: Space
    # The effects that the function averages over.
    fresh: Collection[str] = ()
    weights: Sparse | None = None

    def weighted(self, array: Any) -> Any:
        return array if self.weights is None else self.weights @ array


class _Sum(VectorFunction):
    def __init__(self, summands: Sequence[Summand]) -> None:
        self._summands = summands

    def value(self, x: Vector) -> Vector:
        return reduce(add, (s.weighted(s.function.value(x)) for s in self._summands))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return reduce(add, (s.weighted(s.function.jacobian(x, directions)) for s in self._summands))


class PredictiveState:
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
        is_plain = len(problem.graph.terms) == 1 and not (
            problem.options.penalty or problem.options.reml
        )
        is_linear = solution.is_regular or (solution.has_level_line and solution.has_one_trouble)
        if not (is_plain and problem.nobs and is_linear):
            return None
        return problem.nobs, problem.nobs - solution.root.shape[1] + 1

    def loglik(self, point: Vector) -> float:
        """What sets the size of a step from the point."""
        return self._problem.likelihood.value(point)

    def estimates(self, *summands: Summand) -> Estimates:
        """Those of their sum."""
        return estimates(_Sum(summands), self._problem, self._solution)

    def variance(self, summand: Summand) -> Vector:
        """That of the delta method, without asking what the data leave open."""
        return (summand.function.jacobian(self.point, self.root) ** 2).sum(axis=1)


class ConditionalState(PredictiveState):
    """The random effects are at their conditional modes, and are uncertain too."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        super().__init__(problem, solution.with_bounds_known())
        self._likelihood = marginal(problem)
        self._is_latent = ~self._likelihood.joint.is_given
        self.graph = self._likelihood.joint.hierarchy.graph
        self.point = joint_point(self._likelihood, solution.point)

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

    def estimates(self, *summands: Summand) -> Estimates:
        following = _Following(self, _Sum(summands))
        found = estimates(following, self._problem, self._solution)
        found = self._with_settled(found, following)
        variance = self._latent_variance(reduce(add, map(self._latent_slopes, summands)))
        # Only the standard errors of this are read, so one column can stand for all the latents.
        return replace(found, root=np.column_stack([found.root, np.sqrt(variance)]))

    def variance(self, summand: Summand) -> Vector:
        directions = self._lifted(self._solution.point, self._solution.root)
        known = (summand.function.jacobian(self.point, directions) ** 2).sum(axis=1)
        return known + self._latent_variance(self._latent_slopes(summand))

    def _latent_slopes(self, summand: Summand) -> Sparse:
        """The Jacobian in the latents. Those that never meet in one element move together."""
        size, space = self._solution.point.size, summand.space
        known = self.graph.space.slices.keys() - {*self._problem.space.slices, *summand.fresh}
        columns = {
            p.coordinates: self.graph.space.slices[p.field.name]
            for p in space.parameters
            if p.field.name in known
        }
        others = [symbol for symbol in space.inputs if symbol not in columns]
        values = space.values(np.clip(0.5, *space.box))
        [pattern] = Sparsity([summand.rows], columns, others, values).patterns
        pattern = sparse.csr_array(pattern[:, size:])
        pattern.resize(pattern.shape[0], self.point.size - size)
        colours = colouring(pattern)
        used = np.flatnonzero(colours >= 0)
        # A function that is differenced needs steps in units of the uncertainty.
        seeds = np.zeros((self.point.size, int(colours.max(initial=0)) + 1))
        seeds[size + used, colours[used]] = self._latent_se[used]
        rows, latents = pattern.nonzero()
        entries = summand.function.jacobian(self.point, seeds)[rows, colours[latents]]
        slopes = (entries / self._latent_se[latents], (rows, latents))
        return summand.weighted(sparse.csr_array(slopes, shape=pattern.shape))

    def _latent_variance(self, slopes: Sparse) -> Vector:
        if (mode := self._likelihood.mode(self._solution.point)) is None:
            return np.full(slopes.shape[0], np.nan)
        among_all = sparse.eye_array(self._is_latent.size, format="csr")[self._is_latent]
        return latent_variance(self._likelihood.joint, mode, sparse.csr_array(slopes @ among_all))

    @cached_property
    def _latent_se(self) -> Vector:
        units = sparse.eye_array(int(self._is_latent.sum()), format="csr")
        variance = self._latent_variance(units)
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    def _with_settled(self, found: Estimates, quantity: VectorFunction) -> Estimates:
        """A log scale that runs off as its effects vanish leaves the errors of the rest intact."""
        solution = self._solution
        if not (solution.runs_away and solution.has_one_trouble) or len(solution.trail) < 2:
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
        if count > _MOST_DRAWN or mode is None:
            raise ModelError(
                f"This prediction interval has to be simulated, which is limited to "
                f"{_MOST_DRAWN:,} random effects, and the fit has {count:,}. Pass pi_prob=None."
            )
        units = np.eye(self._is_latent.size)[self._is_latent]
        inverse = np.array([mode.factor.solve(unit)[self._is_latent] for unit in units])
        factor = np.linalg.cholesky(inverse.reshape(count, count))
        return np.vstack([np.zeros((self._solution.point.size, count)), factor])


class _Following(VectorFunction):
    """A function of the whole point as one of the parameters, which the modes follow."""

    def __init__(self, vantage: ConditionalState, quantity: VectorFunction) -> None:
        self._vantage, self._quantity = vantage, quantity

    def value(self, x: Vector) -> Vector:
        return self._quantity.value(joint_point(self._vantage._likelihood, x))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        lifted = self._vantage._lifted(x, np.eye(x.size) if directions is None else directions)
        return self._quantity.jacobian(joint_point(self._vantage._likelihood, x), lifted)


def predictive_state(
    problem: Problem, solution: Solution, *, conditional: bool = True
) -> PredictiveState:
    has_latents = is_marginal(problem) and bool(marginal(problem).joint.hierarchy.latents)
    return (ConditionalState if has_latents and conditional else PredictiveState)(problem, solution)
