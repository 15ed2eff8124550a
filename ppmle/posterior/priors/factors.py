"""A model's priors as separate factors, any of which can be added to its likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ppmle.arrays import Indices, Mask, Vector
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood.nonsmooth.structure import GraphNonsmoothSet
from ppmle.likelihood.protocol import Likelihood, NonsmoothSet
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.likelihood.total import Total
from ppmle.likelihood.vector_function import Stacked, VectorFunction
from ppmle.model.layout import Field, Layout
from ppmle.model.priors import hyperparameters, is_level, prior_terms, variables_in
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.priors.baseline import Unavailable
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# Past either limit a vector's prior counts as one, since each factor costs a refit.
_MOST_FACTORS = 300
# A maximum at a kink takes a whole sequence of searches.
_MOST_KINKED_FACTORS = 30
_MOST_WORK = 2e10


@dataclass(frozen=True, eq=False)
class Factor:
    """The prior of one element, or of elements that are tied, or a term left out as a prior."""

    label: str
    density: TermLikelihood
    coordinates: Indices
    # False for a Potential or an observed variable.
    is_declared: bool
    is_level: bool

    @property
    def description(self) -> str:
        return f"the prior on {self.label}" if self.is_declared else f"the term {self.label}"


class Priors:
    """The priors of a problem's parameters. Raises ``Unavailable`` if they cannot be evaluated."""

    def __init__(self, problem: Problem, posterior: xr.Dataset, settings: Values) -> None:
        graph, space = problem.graph, problem.space
        self.problem, self.settings = problem, settings
        terms = prior_terms(graph, space)
        for term in terms:
            if latent := set(variables_in(term, graph.space)) - set(space.slices):
                raise Unavailable(
                    f"{term.name} is a prior that involves {listing(sorted(latent))}, which the "
                    "fit integrates out."
                )
        self.held = hyperparameters(graph, terms)
        self._space = replace(space, data={**space.data, **settings, **self._medians(posterior)})
        self._parts = [term_likelihood(term, self._space, problem.box.centre) for term in terms]
        self._active = [part for part in self._parts if not is_level(part.term, space)]
        count = sum(part.term.n_rows for part in self._active)
        work = count * space.size**2 * (problem.n_rows + space.size)
        has_kinks = bool(self._active and GraphNonsmoothSet(self._active, problem.box.centre).kinks)
        most = _MOST_KINKED_FACTORS if has_kinks else _MOST_FACTORS
        self.is_by_element = count <= most and work <= _MOST_WORK
        self.factors = [factor for part in self._parts for factor in self._factors(part)]

    @cached_property
    def posterior(self) -> Likelihood:
        """The log posterior density of the natural values, with no Jacobian."""
        return self._joined(self._active)

    def with_only(self, factor: Factor) -> Likelihood:
        return self._joined([factor.density])

    def value(self, x: Vector) -> float:
        return sum(part.value(x) for part in self._active)

    def score(self, x: Vector) -> Vector:
        return sum((part.score(x) for part in self._active), np.zeros(x.size))

    @property
    def has_boundaries(self) -> bool:
        """Whether a Potential rules out part of the parameters' range."""
        added = [part for part in self._active if part.term.distribution is None]
        return (
            bool(added) and GraphNonsmoothSet(added, self.problem.box.centre).boundaries is not None
        )

    def _joined(self, parts: Sequence[TermLikelihood]) -> Likelihood:
        likelihood = self.problem.likelihood
        return _Posterior(likelihood, parts, self.problem.box.centre) if parts else likelihood

    def _medians(self, posterior: xr.Dataset) -> Values:
        """A hyperparameter that the likelihood never sees has no estimate but the draws'."""
        graph, values = self.problem.graph, {}
        for name, symbol in self.held.items():
            if name not in posterior:
                raise Unavailable(f"The priors depend on {name}, which the posterior lacks.")
            field = graph.field(name, np.shape(graph.data[symbol]))
            draws = draws_of(posterior, Layout((field,))).reshape(-1, *field.shape)
            values[symbol] = np.quantile(draws, 0.5, axis=0, method="nearest").astype(symbol.dtype)
        return values

    def _factors(self, part: TermLikelihood) -> list[Factor]:
        term, space, everything = part.term, self._space, np.arange(self._space.size)
        if term.name not in space.slices:
            touched = [everything[space.slices[name]] for name in variables_in(term, space)]
            return [Factor(term.name, part, np.concatenate(touched), False, False)]
        parameter = space.parameters[space.layout.names.index(term.name)]
        field, depth = parameter.field, len(term.shape)
        coordinates, level = everything[space.slices[term.name]], part not in self._active
        is_batched = term.shape == field.shape[:depth] == parameter.chart.box[0].shape[:depth]
        is_tied = not parameter.is_plain and depth == len(field.shape)
        if not (self.is_by_element and depth and is_batched) or is_tied:
            return [Factor(term.name, part, coordinates, True, level)]
        labels = Field(field.name, field.dims[:depth], field.coords[:depth]).labels
        rows = zip(labels, coordinates.reshape(len(labels), -1), strict=True)
        return [
            Factor(label, part.weighted(np.eye(1, len(labels), k)[0]), own, True, level)
            for k, (label, own) in enumerate(rows)
        ]


class _Posterior(Total):
    """A likelihood and some priors, nonsmooth wherever either is."""

    def __init__(
        self, likelihood: Likelihood, priors: Sequence[TermLikelihood], anchor: Vector
    ) -> None:
        super().__init__([likelihood, *priors])
        self._priors, self._anchor = priors, anchor

    @cached_property
    def nonsmooth(self) -> NonsmoothSet:
        return _JointNonsmoothSet(self.parts[0], GraphNonsmoothSet(self._priors, self._anchor))


@dataclass(frozen=True, eq=False)
class _JointNonsmoothSet:
    """Priors add support boundaries and kinks, but only the likelihood has steps."""

    likelihood: Likelihood
    priors: NonsmoothSet

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        own = self.likelihood.nonsmooth
        is_smooth = own is None or (own.boundaries is None and own.kinks is None)
        smooth = (
            self.likelihood if own is None or is_smooth else own.smoothed(x, width, frozen=frozen)
        )
        return Total([smooth, self.priors.smoothed(x, width, frozen=frozen)])

    @property
    def boundaries(self) -> VectorFunction | None:
        return self._stacked(lambda nonsmooth: nonsmooth.boundaries)

    @property
    def kinks(self) -> VectorFunction | None:
        return self._stacked(lambda nonsmooth: nonsmooth.kinks)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        return self.likelihood.nonsmooth.thresholds(x) if self.likelihood.nonsmooth else {}

    @property
    def stepwise(self) -> Mask:
        own = self.likelihood.nonsmooth
        return own.stepwise if own else np.zeros(self.likelihood.size, dtype=bool)

    def _stacked(
        self, kind: Callable[[NonsmoothSet], VectorFunction | None]
    ) -> VectorFunction | None:
        found = [
            kind(nonsmooth) for nonsmooth in (self.likelihood.nonsmooth, self.priors) if nonsmooth
        ]
        return Stacked(parts) if (parts := [part for part in found if part]) else None
