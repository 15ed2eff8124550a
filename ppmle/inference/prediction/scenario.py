"""A fit at some data, and the variables that can be predicted there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities import Estimates, Quantity
from ppmle.fitting.replication import latent_names
from ppmle.fitting.result import Fit
from ppmle.inference.prediction.population import Averaged, Population, fresh_names
from ppmle.inference.prediction.vantage import Vantage, bounds_known, vantage_of
from ppmle.likelihood import differences
from ppmle.likelihood.function import GraphFunction
from ppmle.model.graph.program import evaluate
from ppmle.model.graph.reading import dependents, value_range
from ppmle.model.latent.fresh import whitened_by
from ppmle.model.layout import Field
from ppmle.model.reader import ModelGraph
from ppmle.model.response import means
from ppmle.model.response.declared import data_terms, declared_name, has_censoring_by_outcome
from ppmle.model.response.law import Family, is_univariate
from ppmle.model.response.new_data import containers, frozen, mismatch, with_new_data
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.restating import MISFITS, restated
from ppmle.model.roles import free_variables_in
from ppmle.model.terms import Term
from ppmle.wording import listing, suggestion

type Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Target:
    """The mean of a response, or a Deterministic, as a function of the vantage's point."""

    field: Field
    mean: Quantity
    lower: Vector
    upper: Vector
    graph: ModelGraph
    term: Term | None = None
    formula: Variable | None = None

    def estimates(self, vantage: Vantage) -> Estimates:
        formula = None if self.formula is None else (self.formula, self.graph.data)
        return vantage.estimates(self.mean, formula)


class Scenario:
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
    ) -> None:
        self._censored = censored
        self.problem, self.solution = fit.engine(purpose)
        self._fresh = fresh = fresh_names(self.problem, new_groups)
        self._population, self._heights = None, dict[bytes, float]()
        if fresh and fresh == latent_names(self.problem):
            self.vantage = Vantage(self.problem, bounds_known(self.solution))
            self._population = Population(self.problem, fresh, self.problem.space)
        else:
            self.vantage = vantage_of(self.problem, self.solution, conditional=conditional)
            if fresh:
                self._population = Population(self.problem, fresh, self.vantage.graph.space)
        self.fitted = fitted = (self._population or self.vantage).graph
        self.graph = fitted if data is None and not coords else with_new_data(fitted, data, coords)
        self.terms = {declared_name(fitted, term): term for term in data_terms(fitted)}

    def names(self, var_names: Names, *, deterministics: bool = True) -> list[str]:
        """By default, the responses."""
        if var_names is None:
            return list(self.terms)
        known = [*self.terms, *(self.fitted.deterministics if deterministics else ())]
        given = [var_names] if isinstance(var_names, str | Variable) else list(var_names)
        names = [getattr(name, "name", name) for name in given]
        for name in (name for name in names or [""] if name not in known):
            kinds = "observed variable or Deterministic" if deterministics else "observed variable"
            raise ModelError(f"The model has no {kinds} {name!r}. {suggestion(name, known)}")
        return list(dict.fromkeys(names))

    def response(self, name: str, graph: ModelGraph | None = None) -> tuple[ModelGraph, Term]:
        term, censored = self.terms[name], self._censored
        if censored is None:
            censored = not has_censoring_by_outcome(self.fitted, term)
        return restated(self.fitted, graph or self.graph, term, censored=censored)

    def target(self, name: str) -> Target:
        target = self._mean(name) if name in self.terms else self._deterministic(name)
        rows = target.term.logp if target.term else target.formula
        self._require_modes_apply(name, rows)
        if self._population is None:
            return target
        mean = Averaged(target.mean, self._population, target.graph, rows, self.vantage.point)
        return replace(target, mean=mean, formula=None)

    def _require_modes_apply(self, name: str, rows: Variable) -> None:
        known = set(latent_names(self.problem)) - set(self._fresh)
        effects = [p.coordinates for p in self.fitted.space.parameters if p.field.name in known]
        before, after = self.fitted.data, self.graph.data
        moved = [v for v in containers(self.fitted).values() if after[v] is not before[v]]
        moved = [v for v in moved if not np.array_equal(before[v], after[v])]
        if effects and moved and whitened_by([rows], effects, moved):
            raise ModelError(
                f"The new data move the points of a Gaussian process in {name}, whose fitted "
                "values belong to the old ones. Use gp.HSGP, which can be evaluated anywhere."
            )

    def _loglik(self, point: Vector) -> float:
        population, vantage = self._population, self.vantage
        if population is None:
            return vantage.loglik(point)
        # Every node of an average asks at the same parameters.
        x = population.restored(point, vantage.point)
        if (key := x.tobytes()) not in self._heights:
            self._heights[key] = vantage.loglik(x)
        return self._heights[key]

    def _mean(self, name: str) -> Target:
        graph, term = self.response(name)
        field = graph.field(name, term.observed_shape)
        mean: Quantity
        if (formula := means.mean_graph(term)) is not None:
            mean = function = GraphFunction(formula, graph.space)
            if means.is_categorical(term):
                categories = pd.RangeIndex(function.array(graph.anchor).shape[-1])
                field = Field(name, (*field.dims, f"{name}_category"), (*field.coords, categories))
        elif is_univariate(term):
            mean = IntegratedMean(Family(term, graph.space), self._loglik)
        else:
            raise ModelError(f"PyMC has no formula for the mean of {name}. Use simulate(fit).")
        below, above = means.mean_limits(term)
        lower = _tightest(graph, below, field.shape, np.maximum, -np.inf)
        return Target(
            field,
            mean,
            lower,
            _tightest(graph, above, field.shape, np.minimum, np.inf),
            graph,
            term,
        )

    def _deterministic(self, name: str) -> Target:
        fitted, graph = self.fitted, self.graph
        variable = fitted.deterministics[name]
        needed = [rv.name for rv in free_variables_in(fitted.model, [variable])]
        if unknown := [other for other in needed if other not in fitted.space.slices]:
            raise ModelError(
                f"{name} depends on {listing(unknown)}, of which the fit has no estimate."
            )
        [output] = frozen(fitted, fitted.express([variable]))
        function = GraphFunction(output, graph.space)
        try:
            field = graph.field(name, function.array(graph.anchor).shape)
        except MISFITS as error:
            raise mismatch(fitted, graph, name, [output], error) from None
        lower, upper = (np.full(field.size, end) for end in value_range(output))
        return Target(field, function, lower, upper, graph, None, output)


