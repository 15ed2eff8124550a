"""Searches a marginal likelihood, in its own coordinates or in decorrelated ones."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, axes_of
from ppmle.likelihood import differences
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.optimize.objective import Objective
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import Approach, approach, solve_by_gradients
from ppmle.optimize.troubles import Trouble
from ppmle.problem.latent.decorrelation import Decorrelation
from ppmle.problem.starts import Starts
from ppmle.tolerances import NEAR_TOP_DISTANCE


@dataclass(frozen=True, eq=False)
class Search:
    """With the user's starts and seed."""

    starts: Starts

    def approach(self, objective: Objective, start: Vector) -> Approach:
        return approach(objective, start)

    def solve(
        self, objective: Objective, start: Vector, approached: Approach | None = None
    ) -> Solution:
        count, seed = self.starts.count, self.starts.random_seed
        return solve_by_gradients(objective, start, count, seed, approached)


@dataclass(frozen=True, eq=False)
class DecorrelatedSearch(Search):
    """It takes and gives points in the objective's own coordinates."""

    chart: Decorrelation

    def approach(self, objective: Objective, start: Vector) -> Approach:
        found = super().approach(self._seen(objective), self.chart.coordinates(start))
        return _mapped(found, self.chart.point)

    def solve(
        self, objective: Objective, start: Vector, approached: Approach | None = None
    ) -> Solution:
        chart = self.chart
        with suppress(SearchFailed):
            way = approached and _mapped(approached, chart.coordinates)
            found = super().solve(self._seen(objective), chart.coordinates(start), way)
            if carried := self._carried_over(objective, found):
                return carried
            if found.is_ordinary:
                start, approached = chart.point(found.point), None
        # Any other trouble concerns the objective's own coordinates, and is diagnosed in them.
        return super().solve(objective, start, approached)

    def _seen(self, objective: Objective) -> Objective:
        return objective.seen_as(_Decorrelated(objective, self.chart))

    def _carried_over(self, objective: Objective, found: Solution) -> Solution | None:
        """The solution in the objective's coordinates, if its troubles are the same there."""
        chart, size = self.chart, found.point.size
        is_held = np.isin(np.arange(size), found.on_bounds)
        is_zero = is_held | (np.abs(found.point) < NEAR_TOP_DISTANCE * found.se)
        vanished = np.any([factor.vanished(is_held, is_zero) for factor in chart.factors], axis=0)
        z = np.where(vanished, 0.0, found.point)
        x, jacobian = chart.point(z), chart.jacobian(z)
        is_troubled = found.flat.any(axis=1)
        is_troubled[found.coordinates(*found.troubles.keys() - {Trouble.BOUND})] = True
        if (jacobian != np.eye(size))[:, is_troubled].any():
            return None
        if any((is_held & ~vanished)[factor.where].any() for factor in chart.factors):
            return None
        cov_factor = jacobian[:, ~vanished] @ found.cov_factor[~vanished]
        if (entries := vanished & ~is_held).any():
            # The map has no derivative along these, and they are independent of all the rest.
            curvature = objective.likelihood.expand(x, axes_of(entries)).information.diagonal()
            if not (curvature > 0).all():
                return None
            own = np.linalg.qr(found.cov_factor[entries].T)[0].T
            cov_factor[entries] = own / np.sqrt(curvature)[:, None]
        return replace(
            found,
            point=x,
            limit=np.where(found.limit == found.point, x, found.limit),
            cov_factor=cov_factor,
            trail=tuple(map(chart.point, found.trail)),
            path=tuple((chart.point(step), value) for step, value in found.path),
            peaks=tuple(replace(peak, point=chart.point(peak.point)) for peak in found.peaks),
        )


def _mapped(way: Approach, function: Callable[[Vector], Vector]) -> Approach:
    return way._replace(path=[(function(x), value) for x, value in way.path])


class _Decorrelated(Likelihood):
    """It differences the score in the new coordinates, where no digits cancel."""

    def __init__(self, objective: Objective, chart: Decorrelation) -> None:
        self._inner, self._chart, self.size = objective.likelihood, chart, len(chart.basis)
        self._box = box = objective.box
        self._differences = differences.ForwardDifferences(box.lower, box.upper)
        self._latest: tuple[bytes, Matrix] | None = None

    def value(self, x: Vector) -> float:
        return self._inner.value(self._chart.point(x)) if self._box.contains(x) else -np.inf

    def score(self, x: Vector) -> Vector:
        return self._inner.score(self._chart.point(x)) @ self._chart.jacobian(x)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if Derivatives.DIFFERENCED_VALUE in self.derivatives:
            return super().expand(x, basis)
        value, score = self.value(x), self.score(x)
        if self._latest is None or self._latest[0] != x.tobytes():
            hessian = self._differences.jacobian(self.score, x, score)
            self._latest = x.tobytes(), -differences.symmetrised(hessian)
        information = self._latest[1].copy()
        if basis is not None:
            score, information = differences.in_basis(self.score, x, score, information, basis)
        return Expansion(value, score, information)

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return self._inner.derivatives

    @property
    def is_probability(self) -> bool:
        return self._inner.is_probability

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return self._inner.may_have_several_maxima(self._chart.point(x), unbounded)
