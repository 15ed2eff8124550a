"""Each row's change in the mean, as some of the data change."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.arrays import Array, Sparse, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.floats import float_symbols, with_floats
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.inference.prediction.changes import Contrast, Data, Slope
from ppmle.inference.prediction.integrated import IntegratedMean
from ppmle.inference.prediction.scenario import Scenario
from ppmle.likelihood.function import GraphFunction, NoDerivative, finite_outputs, reverse
from ppmle.model.new_data.predictors import arguments_of, is_stepwise
from ppmle.problem.latent.interface import Summand

# The steps of a difference, as shares of the predictor's spread. Each row takes the first that
# agrees this well with the one before, so a row near a pole does not shorten those of the rest.
_STEPS = 1e-3 / 8.0 ** np.arange(12)
_AGREEMENT = 1e-5


class Response:
    """One variable as a function of some of the data, whose graphs serve all their columns."""

    def __init__(self, scenario: Scenario, name: str, dtypes: Mapping[Variable, np.dtype]) -> None:
        data = {v: np.array(scenario.graph.data[v], dtype) for v, dtype in dtypes.items()}
        self._scenario = scenario.with_data(data)
        self._target, self._moving = self._scenario.target(name), list(data)

    def difference(self, contrast: Contrast, weights: Sparse) -> list[Summand]:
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

    def slope(self, slope: Slope, weights: Sparse) -> list[Summand]:
        if self._derivative is None:
            return self._by_differences(slope, weights)
        function, rows, values, rates = self._derivative
        data = dict(self._target.graph.data)
        for variable, value, rate in zip(self._moving, values, rates, strict=True):
            data[value], data[rate] = data[variable], slope.rates[variable]
        return [self._summand(function, rows, data, weights)]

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
        return _Derivative(slopes, self._target.graph.space), slopes, values, rates

    def _by_differences(self, slope: Slope, weights: Sparse) -> list[Summand]:
        data, x = self._target.graph.data, self._scenario.vantage.point
        is_open = np.asarray(abs(weights).sum(axis=0)) > 0
        found, before = list[Summand](), np.full(is_open.size, np.nan)
        for step in slope.unit * _STEPS:
            moves = (
                {v: data[v] + h * rate for v, rate in slope.rates.items()} for h in (step, -step)
            )
            ends = [self._at(moved, weights) for moved in moves]
            slopes = np.full(is_open.size, np.nan)
            with suppress(ModelError, *IMPOSSIBLE), np.errstate(all="ignore"):
                slopes = (ends[0].function.value(x) - ends[1].function.value(x)) / (2 * step)
            size = np.abs(slopes) + (
                np.nanmedian(np.abs(slopes)) if np.isfinite(slopes).any() else 0
            )
            is_settled = is_open & (np.abs(slopes - before) <= _AGREEMENT * size)
            if is_settled.any():
                own = sparse.csr_array(weights * (is_settled / (2 * step)))
                own.eliminate_zeros()
                found += [replace(ends[0], weights=own), replace(ends[1], weights=-own)]
            is_open, before = is_open & ~is_settled, slopes
            if not is_open.any():
                return found
        raise ModelError(
            f"The mean of {self._target.field.name} has no slope in {slope.label} in some rows. "
            "Give two values to compare in contrasts=."
        )

    def _at(self, changes: Data, weights: Sparse) -> Summand:
        target = self._target
        return self._summand(
            target.given, target.summand.rows, {**target.graph.data, **changes}, weights
        )

    def _summand(
        self, function: GraphFunction | IntegratedMean, rows: Variable, data: Data, weights: Sparse
    ) -> Summand:
        graph = self._target.graph.with_data(data)
        return replace(
            self._scenario.summand(function.with_data(data), graph, rows), weights=weights
        )


class _Derivative(GraphFunction):
    """In a derivative, a branch that is not taken must not spoil the result with its NaN."""

    def array(self, x: Vector) -> Array:
        with np.errstate(all="ignore"):
            [found] = finite_outputs(self._program("value", x), *self._arguments(x))
        return np.asarray(found, dtype=float)
