"""New data drawn from a model at given parameter values, and the problem of fitting them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.total import Total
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

    def problem(self, x: Vector, rng: np.random.Generator, counts: Vector | None = None) -> Problem:
        """A row whose count is w stands for w independent observations, so it gets w draws."""
        if counts is None:
            return self._problem.with_data(self.data(x, rng))
        weights = [(counts > k).astype(float) for k in range(int(counts.max()))]
        copies = [self.problem(x, rng).likelihood for _ in weights]
        total = Total(copies, [own.size for own in weights]).weighted(np.concatenate(weights))
        return replace(self._problem, likelihood=total)


def require_known_censoring(problem: Problem, purpose: str, advice: str) -> None:
    for term in problem.graph.terms:
        if has_censoring_by_outcome(problem.graph, term):
            raise ModelError(
                f"{purpose} needs the limit at which each row of {term.name} would have been "
                "censored, but the model has limits only for the rows that were. " + advice
            )
