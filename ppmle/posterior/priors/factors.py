"""A model's priors as separate factors, any of which can be added to its likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import mixes_elements
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.batch import BatchFunction
from ppmle.model.layout import Field, Layout
from ppmle.model.priors import DeclaredPriors, hyperparameters, variables_in
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.model.terms import Term
from ppmle.optimize.box import Box
from ppmle.posterior.draws.reading import draws_of, prior_settings, sample_dataset
from ppmle.posterior.priors.baseline import Baseline, Unavailable, coordinates_of
from ppmle.posterior.sampling.target import Factor, Target
from ppmle.problem.log_posterior import LogPosterior, PriorDensity, prior_densities
from ppmle.text.wording import listing


@dataclass(frozen=True, eq=False)
class PriorFactor:
    """The prior of one element or of dependent ones, or a term that ``likelihood=`` left out."""

    label: str
    term: Term
    # Its one row of the term, unless it is the whole.
    row: int | None
    coordinates: Indices
    # False for a Potential or an observed variable.
    is_declared: bool


class Priors:
    """A baseline's priors, with any ``replaced``. Raises ``Unavailable`` if they have no density.

    ``tree`` is a posterior, which may record other values of the ``pm.Data`` that they read.
    """

    def __init__(
        self,
        baseline: Baseline,
        replaced: Mapping[Any, Any] | None = None,
        tree: xr.DataTree | None = None,
    ) -> None:
        graph, space = baseline.problem.graph, baseline.problem.space
        self.baseline, self._tree = baseline, tree
        self.settings = {} if tree is None else prior_settings(graph, tree)
        space = replace(space, data={**space.data, **self.settings})
        self.declared = DeclaredPriors(graph.with_data(self.settings), space, replaced)
        self.problem = replace(baseline.problem, box=self._support())
        self.hyperparameters = hyperparameters(graph, self.declared.terms)
        self._batch = cache(self._batch_of)

    def replacing(self, replaced: Mapping[Any, Any]) -> "Priors":
        """With these replaced as well."""
        return Priors(self.baseline, {**self.declared.replaced, **replaced}, self._tree)

    def _support(self) -> Box:
        """A new prior's, as far as the parameter's own range goes."""
        box, space = self.baseline.problem.box, self.baseline.problem.space
        if not self.declared.changed:
            return box
        (lower, upper), widest = self.declared.box, self.baseline.widest_box
        box = Box(np.maximum(lower, widest.lower), np.minimum(upper, widest.upper))
        for name in self.declared.changed:
            if not box.free[where := space.slices[name]].all():
                ends = widest.lower[where].min(), widest.upper[where].max()
                raise ModelError(
                    f"priors: {self.declared.text(name)} gives no weight to the values that {name} "
                    f"can take, which lie between {ends[0]:g} and {ends[1]:g}."
                )
        return box

    def require_density(self) -> None:
        graph, space = self.problem.graph, self.problem.space
        for name in self.declared.products:
            raise Unavailable(
                f"The prior on {name} is {self.declared.text(name)}, which the fit does not hold."
            )
        for term in self.declared.terms:
            if latent := set(variables_in(term, graph.space)) - set(space.slices):
                raise Unavailable(
                    f"{term.name} is a prior that involves {listing(sorted(latent))}, which the "
                    "fit integrates out."
                )
        _ = self._space

    @cached_property
    def _space(self) -> Space:
        space = self.declared.space
        return replace(space, data={**space.data, **self._medians()})

    def _medians(self) -> Values:
        """A hyperparameter that the likelihood never sees has no estimate but the draws'."""
        graph, values = self.problem.graph, {}
        for name, symbol in self.hyperparameters.items():
            if self._tree is None or name not in (posterior := sample_dataset(self._tree)):
                raise Unavailable(f"The priors depend on {name}, which the fit does not estimate.")
            field = graph.field(name, np.shape(graph.data[symbol]))
            draws = draws_of(posterior, Layout((field,))).reshape(-1, *field.shape)
            values[symbol] = np.quantile(draws, 0.5, axis=0, method="nearest").astype(symbol.dtype)
        return values

    def factors(self, most: int) -> list[PriorFactor]:
        """One for each element, but for the longest variables if there would be more than this."""
        split = {term: self._by_element(term) for term in self.declared.terms}
        for term in sorted(split, key=lambda term: -len(split[term])):
            if sum(map(len, split.values())) > most:
                split[term] = [self._whole(term)]
        return [factor for factors in split.values() for factor in factors]

    def _whole(self, term: Term) -> PriorFactor:
        space = self.problem.space
        is_declared = term.name in space.slices
        names = [term.name] if is_declared else variables_in(term, space)
        return PriorFactor(term.name, term, None, np.flatnonzero(space.mask(*names)), is_declared)

    def _by_element(self, term: Term) -> list[PriorFactor]:
        if not (whole := self._whole(term)).is_declared:
            return [whole]
        parameter = self.problem.space.parameter(term.name)
        field, depth = parameter.field, len(term.shape)
        is_batched = term.shape == field.shape[:depth] == parameter.chart.box[0].shape[:depth]
        is_tied = not parameter.is_plain and depth == len(field.shape)
        if not (depth and is_batched) or is_tied:
            return [whole]
        batch = Field(field.name, field.dims[:depth], field.coords[:depth])
        labels = [self.baseline.spellings.get(label, label) for label in batch.labels]
        rows = zip(labels, whole.coordinates.reshape(len(labels), -1), strict=True)
        return [PriorFactor(label, term, k, own, True) for k, (label, own) in enumerate(rows)]

    def text(self, factor: PriorFactor) -> str:
        """As the analyst would write it."""
        own = {ours: theirs for theirs, ours in self.baseline.spellings.items()}
        return self.declared.text(own.get(factor.label, factor.label))

    # As densities of the natural values, with derivatives: for the mode and the curvature.

    @cached_property
    def _densities(self) -> dict[Term, PriorDensity]:
        terms = self.declared.terms
        return dict(zip(terms, prior_densities(self.problem, terms, self._space), strict=True))

    def density(self, factor: PriorFactor) -> PriorDensity:
        whole = self._densities[factor.term]
        if factor.row is None:
            return whole
        return whole.weighted(np.eye(1, factor.term.n_rows, factor.row)[0])

    @cached_property
    def posterior(self) -> LogPosterior:
        return LogPosterior(self.problem, list(self._densities.values()))

    def values(self, points: Matrix) -> Vector:
        """The log density of them all."""
        return np.sum([self._batch(t)(points)[0].sum(axis=1) for t in self.declared.terms], axis=0)

    @property
    def has_boundaries(self) -> bool:
        """Whether a Potential rules out part of the parameters' range."""
        added = [part for term, part in self._densities.items() if term.distribution is None]
        posterior = LogPosterior(self.problem, added)
        return bool(added) and posterior.nonsmooth_priors.boundaries is not None

    # As densities of the coordinates, at many points: for sampling.

    @cached_property
    def target(self) -> Target:
        problem, factors = self.problem, self.factors(most=0)
        box = sampling_box(problem.space, problem.box, self.baseline.solution.point)
        improper = problem.space.mask(*self.declared.improper)
        parts = tuple(map(self.sampled, factors))
        return Target(box, parts, self.baseline.starts, improper, cache(self._drawn_points))

    def sampled(self, factor: PriorFactor) -> Factor:
        space, term = self.problem.space, factor.term
        tied = np.flatnonzero(space.mask(*(names := variables_in(term, space))))
        if factor.is_declared and names == [term.name]:
            parameter = space.parameter(term.name)
            is_elementwise = parameter.is_plain and not mixes_elements(
                term.logp, parameter.coordinates
            )
            tied = factor.coordinates[: 0 if is_elementwise else None]
        own = factor.coordinates[: None if factor.is_declared else 0]
        return Factor(partial(self._log_density, factor), own, tied)

    def _log_density(self, factor: PriorFactor, points: Matrix) -> Vector:
        function = self._batch(factor.term)
        if factor.row is None:
            return function.total(points)
        rows, jacobian = function(points)
        if jacobian.shape[1] > 1:
            rows = rows + jacobian.reshape(*rows.shape, -1).sum(axis=-1)
        return np.fmax(rows[:, factor.row], -np.inf)

    def _batch_of(self, term: Term) -> BatchFunction:
        space, graphs = self._space, [term.logp]
        if term.name in space.slices:
            parameter = space.parameter(term.name)
            graphs.append(parameter.chart.log_jacobian(parameter.coordinates))
        return BatchFunction(graphs, space, self.problem.box.interior(self.baseline.starts[-1]))

    def _drawn_points(self, count: int) -> Matrix:
        space = self.problem.space
        natural = np.full((count, space.layout.size), np.nan)
        for name, where in space.layout.slices.items():
            if (drawn := self.declared.draws(name, count)) is not None and len(drawn):
                natural[:, where] = np.resize(drawn, (count, drawn.shape[1]))
        return coordinates_of(space, natural)


def sampling_box(space: Space, box: Box, x: Vector) -> Box:
    """A whole number has the unit around it, and an angle the turn around ``x``."""
    is_angle, half = (
        space.mask(*(p.name for p in space.with_chart(charts.Angle))),
        space.discrete / 2,
    )
    lower, upper = box.lower - half, box.upper + half
    return Box(np.where(is_angle, x - np.pi, lower), np.where(is_angle, x + np.pi, upper))
