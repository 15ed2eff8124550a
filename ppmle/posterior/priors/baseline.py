"""The maximum that a posterior would have if its priors were flat."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pymc as pm

from ppmle.arrays import Array, Indices, Vector, replaced
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.model.data.original import original_data
from ppmle.model.labels import absent, canonical_index
from ppmle.model.layout import Layout
from ppmle.model.space import Space
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.profile import Profile
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.posterior.priors.lifting import lifted_box
from ppmle.posterior.sampling.symmetries import Copies, copies_of
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts, usable_start
from ppmle.text.wording import listing
from ppmle.tolerances import TIED_LOGLIK

# Arguments of ``fit`` that a sampler knows nothing of.
_UNSAMPLED = ("fixed", "bounds", "constraints", "weights", "penalty", "reml")
# Two models of one likelihood may sum it differently, or hold their data in single precision.
_SUM_ROUNDING = 1e-6
_STARTS_ALONG_STEPS = 24


class Unavailable(Exception):
    """The priors cannot be analysed. The message is a sentence that says why."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The posterior's model without its priors. It is the fit itself unless that had options."""

    problem: Problem
    solution: Solution
    # The fit's order of the elements, which another model may declare differently.
    layout: Layout

    @cached_property
    def positions(self) -> Indices:
        """Where each of the fit's elements is among this problem's."""
        # A stable sort pairs repeated labels in their order.
        ours, theirs = (
            canonical_index(layout.labels).argsort(kind="stable")
            for layout in (self.layout, self.problem.space.layout)
        )
        return theirs[ours.argsort()]

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The fit's text for each of this problem's labels. A date has several."""
        labels = self.problem.space.layout.labels
        return {labels[k]: ours for k, ours in zip(self.positions, self.layout.labels, strict=True)}

    def points(self, natural: Array) -> Array:
        """The coordinates of natural values that are in the fit's order, along the last axis."""
        return coordinates_of(self.problem.space, natural[..., np.argsort(self.positions)])

    def natural(self, point: Vector) -> Vector:
        return self.problem.space.natural(point)[self.positions]

    @cached_property
    def widest_box(self) -> Box:
        """Without the bounds that are only the priors'."""
        return lifted_box(self.problem, self.solution)

    @cached_property
    def copies(self) -> Copies:
        return copies_of(self.problem, self.solution)

    @cached_property
    def starts(self) -> tuple[Vector, ...]:
        """Where a posterior's modes are sought from: each maximum, and the priors' own centre."""
        problem, solution = self.problem, self.solution
        # A maximum at infinity has a stand-in that is nearer.
        near = Profile(problem.objective, solution, []).origin.point
        others = [peak.point for peak in solution.peaks[1:] if np.isfinite(peak.point).all()]
        initial = problem.box.inside_or_centre(problem.space.coordinates(problem.initial))
        further = *self._along_steps(near), *self._off_the_edge(near)
        return near, *self.copies.points[1:], *others, *further, initial

    def _off_the_edge(self, x: Vector) -> Iterator[Vector]:
        """A Potential's inequalities may rule out the very edge that the maximum lies on."""
        if conditions := self.problem.conditions:
            slopes = conditions.slopes(x) * (units := self.solution.units)
            lack = np.linalg.norm(slopes, axis=1) - conditions.function.value(x)
            if (is_near := lack > 0).any():
                step = np.linalg.lstsq(slopes[is_near], lack[is_near])[0]
                yield self.problem.box.inside_or_centre(x + units * step)

    def _along_steps(self, x: Vector) -> Iterator[Vector]:
        """No slope leads along a switchpoint, so its whole range is tried, both ends included."""
        box, space = self.problem.box, self.problem.space
        for j in np.union1d(np.flatnonzero(space.discrete), self.solution.stepped):
            if np.isfinite(box.upper[j] - box.lower[j]):
                values = np.linspace(box.lower[j], box.upper[j], _STARTS_ALONG_STEPS)
                for value in np.unique(np.round(values)) if space.discrete[j] else values:
                    yield replaced(x, j, value)

    def lifted(self, copy: int = 0) -> "Baseline":
        """With those bounds and the Potentials' constraints lifted, at this copy of the maximum."""
        box, before = self.widest_box, self.problem.box
        is_same = np.array_equal([box.lower, box.upper], [before.lower, before.upper])
        if not copy and is_same and not self.problem.conditions:
            return self
        problem = replace(self.problem, box=box, conditions=Conditions.none())
        if not copy and self.solution.is_regular:
            return replace(self, problem=problem)
        start = self.copies.points[copy] if copy else self.starts[0]
        try:
            solution = solve(replace(problem.objective, least=box.lower), start, starts=1)
        except SearchFailed as error:
            raise Unavailable(f"Without the priors' bounds there is no maximum: {error}.") from None
        return replace(self, problem=problem, solution=solution)


