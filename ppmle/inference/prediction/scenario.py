"""A fit at some data, and the variables that can be predicted there."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.inference.prediction.expectations import IntegratedMean, PopulationAverage
from ppmle.inference.prediction.predictive_state import PredictiveState
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.families import plain_distribution
from ppmle.model.formula.rows import FormulaRows, as_rows, formula_of
from ppmle.model.labels import keys_of
from ppmle.model.latent.hierarchy import whitened_by
from ppmle.model.layout import Field
from ppmle.model.new_data.independence import for_new_data
from ppmle.model.new_data.responses import SHAPE_ERRORS, declared_distribution, response_at
from ppmle.model.new_data.substitution import mismatch, with_new_data
from ppmle.model.new_data.summaries import DataChange
from ppmle.model.reader import ModelGraph
from ppmle.model.response import means
from ppmle.model.response.declared import data_terms, declared_name, has_censoring_by_outcome
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.model.roles import is_constraint
from ppmle.model.space import Space
from ppmle.model.support.quantity_ranges import deterministic_range
from ppmle.model.terms import Term
from ppmle.model.var_names import chosen_names
from ppmle.optimize.box import Box
from ppmle.problem.functions.lookup import require_estimated
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.latent.interface import LatentFunction
from ppmle.text.wording import listing

type Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Predictand:
    """The mean of a response, or a Deterministic, as a function of the state's point.

    ``given_effects`` is the same before any average over new groups, as a function of the point
    of ``graph``. ``formula`` is the expression for that, if there is one. If it is an average
    over discrete latents, ``to_draw`` has their distributions, and last the variable's own.
    """

    field: Field
    state: PredictiveState
    averaged: LatentFunction
    given_effects: GraphFunction | IntegratedMean
    graph: ModelGraph
    term: Term | None
    formula: Variable | None
    to_draw: Sequence[Term] = ()

    @property
    def mean(self) -> VectorFunction:
        return self.averaged.function

    def limits(self, estimated: Quantity, prob: float) -> Matrix:
        """Each element's confidence interval."""
        found, df = self.state.calibrated(self.averaged, fitted=estimated.estimates)
        box = Box(estimated.lower, estimated.upper)
        return Calibrated.plain(found.value, found.se, df).limits(box, prob)


