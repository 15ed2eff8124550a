"""The mean of a response for which there is no formula."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood import differences
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse


class IntegratedMean(VectorFunction):
    """The sum or integral of each row's values against their probabilities."""

    def __init__(self, family: UnivariateResponse, loglik: Callable[[Vector], float]) -> None:
        self._family, self._loglik = family, loglik

    def with_data(self, data: Values) -> Self:
        family = self._family
        return type(self)(
            UnivariateResponse(family.term, replace(family.space, data=data)), self._loglik
        )

    def value(self, x: Vector) -> Vector:
        distributions = self._family.at(x)
        far = 1e15 * (1 + np.abs(distributions.centre))

        def sums(nodes: Matrix, weights: Matrix) -> Matrix:
            terms = np.where(weights > 0, nodes * weights, 0.0)
            return np.stack([terms, np.abs(terms), np.abs(terms) * (np.abs(nodes) > far)]).sum(
                axis=1
            )

        try:
            mean, size, tail = distributions.expect(sums)
        except NotExact:
            raise ModelError(
                f"The mean of {self._family.term.name} has no formula, and its probabilities could "
                "not be added up to one. Use simulate(fit)."
            ) from None
        # Tails so heavy that they still count out there leave the mean undefined.
        return np.where(tail <= 1e-6 * size, mean, np.nan)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        loglik, size = self._loglik, self._family.term.n_rows
        value = differences.restricted(self.value, lambda y: np.isfinite(loglik(y)), size)
        steps = differences.likelihood_steps(loglik, x, directions) / 10
        return differences.jacobian(value, x, directions, steps, differences.SECOND_ORDER)