def coordinates_of(space: Space, natural: Array) -> Array:
    """``space.coordinates`` for any number of points, along the last axis."""
    if all(parameter.is_plain for parameter in space.parameters):
        return natural
    return np.apply_along_axis(space.coordinates, -1, natural)


def unsampled_options(fit: Fit) -> list[str]:
    """The arguments of the fit that a sampler ignores, such as ``weights=``."""
    given = fit.options.given.items()
    used = [name for name, x in given if not isinstance(x, dict | list | tuple | bool) or x]
    return [f"{name}=" for name in _UNSAMPLED if name in used]


def own_baseline(fit: Fit) -> Baseline | Unavailable:
    """The baseline of the fit's own model, or the reason why it has none."""
    if not fit.has_model:
        return Unavailable("The fit was loaded without its model: use load(path, model).")
    problem, solution = fit.require_model("A comparison")
    if not unsampled_options(fit):
        return Baseline(problem, solution, fit.layout)
    try:
        with original_data(problem.graph):
            return _fitted_with_flat_priors(fit, problem.graph.model)
    except Unavailable as reason:
        return reason


def written_baseline(own: Baseline) -> Baseline:
    """That of the user's model with the same latents, and nothing restated."""
    problem, graph = own.problem, own.problem.graph
    options = replace(problem.options, latent=problem.latents.names, restate=False)
    try:
        with original_data(graph):
            written = replace(build_problem(graph.written, options), settings=problem.settings)
        return Baseline(*written.latents.solve(Starts()), written.space.layout)
    except (ModelError, SearchFailed) as error:
        raise Unavailable(f"The model as it is written cannot be fitted: {error}") from None


def other_baseline(fit: Fit, own: Baseline, model: pm.Model) -> Baseline:
    """The baseline of a model that has the same likelihood, and perhaps other supports."""
    other = _fitted_with_flat_priors(fit, model)
    there = own.problem.likelihood.value(own.points(other.natural(other.solution.point)))
    here = other.problem.likelihood.value(other.solution.point)
    if np.isfinite(there) and not np.isclose(there, here, _SUM_ROUNDING, TIED_LOGLIK):
        raise ModelError(
            "The posterior's model has other data or another likelihood than the fit: at the same "
            f"parameters its log-likelihood is {here:.8g}, and the fit's is {there:.8g}. Only the "
            "priors may differ."
        )
    return other


def _fitted_with_flat_priors(fit: Fit, model: pm.Model) -> Baseline:
    original, solution = fit.require_model("A comparison")
    graph = original.graph
    options = {name: v for name, v in original.options.given.items() if name not in _UNSAMPLED}
    options["likelihood"] = [t.name for t in graph.terms if t.name not in graph.space.slices]
    if model is not graph.model:
        options["latent"] = [name for name in graph.space.slices if name not in fit.layout.slices]
    try:
        problem = replace(build_problem(model, Options(**options)), settings=original.settings)
        ours, theirs = fit.layout.labels, problem.space.layout.labels
        if odd := {*absent(ours, theirs), *absent(theirs, ours)}:
            raise ModelError(f"it differs from the fit in {listing(sorted(odd))}.")
        baseline = Baseline(problem, solution, fit.layout)
        start = baseline.points(original.space.natural(solution.point))
        is_usable = problem.box.contains(start) and np.isfinite(problem.likelihood.value(start))
        start = start if is_usable and solution.is_regular else usable_start(problem, None)
        return replace(baseline, solution=solve(problem.objective, start))
    except (ModelError, SearchFailed) as error:
        raise Unavailable(
            f"The posterior's model cannot be fitted with flat priors: {str(error).rstrip('.')}."
        ) from None


def coordinate_names(problem: Problem, coordinates: Indices) -> list[str]:
    """The label of each coordinate that is an element, or else the name of its variable."""
    space = problem.space
    names = [name for name, at in space.slices.items() for _ in range(at.stop - at.start)]
    for label, coordinate in zip(space.layout.labels, space.coordinate_of, strict=True):
        if coordinate >= 0:
            names[coordinate] = label
    return list(dict.fromkeys(names[j] for j in coordinates))