class Scenario:
    """A fit at some data. ``fitted`` is its model's graph, and ``graph`` the same at those data.

    A formula declares its model again for new data, so both are then the graph of ``rows``.
    """

    def __init__(
        self,
        fit: Fit,
        purpose: str,
        data: Any = None,
        coords: Mapping[str, Any] | None = None,
        *,
        censored: bool | None = None,
        conditional: bool = True,
        new_groups: Any = False,
        series: bool = False,
    ) -> None:
        self._censored, self._is_series = censored, series
        self.state = PredictiveState(fit, purpose, new_groups, conditional=conditional)
        self.problem, self.solution = self.state.problem, self.state.solution
        self.fitted = fitted = self.state.graph
        self.formula, self.rows = formula_of(fitted), None
        # A density with weights inside it is no distribution, so it too is declared again.
        if self.formula and (data is not None or self.formula.response.weights is not None):
            new = self.state.new_effects if conditional else self.problem.latents.names
            self.rows = FormulaRows(self.formula, as_rows(self.formula, data)[0], fitted, new)
            self.fitted = fitted = self.rows.graph
            data = None
        self.graph = fitted if data is None and not coords else with_new_data(fitted, data, coords)
        if population := self.state.population:
            self.graph = population.resized(self._change())
        model = fitted.model
        responses = (t for t in data_terms(fitted) if not is_constraint(model, model[t.name]))
        self.terms = {declared_name(fitted, term): term for term in responses}

    def with_data(self, changes: Mapping[Variable, Any]) -> Self:
        """The same with these data, unchecked. Any other array counts as new."""
        changed = copy.copy(self)
        changed.graph = self.graph.with_data(changes)
        return changed

    def names(self, var_names: Names, *, deterministics: bool = True) -> list[str]:
        """The variables that ``var_names`` asks for; by default, the responses."""
        known = list({**self.terms, **(self.fitted.deterministics if deterministics else {})})
        keys = keys_of(var_names)
        kinds = "observed variable" + " or Deterministic" * deterministics
        unknown = f"The model has no {kinds} {{key}}. {{hint}}"
        # An empty list does not ask for the default.
        asked = keys if keys or var_names is None else [""]
        if not (chosen := chosen_names(asked, known, unknown, default=list(self.terms))):
            raise ModelError(f"var_names: {listing(keys)} leaves nothing.")
        return chosen

    def only(self, of: Names, *, deterministics: bool = True) -> str:
        """The one variable that ``of`` names, or the one response."""
        name, *others = self.names(of, deterministics=deterministics)
        if others:
            raise ModelError("The model has several observed variables: choose one with of=.")
        return name

    def response(self, name: str, graph: ModelGraph | None = None) -> tuple[ModelGraph, Term]:
        term, change = self.terms[name], self._change(graph)
        is_series = self._is_one_series(name, term.logp, change)
        return response_at(change, term, censored=self._is_censored(term), is_series=is_series)

    def latents(self) -> list[Term]:
        """The distributions of the random effects, which may have predictors of their own."""
        change, found = self._change(), []
        for term in () if self.state.population else self.problem.latents.distributions:
            [plain] = as_tensors([term.distribution])
            shape = self.fitted.space.layout[term.name].shape
            adapted = for_new_data(change, term.name, plain, shape, is_series=self._is_series)
            found.append(replace(term, distribution=adapted))
        return found

    def discrete_latents(self) -> list[Term]:
        """Their distributions. Their values are inputs of the graph, as those of responses are."""
        population = self.state.population
        return (
            population.distributions(self._change(), is_series=self._is_series)
            if population
            else []
        )

    def over_discrete(self, name: str, output: Variable, graph: ModelGraph) -> Variable:
        """The mean of a graph over any discrete latents."""
        if not (population := self.state.population):
            return output
        latents, x = self.discrete_latents(), self.state.point
        return population.averaged(name, output, latents, graph.space, x)

    def field(self, graph: ModelGraph, term: Term) -> Field:
        """The labels of what ``response`` returned, whose axes ``pymc.dims`` may have reordered."""
        _, axes = plain_distribution(self.terms[term.name].distribution)
        whole = graph.field(term.name, [term.observed_shape[k] for k in np.argsort(axes)])
        dims, coords = (tuple(part[k] for k in axes) for part in (whole.dims, whole.coords))
        return Field(term.name, dims, coords)

    def as_declared(self, results: xr.Dataset) -> xr.Dataset:
        """Each variable with its own dims in the model's order."""
        for name, array in list(results.items()):
            own = [d for d in self.fitted.model.named_vars_to_dims.get(name, ()) if d in array.dims]
            ordered = iter(dict.fromkeys(own))
            results[name] = array.transpose(*(next(ordered) if d in own else d for d in array.dims))
        return results

    def target(self, name: str) -> Predictand:
        return self._mean(name) if name in self.terms else self._deterministic(name)

    def linear_predictor(self) -> Predictand:
        """That of a formula's mean, or of whichever parameter its family puts first."""
        assert self.formula and self.rows
        parent = self.formula.response.family.likelihood.parent
        [output] = self.graph.express([self.rows.predictors[parent]])
        function = GraphFunction(output, self.graph.space)
        shape, levels = function.array(self.graph.anchor).shape, self.formula.response.levels or ()
        # The first category is the reference, and has no column.
        field = Field.of("link", shape, [None, "category"], {"category": levels[-shape[-1] :]})
        averaged = self.averaged(function, self.graph.space, output)
        return Predictand(field, self.state, averaged, function, self.graph, None, output)

    def averaged(self, function: VectorFunction, space: Space, rows: Variable) -> LatentFunction:
        """A function of the graph's point as one of the state's, averaged over any new groups."""
        if self.state.new_effects:
            function = PopulationAverage(function, self.state, space, rows)
        return LatentFunction(function, rows, space, self.state.new_effects)

    def estimate(self, target: Predictand) -> Quantity:
        """Its estimates and ranges, which allow for the uncertainty of any random effects."""
        found = self.state.estimates(target.averaged)
        return Quantity.of(target.field, self.limits(target), None, found)

    def limits(self, target: Predictand) -> tuple[Vector | float, Vector | float]:
        """The range of each element. It is read from the model, and not from other rows."""
        name, field = target.field.name, target.field
        if target.term is None:
            return deterministic_range(self.problem.graph, name)
        term, fitted = self.terms[name], self.fitted
        is_censored, ends = self._is_censored(term), means.mean_limits(target.term)
        if target.to_draw:
            # Here the latents range over their values, where ``fitted`` holds one of them.
            fitted, ends = self.problem.graph, ([], [])
            term = next(own for own in fitted.terms if own.name == term.name)
        declared = declared_distribution(fitted, term, censored=is_censored)
        (low, high), (below, above) = means.mean_range(fitted, declared), ends
        return (
            _tightest(target.graph, below, field.shape, np.maximum, low),
            _tightest(target.graph, above, field.shape, np.minimum, high),
        )

    def support(self, graph: ModelGraph, term: Term) -> tuple[float, float]:
        """A range that holds the values of every row of what ``response`` returned."""
        (low, high), (below, above) = means.support(term.distribution), means.mean_limits(term)
        return (
            _tightest(graph, below, term.shape, np.maximum, low).min(),
            _tightest(graph, above, term.shape, np.minimum, high).max(),
        )

    def _is_censored(self, term: Term) -> bool:
        if self._censored is None and self.formula:
            return False
        if self._censored is None:
            return not has_censoring_by_outcome(self.fitted, term)
        return self._censored

    def _change(self, graph: ModelGraph | None = None) -> DataChange:
        return DataChange(self.fitted, graph or self.graph, self.state.some_point)

    def _is_one_series(self, name: str, rows: Variable, change: DataChange) -> bool:
        """Whether the rows may depend on each other, as a Gaussian process drawn afresh does."""
        latents = set(self.problem.latents.names)
        known = latents - set(self.state.new_effects) if self.state.is_conditional else set()

        def are_whitened(names: set[str]) -> bool:
            effects = [p.coordinates for p in self.fitted.space.parameters if p.field.name in names]
            return bool(effects and change.moved) and whitened_by([rows], effects, change.moved)

        if are_whitened(known):
            raise ModelError(
                f"The new data move the points of a Gaussian process in {name}, whose fitted "
                "values belong to the old ones. Use gp.HSGP, which can be evaluated anywhere."
            )
        return self._is_series or are_whitened(latents - known)

    def _mean(self, name: str) -> Predictand:
        graph, term = self.response(name)
        field = self.field(graph, term)
        mean: GraphFunction | IntegratedMean
        to_draw = self._with_discrete(term)
        if (formula := means.mean_graph(term)) is not None:
            formula = self.over_discrete(name, formula, graph)
            mean = GraphFunction(formula, graph.space)
            if means.is_categorical(term):
                levels = self.formula and self.formula.response.levels
                categories = pd.Index(levels or range(mean.array(graph.anchor).shape[-1]))
                field = Field(name, (*field.dims, f"{name}_category"), (*field.coords, categories))
        elif is_univariate(term) and not to_draw:
            mean = IntegratedMean(UnivariateResponse(term, graph.space), self.state.loglik)
        else:
            raise ModelError(f"PyMC has no formula for the mean of {name}. Use simulate(fit).")
        averaged = self.averaged(mean, graph.space, term.logp if formula is None else formula)
        return Predictand(field, self.state, averaged, mean, graph, term, formula, to_draw)

    def _with_discrete(self, term: Term) -> list[Term]:
        """The discrete latents and then the term, or nothing if it involves none of them."""
        population = self.state.population
        is_involved = population and depends_on([term.definition], population.symbols)
        return [*self.discrete_latents(), term] if is_involved else []

    def _deterministic(self, name: str) -> Predictand:
        fitted, graph = self.fitted, self.graph
        require_estimated(self.problem, name)
        [output], change = fitted.express([fitted.deterministics[name]]), self._change()
        if change.moved:
            if self.state.population:
                # This refuses a total of discrete latents, which would pass for one of the data.
                self.with_data(fitted.data).over_discrete(name, output, fitted)
            shape = np.shape(*change.as_fitted([output]))
            is_series = self._is_one_series(name, output, change)
            output = for_new_data(change, name, output, shape, is_series=is_series)
        function = GraphFunction(output, graph.space)
        try:
            field = graph.field(name, function.array(graph.anchor).shape)
        except SHAPE_ERRORS as error:
            raise mismatch(fitted, graph, name, [output], error) from None
        if to_draw := self._with_discrete(Term(name, output, field.shape, output, output.type())):
            graph = graph.with_data({to_draw[-1].observed: np.zeros(field.shape)})
            output = self.over_discrete(name, output, graph)
            function = GraphFunction(output, graph.space)
        averaged = self.averaged(function, graph.space, output)
        return Predictand(field, self.state, averaged, function, graph, None, output, to_draw)


def _tightest(
    graph: ModelGraph, ends: Sequence[Variable], shape: tuple, pick: np.ufunc, widest: float
) -> Vector:
    """The tightest of the limits. One that moves with the parameters cannot limit an interval."""
    moving = dependents(ends, graph.space.inputs)
    constant = evaluate([end for end in ends if end not in moving], graph.at_anchor)
    return reduce(pick, constant, np.full(shape, widest)).ravel()
