"""New data drawn from a model at given parameter values, and the problem of fitting them."""

from typing import Any

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.model.data.original import require_same_densities
from ppmle.model.response.declared import has_censoring_by_outcome
from ppmle.model.response.drawing import Sampler
from ppmle.problem.problem import Problem


class Replicator:
    """Random effects are drawn afresh for each replicate."""

    def __init__(self, problem: Problem) -> None:
        require_same_densities(problem.graph)
        self._problem = problem
        self._sampler = Sampler(problem.graph, problem.latents.distributions)

    def data(self, x: Vector, rng: np.random.Generator) -> dict[Any, Array]:
        """A draw of each response, in the form that ``with_data`` takes."""
        return self._sampler.draw(self._problem.latents.embedded(x), rng)

    def problem(self, x: Vector, rng: np.random.Generator) -> Problem:
        return self._problem.with_data(self.data(x, rng))


def require_known_censoring(problem: Problem, purpose: str, advice: str) -> None:
    for term in problem.graph.terms:
        if has_censoring_by_outcome(problem.graph, term):
            raise ModelError(
                f"{purpose} needs the limit at which each row of {term.name} would have been "
                "censored, but the model has limits only for the rows that were. " + advice
            )
