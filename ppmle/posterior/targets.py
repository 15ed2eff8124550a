"""The rows of a comparison: parameters, Deterministics and functions, on both sides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import estimates, parameter_estimates
from ppmle.fitting.quantities.selection import Selected, layout_of, select
from ppmle.fitting.result import Fit
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Layout
from ppmle.model.space import Space
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.solution import Solution
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.priors.baseline import Baseline, coordinates_of
from ppmle.problem.functions.deterministics import deterministic


@dataclass(frozen=True, eq=False)
class Targets:
    """The elements that ``choose`` picks out of the fit, laid end to end."""

    fit: Fit
    choose: Callable[[Fit], Sequence[Selected]]

    @cached_property
    def chosen(self) -> Sequence[Selected]:
        return self.choose(self.fit)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.chosen)

    @cached_property
    def mle(self) -> Vector:
        return np.concatenate([part.estimates.value for part in self.chosen])

    @cached_property
    def se(self) -> Vector:
        return np.concatenate([part.estimates.se for part in self.chosen])

    @cached_property
    def limits(self) -> Matrix:
        """The lower and the upper end of each element's range."""
        return np.hstack([[part.lower, part.upper] for part in self.chosen])

    def of_parameters(self, values: Array, otherwise: float) -> Array:
        """The rows' entries in a last axis that has one for each of the fit's elements."""
        parts = [
            values[..., self.fit.layout.slices[part.field.name]][..., part.positions]
            if part.is_parameter
            else np.full((*values.shape[:-1], part.field.size), otherwise)
            for part in self.chosen
        ]
        return np.concatenate(parts, axis=-1)

    def at(self, baseline: Baseline, solution: Solution | None) -> Vector:
        """The rows' estimates at a maximum in the baseline's space."""
        if solution is None:
            return np.full(self.layout.size, np.nan)
        problem, own = baseline.problem, self.fit.engine("A comparison")[0]
        natural = (
            baseline.natural(solution.point)
            if solution.is_regular
            else parameter_estimates(problem, solution).value[baseline.positions]
        )
        values = self.of_parameters(unwrapped(self.fit, natural), np.nan)
        for part in self.chosen:
            if (function := self._functions.get(part.field.name)) is None:
                continue
            if problem is own and not solution.is_regular:
                whole = estimates(function, problem, solution).value
            else:
                whole = function.value(own.space.coordinates(natural))
            values[self.layout.slices[part.field.name]] = whole[part.positions]
        return values

    def draws(self, posterior: xr.Dataset, parameters: Array) -> Array:
        """The posterior's draws of the rows, given those of all the fit's elements."""
        rows = self.of_parameters(parameters, np.nan)
        if all(part.is_parameter for part in self.chosen):
            return rows
        if self.fit.problem is not None:
            points = graph_points(self.fit.problem.graph.space, posterior)
            for part in self._of_whole_graph(points[0, 0]):
                if part.function is not None:
                    whole = np.apply_along_axis(part.function.value, -1, points)
                    rows[..., self.layout.slices[part.field.name]] = whole[..., part.positions]
        for part in self.chosen:
            if np.isnan(rows[..., (where := self.layout.slices[part.field.name])]).all():
                rows[..., where] = self._recorded(part, posterior)
        return rows

    @cached_property
    def _functions(self) -> dict[str, VectorFunction]:
        """The derived rows as functions of the coordinates, with any effects at their modes."""
        problem, _ = self.fit.engine("A comparison")
        found: dict[str, VectorFunction] = {}
        for part in self.chosen:
            if part.function is not None:
                found[part.field.name] = part.function
            elif (name := part.field.name) in problem.graph.deterministics and part.is_random:
                found[name] = deterministic(problem, name)[1]
        return found

    def _of_whole_graph(self, point: Vector) -> Sequence[Selected]:
        """The rows as functions of any random effects too, whose draws must not be modes."""
        problem, _ = self.fit.engine("A comparison")
        if (space := problem.graph.space).size == problem.space.size:
            return self.chosen
        box = Box(*space.box)
        whole = replace(
            problem,
            space=space,
            likelihood=ModelLikelihood(problem.graph),
            box=box,
            conditions=Conditions.none(),
        )
        somewhere = Solution.regular(box.interior(point), 0.0, np.zeros((space.size, 1)))
        return self.choose(replace(self.fit, problem=whole, solution=somewhere))

    def _recorded(self, part: Selected, posterior: xr.Dataset) -> Array:
        """The draws of a Deterministic that cannot be computed, as the sampler stored them."""
        name, fit = part.field.name, self.fit
        if name not in posterior:
            raise ModelError(f"The posterior lacks {name}, and the draws that it depends on.")
        if fit.stored is not None:
            field = fit.stored.deterministics[name].field
        else:
            field = select(fit, name)[0].field
        return draws_of(posterior, Layout((field,)))[..., part.positions]


def graph_points(space: Space, posterior: xr.Dataset) -> Array:
    """The draws as coordinates, with NaN for any variable that the posterior left out."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    parts = [
        draws_of(posterior, Layout((field,)))
        if field.name in posterior
        else np.full((*shape, field.size), np.nan)
        for field in space.layout.fields
    ]
    return coordinates_of(space, np.concatenate(parts, axis=-1))


def parameter_draws(fit: Fit, posterior: xr.Dataset) -> Array:
    draws = draws_of(posterior, fit.layout)
    if (bad := ~np.isfinite(draws).all(axis=(0, 1))).any():
        raise ModelError(f"Some draws of {fit.layout.labels[bad.argmax()]} are NaN or infinite.")
    return unwrapped(fit, draws)


def unwrapped(fit: Fit, values: Array) -> Array:
    """Angles taken to within π of their MLE, so that draws either side of ±π have a mean."""
    source = fit.problem.space if fit.problem else fit.stored
    for name in source.angles if source else ():
        where, values = fit.layout.slices[name], values.copy()
        turns = np.nan_to_num((values[..., where] - fit.estimates.value[where]) / (2 * np.pi))
        values[..., where] -= 2 * np.pi * np.round(turns)
    return values
