"""Continuous latents, which are integrated out around their conditional modes."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np
from scipy import sparse

from ppmle.arrays import Matrix, Sparse, Vector, replaced
from ppmle.errors import ModelError
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.graph.evaluation.program import evaluate
from ppmle.likelihood.batch import Batched
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.joint import latent_variance
from ppmle.likelihood.marginal.marginal import Rule, has_grid, n_points
from ppmle.likelihood.marginal.sampling import MarginalSampler
from ppmle.model.reader import ModelGraph
from ppmle.optimize.solution import Solution
from ppmle.optimize.solve import solve_by_gradients
from ppmle.problem.latent.interface import CannotDraw, LatentFunction, Latents
from ppmle.problem.latent.quadrature import finer_rules, is_tied, marginal, with_rule
from ppmle.problem.latent.refinement import marginal_start, solve_marginal
from ppmle.problem.latent.separation import infinite_variance
from ppmle.problem.problem import Problem, Solved
from ppmle.problem.starts import Starts
from ppmle.text.wording import counted, listing

# Drawing the effects takes a dense factor of their covariance.
_MOST_DRAWN = 3000
_UNCHECKED = "The error of that approximation is not known: sampling cannot check it here."
_UNCHECKED_REML = "The error of that approximation is not checked under REML."


class RandomEffects(Latents):
    """Under REML there may be none, and then only the fixed effects are integrated over."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._likelihood = marginal(problem)
        self._joint = self._likelihood.joint
        self._is_latent = ~self._joint.is_given

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.names:
            return ()
        layout, error = self.problem.graph.space.layout, self.problem.approximation_error
        sizes = (f"{name} ({counted(layout[name].size, 'value')})" for name in self.names)
        note = f"Integrated out: {listing(sizes, 12)}, by {self._method}."
        if error is None:
            return (note,)
        # Half of the last digit is added, to round up.
        bound = f"{error + 0.005:.2f} standard errors"
        check = f"Quadrature would move no estimate by over {bound}."
        if is_tied(self._joint):
            check = f"By importance sampling, the exact estimates are within about {bound}."
        unchecked = _UNCHECKED_REML if self._joint.effects else _UNCHECKED
        return note, unchecked if np.isnan(error) else check

    @property
    def _method(self) -> str:
        if self._likelihood.kernel:
            return "an exact formula, since their distribution is conjugate to the data's"
        if (points := self.n_points) is None:
            return "an exact formula, since the model is Gaussian in them"
        if points == 1:
            return "the Laplace approximation"
        if self._joint.leaves and not has_grid(self._joint, points):
            count = self._joint.leaves.latents.size
            return f"the Laplace approximation, with {points}-point quadrature in {count:,} of them"
        family = "Legendre" if self.rule == legendre.RULE else "Hermite"
        return f"adaptive Gauss-{family} quadrature with {points} points"

    def solve(self, starts: Starts) -> Solved:
        return solve_marginal(self.problem, starts)

    def known_limit(self, x: Vector) -> Solution | None:
        return infinite_variance(self.problem, x)

    @property
    def rule(self) -> Rule | None:
        is_exact = self._joint.is_quadratic or self._likelihood.kernel or not self.names
        return None if is_exact else self._likelihood.points

    @property
    def most_points(self) -> int:
        return max(finer_rules(self._joint), default=1)

    def solve_with(self, rule: Rule, solution: Solution) -> Solved:
        other = with_rule(self.problem, rule)
        start = solution.point if solution.is_regular else marginal_start(other, None)
        return other, solve_by_gradients(other.objective, start, None, None)

    @property
    def is_gaussian(self) -> bool:
        return self._joint.is_quadratic

    @property
    def graph(self) -> ModelGraph:
        return self._joint.hierarchy.graph

    def point(self, x: Vector) -> Vector:
        mode = self._likelihood.mode(x)
        modes = mode.u[self._is_latent] if mode else self._joint.hierarchy.start * np.nan
        return np.append(x, modes)

    def moves(self, x: Vector, directions: Matrix) -> Matrix:
        used = directions.any(axis=1)
        slopes = self._likelihood.mode_slopes(x)[self._is_latent]
        return np.vstack([directions, slopes[:, used] @ directions[used]])

    def variance(self, x: Vector, parts: Sequence[LatentFunction]) -> Vector | float:
        if (mode := self._likelihood.mode(x)) is None:
            return np.nan
        own = mode.factor.inverse[self._joint.plan.diagonal][self._is_latent]
        se = np.sqrt(np.where(own > 0, own, 1.0))
        slopes = reduce(add, (self._slopes(x, part, se) for part in parts))
        among_all = sparse.eye_array(self._is_latent.size, format="csr")[self._is_latent]
        return latent_variance(self._joint, mode, sparse.csr_array(slopes @ among_all))

    def _slopes(self, x: Vector, part: LatentFunction, se: Vector) -> Sparse:
        """The Jacobian in the latents. Those that never meet in one element move together."""
        point, space = self.point(x), part.space
        known = set(self.names) - set(part.averaged_over)
        latent = [p for p in space.parameters if p.name in known]
        columns = {p.coordinates: self.graph.space.slices[p.name] for p in latent}
        others = [symbol for symbol in space.inputs if symbol not in columns]
        # Fresh effects have coordinates of their own, which the point lacks.
        values = space.values(np.clip(0.5, *space.box) if part.averaged_over else point)
        [pattern] = Sparsity([part.rows], columns, others, values).patterns
        pattern = sparse.csr_array(pattern[:, x.size :])
        pattern.resize(pattern.shape[0], se.size)
        colours = colouring(pattern)
        used = np.flatnonzero(colours >= 0)
        # A function that is differenced needs steps in units of the uncertainty.
        seeds = np.zeros((point.size, int(colours.max(initial=0)) + 1))
        seeds[x.size + used, colours[used]] = se[used]
        rows, latents = pattern.nonzero()
        entries = part.function.jacobian(point, seeds)[rows, colours[latents]] / se[latents]
        return part.weighted(sparse.csr_array((entries, (rows, latents)), shape=pattern.shape))

    def covariance_factor(self, x: Vector) -> Matrix:
        count, mode = int(self._is_latent.sum()), self._likelihood.mode(x)
        if count > _MOST_DRAWN or mode is None:
            raise ModelError(
                f"This prediction interval has to be simulated, which is limited to "
                f"{_MOST_DRAWN:,} random effects, and the fit has {count:,}. Pass pi_prob=None."
            )
        units = np.eye(self._is_latent.size)[self._is_latent]
        inverse = np.array([mode.factor.solve(unit)[self._is_latent] for unit in units])
        factor = np.linalg.cholesky(inverse.reshape(count, count))
        return np.vstack([np.zeros((x.size, count)), factor])

    def errors(self, x: Vector, count: int, rng: np.random.Generator) -> Matrix:
        found = np.zeros((count, x.size + self._is_latent.sum()))
        mode = self._likelihood.mode(x)
        for row in found:
            normal = rng.standard_normal(self._is_latent.size)
            row[x.size :] = mode.factor.unwhiten(normal)[self._is_latent] if mode else np.nan
        return found

    def pointwise(self, x: Vector) -> Vector:
        return self._rows(self.point(x))

    def _rows(self, point: Vector) -> Vector:
        rows = evaluate([term.logp for term in self.graph.terms], self.graph.space.values(point))
        return np.concatenate(rows, axis=None)

    def are_estimable(self, solution: Solution) -> bool:
        """Not if they separate the data, and so have a variance that is infinite or left open."""
        scales = self.problem.space.mask(*(variance.name for variance in self.problem.variances))
        is_lost = (solution.limit != solution.point)[scales].any()
        return not (is_lost and self._likelihood.points == legendre.RULE)

    def is_scale(self, x: Vector, j: int) -> bool:
        """Then it does nothing to the data of a typical group, whose effects are zero."""
        point = np.append(x, np.zeros(self._joint.hierarchy.start.size))
        return np.array_equal(self._rows(point), self._rows(replaced(point, j, x[j] + 1)))

    def batched(self, x: Vector) -> Batched | None:
        sampler, rule = MarginalSampler(self._likelihood, x), self._likelihood.points
        return partial(sampler.values, rule=rule) if sampler.is_stacked(rule) else None

    def integral_errors(self, points: Matrix) -> Vector:
        if self.rule in (None, legendre.RULE):
            return np.zeros(len(points))
        sampler, rule = MarginalSampler(self._likelihood, points[0]), self._likelihood.points
        if finer := self._finer_rule:
            better = sampler.values(points, finer)
        elif rule == 1:
            better = sampler.simulated_values(points)
        else:
            better = sampler.values(points, n_points(rule) + 2)
        return better - sampler.values(points, rule)

    def refined(self) -> Problem | None:
        return with_rule(self.problem, finer) if (finer := self._finer_rule) else None

    @property
    def _finer_rule(self) -> int | None:
        return next(
            (rule for rule in finer_rules(self._joint) if rule > (self.n_points or 1)), None
        )

    def draws(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        drawn = MarginalSampler(self._likelihood, points[0]).draws(points, rng)
        if drawn is None:
            raise CannotDraw(f"the values of {listing(self.names)} are too far from normal to draw")
        return np.hstack([points, drawn])
