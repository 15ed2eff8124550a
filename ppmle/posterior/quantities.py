"""The quantities that are compared: their values in a posterior's draws, and at a mode."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph import Variable

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.findings import unused_labels
from ppmle.fitting.quantities.estimates import estimates, parameter_estimates
from ppmle.fitting.quantities.selection import Selection, estimated, variable_of
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.shapes import shape_of
from ppmle.inference.prediction.scenario import Scenario
from ppmle.model.bambi import centring
from ppmle.model.layout import Layout
from ppmle.model.space import Space
from ppmle.optimize.box import Box
from ppmle.optimize.solution import Solution
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.priors.baseline import Baseline, coordinates_of
from ppmle.posterior.sampling.variables import as_dataset, variables_at
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem
from ppmle.tolerances import CANCELLED

# A Deterministic is compared unasked if it has at most the first number of elements, until they
# have the second together.
_SMALL, _MOST_UNASKED = 12, 24


def in_use(fit: Fit, quantities: list[Quantity]) -> Iterator[Quantity]:
    """Without the elements that the model overwrites, whose priors touch no result."""
    for quantity in quantities:
        if (is_used := ~np.isin(quantity.labels, unused_labels(fit.findings))).any():
            yield quantity if is_used.all() else quantity.take(np.flatnonzero(is_used))


def small_deterministics(fit: Fit) -> list[Quantity]:
    """Those of the parameters alone, without their constant and repeated elements.

    One with an element for each observation is a step of the model, and no result.
    """
    if fit.problem is None or not fit.problem.has_rows:
        return []
    graph, found = fit.problem.graph, list[Quantity]()
    responses = {term.observed_shape for term in graph.terms if np.prod(term.observed_shape) > 1}
    for name, variable in graph.deterministics.items():
        used = set(graph.free_names_in(name))
        if not used or not used <= fit.layout.slices.keys():
            continue
        shape = shape_of(graph.express([variable])[0], graph.at_anchor)
        room = min(_SMALL, _MOST_UNASKED - sum(quantity.size for quantity in found))
        if shape in responses or not 0 < np.prod(shape) <= room:
            continue
        quantity = variable_of(fit, name)
        values = np.array([quantity.function.value(x) for x in _two_points(fit.problem)])
        is_equal = partial(np.isclose, rtol=CANCELLED, atol=0)
        is_repeat = np.tril(is_equal(values[..., None], values[:, None]).all(axis=0), -1).any(
            axis=1
        )
        is_constant = is_equal(*values) & ~(quantity.estimates.se > CANCELLED * np.abs(values[0]))
        if (kept := np.flatnonzero(~(is_repeat | is_constant))).size:
            found.append(quantity.take(kept))
    return found


def _two_points(problem: Problem) -> Matrix:
    """At which nothing vanishes or coincides by accident."""
    box = Box(*problem.space.box)
    centre = box.unconstrain(box.inside_or_centre(problem.space.coordinates(problem.initial)))
    return box.constrain(centre + np.random.default_rng(0).normal(0, 0.5, (2, centre.size)))


def predicted(fit: Fit, data: Mapping[str, ArrayLike]) -> list[Quantity]:
    """The mean of each response at new data."""
    scenario = Scenario(fit, "A prediction", data)
    problem, solution = scenario.problem, scenario.solution

    def mean(name: str) -> Quantity:
        target = scenario.target(name)
        if not problem.latents.names:
            found = Quantity.of(target.field, scenario.limits(target), target.mean)
            return estimated(found, problem, solution, fit.covariance)
        unconditional = Scenario(fit, "A prediction", data, conditional=False)
        return replace(scenario.estimate(target), given_effects=unconditional.target(name).mean)

    return [mean(name) for name in scenario.names(None)]


def estimates_at(chosen: Selection, baseline: Baseline, solution: Solution | None) -> Vector:
    """The rows' estimates at a maximum in the baseline's space, with any effects at their modes."""
    if solution is None:
        return np.full(chosen.size, np.nan)
    problem, own = baseline.problem, chosen.fit.require_model("A comparison")[0]
    natural = (
        baseline.natural(solution.point)
        if solution.is_regular
        else parameter_estimates(problem, solution, None).value[baseline.positions]
    )

    def derive(quantity: Quantity) -> Vector | float:
        if quantity.whole is None:
            return np.nan
        if problem is own and not solution.is_regular:
            return estimates(quantity.function, problem, solution, None).value
        return quantity.function.value(own.space.coordinates(natural))

    return chosen.values(unwrapped(chosen.fit, natural), derive)


def row_draws(chosen: Selection, posterior: xr.Dataset, parameters: Array) -> Array:
    """The posterior's draws of the rows, given those of all the fit's parameters."""
    problem = chosen.fit.require_model("A comparison")[0] if chosen.fit.has_model else None
    points = cache(partial(_points, posterior))

    def derive(quantity: Quantity) -> Array:
        if problem is not None:
            # Each draw has random effects of its own, for which their modes must not stand in.
            function = quantity.given_effects or quantity.whole
            space = problem.graph.space if quantity.is_random else problem.space
            if function is not None:
                at = points(space)
                whole = function.values(at.reshape(-1, space.size)).reshape(*at.shape[:2], -1)
                if not np.isnan(drawn := whole[..., quantity.positions]).all():
                    return drawn
        # What cannot be computed may have been stored by the sampler.
        if quantity.name not in posterior:
            raise ModelError(
                f"The posterior lacks {quantity.name}, and the draws that it depends on."
            )
        return draws_of(posterior, Layout((quantity.variable,)))[..., quantity.positions]

    return chosen.values(parameters, derive)


def _points(posterior: xr.Dataset, space: Space) -> Array:
    """The draws as coordinates, with NaN for any variable that the posterior left out."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    parts = [
        draws_of(posterior, Layout((field,)))
        if field.name in posterior
        else np.full((*shape, field.size), np.nan)
        for field in space.layout.fields
    ]
    return coordinates_of(space, np.concatenate(parts, axis=-1))


