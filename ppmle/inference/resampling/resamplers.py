"""Ways of making one replicate of a problem from a random generator."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.cluster import one_way_clusters
from ppmle.fitting.covariance.covariance import Degeneracy
from ppmle.fitting.covariance.kinds import covariance_of
from ppmle.fitting.covariance.scores import row_scores
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.rows.groups import cluster_sums

# Each unit of the largest weight costs a whole simulated data set.
_MOST_COPIES = 200


class ParametricResampler:
    """New responses from the model at a point."""

    def __init__(self, problem: Problem, x: Vector, purpose: str, advice: str) -> None:
        require_known_censoring(problem, purpose, advice)
        self._x, self._replicator = x, Replicator(problem)
        weights = problem.likelihood.weights
        is_weighted = problem.options.weights is not None and (
            weights is None or weights.max() != 1
        )
        self._counts = _whole_counts(problem) if is_weighted else None
        # A model that cannot be drawn from says so now, and not as a failed replicate.
        self._replicator.data(x, np.random.default_rng(0))

    def __call__(self, rng: np.random.Generator) -> Problem:
        return self._replicator.problem(self._x, rng, self._counts)


class CaseResampler:
    """Rows, or clusters of them, drawn with replacement. The data stay; only the weights change."""

    def __init__(self, problem: Problem, solution: Solution, groups: Any) -> None:
        self._problem, self._solution, self._groups = problem, solution, groups
        self._scores, self._counts = row_scores(problem, solution.point, solution.cov_factor)
        self._codes, self._units = None, self._counts
        if groups is not None:
            refusal = "The cluster bootstrap takes one column of groups."
            self._codes, self._units = one_way_clusters(problem, groups, self._counts, refusal)

    def __call__(self, rng: np.random.Generator) -> Problem:
        units = self._units
        if (units == 1).all():
            drawn = np.bincount(rng.integers(units.size, size=units.size), minlength=units.size)
        else:
            drawn = rng.multinomial(round(units.sum()), units / units.sum())
        weights = drawn.astype(float) if self._codes is None else drawn[self._codes] * self._counts
        return replace(self._problem, likelihood=self._problem.likelihood.weighted(weights))

    def degeneracy(self) -> Degeneracy | None:
        """The directions in which no drawing of these units can move the estimate."""
        if not np.isfinite(self._scores).all():
            return None
        options = {} if self._groups is None else {"groups": self._groups}
        kind = "cluster" if options else "sandwich"
        return covariance_of(self._problem, self._solution, kind, options).degeneracy

    def unit_scores(self) -> tuple[Matrix, Vector]:
        """The centred score of each unit that is drawn, and how many such units there are."""
        scores, codes = self._scores, self._codes
        scores = scores if codes is None else cluster_sums(scores, self._counts, codes)
        return scores - np.average(scores, axis=0, weights=self._units), self._units


def _whole_counts(problem: Problem) -> Vector:
    counts = problem.likelihood.weights
    is_plain = not problem.options.penalty and problem.likelihood.row_of_observation is None
    if is_plain and counts is not None and not (counts % 1).any() and counts.max() <= _MOST_COPIES:
        return counts
    raise ModelError(
        f"Refitting simulated data needs whole weights of at most {_MOST_COPIES}, and no "
        'penalty or random effects beside them. Use bootstrap(fit, kind="case").'
    )
