"""The mean as a function of some predictors: its contrasts and slopes, averaged over rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from ppmle.arrays import Sparse, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.floats import float_symbols, with_floats
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.inference.prediction.estimands import Contrast, Data, Slope
from ppmle.inference.prediction.expectations import IntegratedMean
from ppmle.inference.prediction.scenario import Scenario
from ppmle.likelihood import differences
from ppmle.likelihood.function import DerivativeFunction, GraphFunction, NoDerivative, reverse
from ppmle.model.new_data.predictors import arguments_of, is_stepwise
from ppmle.problem.latent.interface import LatentFunction


class ResponseSurface:
    """One variable as a function of some of the data, whose graphs serve all their columns."""

    def __init__(self, scenario: Scenario, name: str, dtypes: Mapping[Variable, np.dtype]) -> None:
        data = {v: np.array(scenario.graph.data[v], dtype) for v, dtype in dtypes.items()}
        self._scenario = scenario.with_data(data)
        self._target, self._moving = self._scenario.target(name), list(data)

    def difference(self, contrast: Contrast, weights: Sparse) -> list[LatentFunction]:
        ends = [self._at(contrast.after, weights), self._at(contrast.before, -weights)]
        for end in ends:
            try:
                evaluate([end.rows], end.space.values(self._target.graph.some_point))
            except IndexError as error:
                raise ModelError(
                    f"contrasts: {contrast.label} has a code that the fit has no estimate for: "
                    f"{error}."
                ) from None
        return ends

    @cached_property
    def is_stepwise(self) -> bool:
        term, formula = self._target.term, self._target.formula
        outputs = arguments_of(term) if term and formula is None else [formula]
        return is_stepwise(outputs, self._moving)

    def slope(self, slope: Slope, weights: Sparse) -> list[LatentFunction]:
        if self._derivative is None:
            return self._by_differences(slope, weights)
        function, rows, values, rates = self._derivative
        data = dict(self._target.graph.data)
        for variable, value, rate in zip(self._moving, values, rates, strict=True):
            data[value], data[rate] = data[variable], slope.rates[variable]
        return [self._averaged(function, rows, data, weights)]

    @cached_property
    def _derivative(self) -> tuple[GraphFunction, Variable, list, list] | None:
        """The graph of the slopes, and its inputs for the data and for their rates of change."""
        if (formula := self._target.formula) is None:
            return None
        symbols = float_symbols(self._moving)
        values, rates = list(symbols.values()), [symbol.type() for symbol in symbols.values()]
        [mean] = stabilise([with_floats(formula, symbols).astype("float64")])
        if depends_on([mean], self._moving):
            # Some Op would not take floats.
            return None
        cotangent = mean.type()
        try:
            [slopes] = reverse(reverse([mean], values, [cotangent]), [cotangent], rates)
        except NoDerivative:
            return None
        [slopes] = rebuild([slopes], replace={cotangent: pt.zeros_like(mean)})
        # A mean that does not exist has no slope.
        slopes = pt.switch(pt.isnan(mean), np.nan, slopes)
        return DerivativeFunction(slopes, self._target.graph.space), slopes, values, rates

    def _by_differences(self, slope: Slope, weights: Sparse) -> list[LatentFunction]:
        data, x = self._target.graph.data, self._scenario.state.point
        wanted = np.asarray(abs(weights).sum(axis=0)) > 0

        @cache
        def moved(distance: float) -> LatentFunction:
            return self._at({v: data[v] + distance * r for v, r in slope.rates.items()}, weights)

        def mean(distance: float) -> Vector:
            function = moved(distance).function
            try:
                return function.value(x)
            except (ModelError, *IMPOSSIBLE):
                return np.full(wanted.size, np.nan)

        steps = differences.settled_steps(mean, slope.unit, wanted)
        if np.isnan(steps[wanted]).any():
            raise ModelError(
                f"The mean of {self._target.field.name} has no slope in {slope.label} in some "
                "rows. Give two values to compare in contrasts=."
            )
        found = []
        for step in np.unique(steps[wanted]):
            own = sparse.csr_array(weights * (steps == step))
            own.eliminate_zeros()
            nodes = differences.nodes(differences.CENTRAL, step)
            found += [replace(moved(at), weights=own * weight) for at, weight in nodes]
        return found

    def _at(self, changes: Data, weights: Sparse) -> LatentFunction:
        function, rows = self._target.given_effects, self._target.averaged.rows
        return self._averaged(function, rows, changes, weights)

    def _averaged(
        self, function: GraphFunction | IntegratedMean, rows: Variable, new: Data, weights: Sparse
    ) -> LatentFunction:
        """The function at these data, averaged over any new groups and then over the rows."""
        graph = self._target.graph.with_data(data := {**self._target.graph.data, **new})
        over_groups = self._scenario.averaged(function.with_data(data), graph.space, rows)
        return replace(over_groups, weights=weights)
