"""The neutral posterior: what the data say when the priors say nothing.

A real parameter has a flat prior. A scale, a rate, a probability or an infinite estimate has one
that is flat in its own signed root, which is the same however the parameter is declared.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import qr

from ppmle.arrays import Indices, Mask, Matrix, Vector, replaced
from ppmle.fitting.quantities.estimates import estimates
from ppmle.likelihood.batch import BatchFunction
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import Coordinates
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize import profile
from ppmle.optimize.box import Box
from ppmle.optimize.solution import HigherPoint
from ppmle.posterior.priors.baseline import Baseline, Unavailable
from ppmle.posterior.priors.factors import PriorFactor, Priors, sampling_box
from ppmle.posterior.priors.lifting import linked_alone
from ppmle.posterior.priors.root_curve import RootCurve, root_curve
from ppmle.posterior.sampling.pool import MOST_COORDINATES, Coverage, Pool
from ppmle.posterior.sampling.target import Factor, Target, log_stretch

# Each costs a profile, and so many skewed parameters would leave no usable weights anyway.
_MOST_CURVES = 60
_SCALARS = (charts.Interval, charts.MovingInterval, charts.Transformed)
_COVARIANCES = (charts.CholeskyFactor, charts.CovarianceMatrix)


class Neutral:
    """Around one copy of a baseline's maximum. Raises ``Unavailable`` if it cannot be defined.

    Attributes:
        lifted: The baseline without the priors' bounds.
        kept: The model's own priors that stand in it, where the data determine nothing.
        curves: The signed root of each coordinate that is flat in it.
        coverage: Says whether its weights can be trusted.
        integral_error: That of the integral over the latents, if it is too large to trust.
    """

    def __init__(self, baseline: Baseline, copy: int, pool: Pool, ess: float) -> None:
        if baseline.solution.is_unbounded:
            raise Unavailable("The likelihood has no finite maximum.")
        self.lifted, self._cell = baseline.lifted(copy), baseline.copies.cell(copy)
        problem, solution = self.lifted.problem, self.lifted.solution
        self._priors, self.curves = Priors(baseline), dict[int, RootCurve]()
        is_open, self.integral_error = self._left_open(), 0.0
        self.kept = [
            factor
            for factor in (self._priors.factors(MOST_COORDINATES) if is_open.any() else ())
            if factor.is_declared and is_open[factor.coordinates].any()
        ]
        if self.kept:
            self._priors.require_density()
        is_neutral = np.ones(problem.space.size, dtype=bool)
        for factor in self.kept:
            is_neutral[factor.coordinates] = False
        is_scalar = is_neutral & problem.space.mask(
            *(p.name for p in problem.space.parameters if type(p.chart) in _SCALARS)
        )
        is_curved = problem.box.bounded | np.isinf(solution.limit) | linked_alone(problem)
        is_curved &= is_scalar & ~np.isnan(solution.limit)
        try:
            self._cover(is_neutral, is_curved, pool, ess)
            # A real parameter whose likelihood levels off shows itself in this way.
            if (is_level := self.coverage.endless & is_scalar & ~is_curved).any():
                self._cover(is_neutral, is_curved | is_level, pool, ess)
        except HigherPoint:
            raise Unavailable("A profile rose above the fit, which is a local maximum.") from None

    def _left_open(self) -> Mask:
        """The coordinates that need a proper prior. Along straight lines, one for each will do."""
        solution, box = self.lifted.solution, self.lifted.problem.box
        is_open = np.isnan(solution.limit)
        if solution.has_level_line and len(solution.troubles) == 1:
            lines = solution.flat / solution.units[:, None]
            pivots = qr(lines.T, mode="r", pivoting=True)[1][: lines.shape[1]]
            is_open &= box.bounded | np.isin(np.arange(is_open.size), pivots)
        return is_open

    def _cover(self, is_neutral: Mask, is_curved: Mask, pool: Pool, ess: float) -> None:
        problem, solution = self.lifted.problem, self.lifted.solution
        box = sampling_box(problem.space, problem.box, solution.point)
        starts = self.lifted.starts[: -1 if solution.is_ordinary else None]
        self._flat = Target(box, self._cell, starts, is_neutral & np.isinf(box.upper - box.lower))
        if is_curved.sum() > _MOST_CURVES or is_curved.size > MOST_COORDINATES:
            self.target, nowhere = self._flat, np.zeros(is_curved.size, dtype=bool)
            self.coverage = Coverage(0.0, np.inf, "the model has too many parameters", [], nowhere)
            return
        # Where the likelihood jumps, as at the end of a support, its root is no normal score.
        is_jumping = is_curved & np.isin(np.arange(is_curved.size), solution.jumping)
        for j in np.flatnonzero(is_curved & ~is_jumping).tolist():
            self.curves[j] = self.curves.get(j) or self._curve(j)
        factors = [Factor(partial(_flat_in, c, j), np.array([j])) for j, c in self.curves.items()]
        factors += [
            Factor(partial(_flat_in_log, box, j), np.array([j]))
            for j in np.flatnonzero(is_jumping).tolist()
        ]
        for p in problem.space.parameters:
            if is_neutral[problem.space.slices[p.name]].all():
                factors += self._structured(p)
        self.target = self._with(self._flat.times(*factors), self._priors, self.kept)
        self.coverage, rule = pool.cover(self.target, ess), pool.problem.latents.rule
        self.integral_error = 0.0 if self.coverage.trouble else pool.integral_error(self.target)
        if pool.problem.latents.rule != rule:
            self.coverage = pool.cover(self.target, ess)

    def alone(self, priors: Priors, factor: PriorFactor) -> Target:
        """The posterior with this prior, and all the others neutral."""
        # Only that prior could make it improper, if the neutral posterior is not.
        proper = replace(self.target, improper=np.zeros_like(self.target.improper))
        return self._with(proper, priors, [factor])

    def _with(self, target: Target, priors: Priors, factors: list[PriorFactor]) -> Target:
        for factor in factors:
            part, box = priors.sampled(factor), priors.target.box
            others = [f for f in target.factors if not np.isin(f.own, part.own).any()]
            is_improper = factor.term.name in priors.declared.improper
            target = replace(
                target,
                box=target.box.narrowed(part.own, box.lower[part.own], box.upper[part.own]),
                factors=(*others, part),
                starts=(*target.starts, priors.baseline.starts[-1]),
                improper=replaced(target.improper, part.own, is_improper),
            )
        return target

    def _curve(self, j: int) -> RootCurve:
        problem, solution = self.lifted.problem, self.lifted.solution
        estimate, se = solution.limit[j], solution.se[j] or np.nan
        ends = problem.box.lower[j], problem.box.upper[j]
        function = Coordinates(np.array([j]))
        return root_curve(problem, solution, profile.Target("", function, estimate, se, *ends))

    def _structured(self, p: Parameter) -> Iterator[Factor]:
        """Dirichlet(½) for a simplex, LKJ(1) for correlations, and flat for an ordered vector."""
        space, x = self.lifted.problem.space, self.lifted.problem.box.centre
        own = np.flatnonzero(space.mask(p.name))
        graphs = [p.chart.log_jacobian(p.coordinates)]
        if isinstance(p.chart, _COVARIANCES):
            yield from self._of_covariance(own.reshape(-1, p.chart.box[0].shape[-1]))
            return
        if isinstance(p.chart, charts.Simplex):
            graphs.append(-pt.log(p.natural) / 2)
        elif isinstance(p.chart, charts.CorrelationFactor):
            diagonal = pt.diagonal(p.natural, axis1=-2, axis2=-1)
            graphs.append(np.arange(p.chart.shape[-1])[::-1] * pt.log(diagonal))
        elif not isinstance(p.chart, charts.Ordered):
            return
        yield Factor(BatchFunction(graphs, space, x).total, own)

    def _of_covariance(self, packed: Indices) -> Iterator[Factor]:
        """A Cholesky factor's row is a standard deviation times a row of the correlations'."""
        problem, solution = self.lifted.problem, self.lifted.solution
        size = int(np.sqrt(2 * packed.shape[1]))
        point = pt.concatenate([symbol.ravel() for symbol in problem.space.inputs])
        for matrix in packed:
            for k, row in enumerate(np.split(matrix, np.cumsum(np.arange(1, size)))):
                if k:
                    sd = GraphFunction(pt.sqrt(pt.sqr(point[row]).sum()), problem.space)
                    found = estimates(sd, problem, solution.with_bounds_known(), None)
                    target = profile.Target("", sd, found.value[0], found.se[0], 0.0, np.inf)
                curve = root_curve(problem, solution, target) if k else self._curve(int(row[0]))
                yield Factor(partial(_of_row, curve, row, size), row, row)


def _flat_in(curve: RootCurve, j: int, points: Matrix) -> Vector:
    return curve.log_slope(points[:, j])


def _flat_in_log(box: Box, j: int, points: Matrix) -> Vector:
    return -log_stretch(Box(box.lower[[j]], box.upper[[j]]), points[:, [j]])


def _of_row(curve: RootCurve, row: Indices, size: int, points: Matrix) -> Vector:
    sd, k = np.linalg.norm(points[:, row], axis=1), row.size - 1
    return curve.log_slope(sd) - k * np.log(sd) + (size - k) * np.log(points[:, row[-1]] / sd)
