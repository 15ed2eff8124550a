"""A model's priors as separate factors, any of which can be added to its likelihood."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ppmle.arrays import Indices, Vector
from ppmle.graph.evaluation.program import Values
from ppmle.model.layout import Field, Layout
from ppmle.model.priors import hyperparameters, prior_terms, variables_in
from ppmle.posterior.draws.reading import draws_of, prior_settings, sample_dataset
from ppmle.posterior.priors.baseline import Baseline, Unavailable
from ppmle.problem.log_posterior import LogPosterior, PriorDensity, prior_densities
from ppmle.text.wording import listing

# Each factor costs a refit, so with more than this many a vector's prior counts as one factor.
_MOST_FACTORS = 300
# The same limit if a prior has a kink, where a maximum takes a whole sequence of searches.
_MOST_KINKED_FACTORS = 30
_MOST_WORK = 2e10  # The same for factors × parameters² × rows.


@dataclass(frozen=True, eq=False)
class PriorFactor:
    """The prior of one element or of dependent ones, or a term that ``likelihood=`` left out."""

    label: str
    density: PriorDensity
    coordinates: Indices
    # False for a Potential or an observed variable.
    is_declared: bool

    @property
    def description(self) -> str:
        return f"the prior on {self.label}" if self.is_declared else f"the term {self.label}"


class Priors:
    """A baseline's priors. Raises ``Unavailable`` if they cannot be evaluated."""

    def __init__(self, baseline: Baseline, tree: xr.DataTree) -> None:
        problem = baseline.problem
        graph, space = problem.graph, problem.space
        self.baseline, self.problem, self.settings = baseline, problem, prior_settings(graph, tree)
        terms = prior_terms(graph, space)
        for term in terms:
            if latent := set(variables_in(term, graph.space)) - set(space.slices):
                raise Unavailable(
                    f"{term.name} is a prior that involves {listing(sorted(latent))}, which the "
                    "fit integrates out."
                )
        self.hyperparameters = hyperparameters(graph, terms)
        self._space = replace(space, data={**space.data, **self.settings, **self._medians(tree)})
        self._parts = prior_densities(problem, terms, self._space)
        self.posterior = LogPosterior(problem, self._parts)
        count = sum(part.term.n_rows for part in self._parts)
        work = count * space.size**2 * (problem.n_rows + space.size)
        most = _MOST_KINKED_FACTORS if self.posterior.nonsmooth_priors.kinks else _MOST_FACTORS
        self.is_by_element = count <= most and work <= _MOST_WORK
        self.factors = [factor for part in self._parts for factor in self._factors(part)]

    def value(self, x: Vector) -> float:
        return sum(part.value(x) for part in self._parts)

    @property
    def has_boundaries(self) -> bool:
        """Whether a Potential rules out part of the parameters' range."""
        added = [part for part in self._parts if part.term.distribution is None]
        posterior = LogPosterior(self.problem, added)
        return bool(added) and posterior.nonsmooth_priors.boundaries is not None

    def _medians(self, tree: xr.DataTree) -> Values:
        """A hyperparameter that the likelihood never sees has no estimate but the draws'."""
        graph, posterior, values = self.problem.graph, sample_dataset(tree), {}
        for name, symbol in self.hyperparameters.items():
            if name not in posterior:
                raise Unavailable(f"The priors depend on {name}, which the posterior lacks.")
            field = graph.field(name, np.shape(graph.data[symbol]))
            draws = draws_of(posterior, Layout((field,))).reshape(-1, *field.shape)
            values[symbol] = np.quantile(draws, 0.5, axis=0, method="nearest").astype(symbol.dtype)
        return values

    def _factors(self, part: PriorDensity) -> list[PriorFactor]:
        term, space, everything = part.term, self._space, np.arange(self._space.size)
        if term.name not in space.slices:
            touched = [everything[space.slices[name]] for name in variables_in(term, space)]
            return [PriorFactor(term.name, part, np.concatenate(touched), False)]
        parameter = space.parameter(term.name)
        field, depth = parameter.field, len(term.shape)
        coordinates = everything[space.slices[term.name]]
        is_batched = term.shape == field.shape[:depth] == parameter.chart.box[0].shape[:depth]
        is_tied = not parameter.is_plain and depth == len(field.shape)
        if not (self.is_by_element and depth and is_batched) or is_tied:
            return [PriorFactor(term.name, part, coordinates, True)]
        batch = Field(field.name, field.dims[:depth], field.coords[:depth])
        labels = [self.baseline.spellings.get(label, label) for label in batch.labels]
        rows = zip(labels, coordinates.reshape(len(labels), -1), strict=True)
        return [
            PriorFactor(label, part.weighted(np.eye(1, len(labels), k)[0]), own, True)
            for k, (label, own) in enumerate(rows)
        ]