def rows_at(
    chosen: Selection, problem: Problem, points: Matrix, rng: np.random.Generator
) -> Matrix:
    """The rows at points of a baseline's problem, with any latents drawn. Raises ``CannotDraw``."""
    names = [*problem.space.slices, *(problem.latents.names if chosen.is_random.any() else ())]
    samples = as_dataset(problem.graph, variables_at(problem, points, names, rng), chains=1)
    parameters = unwrapped(chosen.fit, draws_of(samples, chosen.fit.layout))
    return row_draws(chosen, samples, parameters)[0]


def stated(problem: Problem) -> Variable:
    """The natural values that the priors speak of: for a Bambi intercept, the centred one's."""
    graph, graphs = problem.graph, []
    for parameter in problem.space.parameters:
        shift = centring(graph.model[parameter.name])
        graphs.append(parameter.natural + (0 if shift is None else graph.express([shift])[0]))
    return pt.concatenate([each.ravel().astype(float) for each in graphs])


def parameter_draws(fit: Fit, posterior: xr.Dataset) -> Array:
    draws = draws_of(posterior, fit.layout)
    if (bad := ~np.isfinite(draws).all(axis=(0, 1))).any():
        raise ModelError(f"Some draws of {fit.layout.labels[bad.argmax()]} are NaN or infinite.")
    return unwrapped(fit, draws)


def unwrapped(fit: Fit, values: Array) -> Array:
    """Angles taken to within π of their MLE, so that draws either side of ±π have a mean."""
    for name in fit.angles:
        where, values = fit.layout.slices[name], values.copy()
        turns = np.nan_to_num((values[..., where] - fit.estimates.value[where]) / (2 * np.pi))
        values[..., where] -= 2 * np.pi * np.round(turns)
    return values