class IntegratedMean:
    """The sum or integral of each row's values against their probabilities."""

    def __init__(self, family: Family, loglik: Callable[[Vector], float]) -> None:
        self._family, self._loglik = family, loglik

    def value(self, x: Vector) -> Vector:
        law = self._family.at(x)
        far = 1e15 * (1 + np.abs(law.centre))

        def sums(nodes: Matrix, weights: Matrix) -> Matrix:
            terms = np.where(weights > 0, nodes * weights, 0.0)
            return np.stack([terms, np.abs(terms), np.abs(terms) * (np.abs(nodes) > far)]).sum(
                axis=1
            )

        try:
            mean, size, tail = law.expect(sums)
        except NotExact:
            raise ModelError(
                f"The mean of {self._family.term.name} has no formula, and its probabilities could "
                "not be added up to one. Use simulate(fit)."
            ) from None
        # Tails so heavy that they still count out there leave the mean undefined.
        return np.where(tail <= 1e-6 * size, mean, np.nan)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        directions = np.eye(x.size) if directions is None else directions
        columns = np.zeros((directions.shape[1], self._family.term.n_rows))
        loglik = self._loglik
        for k, direction in enumerate(directions.T):
            move = (
                step := differences.step_along(loglik, x, direction, loglik(x)) / 10
            ) * direction
            ahead, behind = (x + move, x - move) if np.isfinite(loglik(x - move)) else (x + move, x)
            ahead = ahead if np.isfinite(loglik(ahead)) else x
            span = step * max((ahead is not x) + (behind is not x), 1)
            columns[k] = (self.value(ahead) - self.value(behind)) / span
        return columns.T


def _tightest(
    graph: ModelGraph, ends: Sequence[Variable], shape: tuple, pick: np.ufunc, widest: float
) -> Vector:
    """A limit that moves with the parameters is no limit for an interval."""
    moving = dependents(ends, graph.space.inputs)
    found = np.full(shape, widest)
    for end in evaluate(
        [end for end in ends if end not in moving], graph.space.values(graph.anchor)
    ):
        found = pick(found, end)
    return found.ravel()
