"""Means that take a numerical integral: over a response's values, or over new groups' effects."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from pytensor.graph import Variable
from scipy import sparse
from scipy.special import ndtri, roots_hermitenorm

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.graph.evaluation.program import Values
from ppmle.inference.prediction.predictive_state import PredictiveState
from ppmle.likelihood import differences
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse
from ppmle.model.space import Space
from ppmle.text.wording import listing

type _Cubature = tuple[Matrix, Vector]

_FAR_TAIL = 1e15  # Values this many times as large as the centre are the far tail.
# If the far tail holds more than this share of the mean absolute value, there is no mean.
_NEGLIGIBLE_TAIL = 1e-6
# For each number of effects in a row, the sizes of the Gauss-Hermite rules that are tried in turn.
_HERMITE_POINTS = {1: (9, 21, 45, 91, 181), 2: (7, 13, 25, 45), 3: (5, 9, 15), 4: (5, 7, 9)}
_SOBOL_POWERS = (10, 12)  # With more effects, the base-2 logarithms of the numbers of Sobol points.
_CONVERGED = 1e-8  # A rule is fine enough if the next changes the mean by no more than this share.
_DIVERGENT = 0.05  # If the finest still changes it by this share, the tails leave no mean.
# A second difference is rounding if it is within this share of the first difference.
_ROUNDED_CHANGE = 1e-10
_ROUNDED_VALUE = 1e-14  # It is rounding too within this share of the value.
_LEAST_WEIGHT = 1e-18  # A node of less weight adds only rounding.
_LEAST_PROBABILITY = 1e-12  # A Sobol point of 0 would have no normal quantile.


@dataclass(frozen=True, eq=False)
class IntegratedMean(VectorFunction):
    """A mean with no formula: the sum or integral of values against their probabilities."""

    family: UnivariateResponse
    # Sets the steps of the finite differences.
    loglik: Callable[[Vector], float]

    def with_data(self, data: Values) -> Self:
        space = replace(self.family.space, data=data)
        return replace(self, family=UnivariateResponse(self.family.term, space))

    def value(self, x: Vector) -> Vector:
        distributions = self.family.at(x)
        far = _FAR_TAIL * (1 + np.abs(distributions.centre))

        def sums(nodes: Matrix, weights: Matrix) -> Matrix:
            terms = np.where(weights > 0, nodes * weights, 0.0)
            sizes = np.abs(terms)
            return np.sum([terms, sizes, sizes * (np.abs(nodes) > far)], axis=1)

        try:
            mean, size, tail = distributions.expect(sums)
        except NotExact:
            raise ModelError(
                f"The mean of {self.family.term.name} has no formula, and its probabilities could "
                "not be added up to one. Use simulate(fit)."
            ) from None
        return np.where(tail <= _NEGLIGIBLE_TAIL * size, mean, np.nan)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        loglik, size = self.loglik, self.family.term.n_rows
        value = differences.restricted(self.value, lambda y: np.isfinite(loglik(y)), size)
        steps = differences.likelihood_steps(loglik, x, directions) / 10
        return differences.jacobian(value, x, directions, steps, differences.SECOND_ORDER)


@dataclass(eq=False)
class PopulationAverage(VectorFunction):
    """The expectation of a function over the state's new effects, given the rest of its point.

    Effects that never meet in one element of ``rows`` share a dimension of the integral.
    """

    given_effects: VectorFunction
    state: PredictiveState
    space: Space
    rows: Variable

    def value(self, x: Vector) -> Vector:
        rule, exists = self._rule
        return np.where(exists, self._sums(x, rule)[0], np.nan)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        moves = self.state.embedded(np.eye(x.size) if directions is None else directions)
        slopes, points = self.given_effects.jacobian, self._points(x, self._rule[0])
        return reduce(np.add, (weight * slopes(point, moves) for point, weight in points))

    def of_similar(self, given_effects: VectorFunction) -> "PopulationAverage":
        """That of a function of the same effects that is as smooth, by the same rule."""
        _ = self._rule
        similar = copy(self)
        similar.given_effects = given_effects
        return similar

    @cached_property
    def is_linear(self) -> bool:
        """Whether the function is linear in the new effects."""
        effects = np.random.default_rng(0).standard_normal(self.state.is_new.sum())
        points = (self.state.embedded(self.state.point, k * effects) for k in (0, 1, -2))
        centre, one, other = map(self.given_effects.value, points)
        curvature = 2 * (one - centre) + (other - centre)
        rounding = _ROUNDED_CHANGE * np.abs(one - centre) + _ROUNDED_VALUE * np.abs(centre)
        return bool((np.abs(curvature) <= rounding).all())

    @property
    def sd(self) -> Vector:
        """The standard deviation over the effects, if the function is linear in them."""
        count, centre = int(self._colours.max()) + 1, self.value(self.state.point)
        points = self._points(self.state.point, (np.eye(count), np.ones(count)))
        return np.sqrt(sum((self.given_effects.value(point) - centre) ** 2 for point, _ in points))

    @cached_property
    def _colours(self) -> Indices:
        """The dimension of the integral that each new effect is given."""
        space, state = self.space, self.state
        symbols = [space.parameter(name).coordinates for name in state.new_effects]
        columns = {symbol: space.inputs[symbol] for symbol in symbols}
        others = [symbol for symbol in space.inputs if symbol not in columns]
        values = space.values(state.embedded(self.state.point))
        [pattern] = Sparsity([self.rows], columns, others, values).patterns
        own = sparse.csr_array(pattern[:, np.flatnonzero(state.is_new)])
        return np.maximum(colouring(own), 0)

    @cached_property
    def _rule(self) -> tuple[_Cubature, Vector]:
        """The first rule that agrees with the next, and which elements have a mean."""
        count = int(self._colours.max()) + 1
        if self.is_linear:
            return (np.zeros((1, count)), np.ones(1)), np.array(True)
        rules = _rules(count, self.state.new_effects)
        before = self._sums(self.state.point, coarser := next(rules))[0]
        for rule in rules:
            mean, size = self._sums(self.state.point, rule)
            with np.errstate(invalid="ignore"):
                change, before = np.abs(mean - before), mean
            if (change <= _CONVERGED * size).all():
                return coarser, np.isfinite(mean)
            coarser = rule
        return rule, change <= _DIVERGENT * size

    def _sums(self, x: Vector, rule: _Cubature) -> Matrix:
        """The mean, and the mean of the absolute value."""
        terms = (w * self.given_effects.value(point) for point, w in self._points(x, rule))
        with np.errstate(invalid="ignore", over="ignore"):
            return reduce(np.add, (np.stack([term, np.abs(term)]) for term in terms))

    def _points(self, x: Vector, rule: _Cubature) -> Iterator[tuple[Vector, float]]:
        for node, weight in zip(*rule, strict=True):
            yield self.state.embedded(x, node[self._colours]), weight


def _rules(count: int, names: Sequence[str]) -> Iterator[_Cubature]:
    """Ever finer nodes and weights for this many standard normals."""
    for points in _HERMITE_POINTS.get(count, ()):
        nodes, weights = roots_hermitenorm(points)
        grid = np.indices((points,) * count).reshape(count, -1).T
        shares = (weights / weights.sum())[grid].prod(axis=1)
        yield nodes[grid][shares > _LEAST_WEIGHT], shares[shares > _LEAST_WEIGHT]
    if count in _HERMITE_POINTS:
        return
    from scipy.stats.qmc import Sobol

    if count > Sobol.MAXDIM:
        raise ModelError(f"A row holds {count:,} values of {listing(names)}. Use simulate(fit).")
    for power in _SOBOL_POWERS:
        half = ndtri(Sobol(count, seed=0).random_base2(power - 1).clip(_LEAST_PROBABILITY))
        yield np.vstack([half, -half]), np.full(2**power, 0.5**power)
