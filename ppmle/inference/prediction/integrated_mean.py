"""The mean of a response for which there is no formula."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood import differences
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse

# Values this many times as large as the centre are the far tail. If that still holds more than
# this share of the mean absolute value, there is no mean.
_FAR_TAIL, _NEGLIGIBLE_TAIL = 1e15, 1e-6


@dataclass(frozen=True, eq=False)
class IntegratedMean(VectorFunction):
    """The sum or integral of each row's values against their probabilities."""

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
