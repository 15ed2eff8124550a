"""Makes replicates of a problem, refits each, and sums up their estimates."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import generator
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.findings import Status
from ppmle.fitting.assembly import assemble
from ppmle.fitting.covariance.cluster import one_way_clusters
from ppmle.fitting.covariance.covariance import Degeneracy
from ppmle.fitting.covariance.kinds import covariance_of
from ppmle.fitting.covariance.scores import row_scores
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.selection import Selection
from ppmle.likelihood.protocol import Expansion, Replicate
from ppmle.model.layout import Layout
from ppmle.optimize.refit import refit
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.rows.groups import cluster_sums
from ppmle.progress import progress
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping

# Each unit of the largest weight costs a whole simulated data set.
_MOST_COPIES = 200
FAILED = "failed"
_TOO_MANY_LOST = 0.05  # If a larger share of replicates gives no estimate, the rest may mislead.

type Generators = Sequence[np.random.Generator]


class ParametricResampler:
    """New responses from the model at a point."""

    def __init__(self, problem: Problem, x: Vector, purpose: str, advice: str) -> None:
        require_known_censoring(problem, purpose, advice)
        self._problem, self._x, self._replicator = problem, x, Replicator(problem)
        weights = problem.likelihood.weights
        is_weighted = problem.options.weights is not None and (
            weights is None or weights.max() != 1
        )
        self._counts = _whole_counts(problem) if is_weighted else None
        # A model that cannot be drawn from says so now, and not as a failed replicate.
        drawn = self.draw(np.random.default_rng(0))
        # Weighted rows need several draws, which no one replicate can hold.
        self.example = None if is_weighted else drawn

    def draw(self, rng: np.random.Generator) -> Replicate:
        return Replicate(None, self._replicator.data(self._x, rng))

    def problem(self, replicate: Replicate) -> Problem:
        return self._problem.with_data(replicate.responses)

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
        self._are_single = (self._units == 1).all()
        self.example = Replicate(self._counts, {})

    def __call__(self, rng: np.random.Generator) -> Problem:
        return self.problem(self.draw(rng))

    def problem(self, replicate: Replicate) -> Problem:
        weighted = self._problem.likelihood.weighted(replicate.weights)
        return replace(self._problem, likelihood=weighted)

    def draw(self, rng: np.random.Generator) -> Replicate:
        units = self._units
        if self._are_single:
            drawn = np.bincount(rng.integers(units.size, size=units.size), minlength=units.size)
        else:
            drawn = rng.multinomial(round(units.sum()), units / units.sum())
        weights = drawn.astype(float) if self._codes is None else drawn[self._codes] * self._counts
        return Replicate(weights, {})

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


def map_replicates[T](
    task: Callable[[np.random.Generator], T],
    draws: int,
    random_seed: Seed,
    workers: Workers,
    progressbar: bool,
    title: str = "Refitting",
) -> list[T]:
    """The results of a pure task, each from a generator of its own.

    Replicate k is therefore the same however many there are, and wherever or whenever it runs.
    """
    each = partial(_one_by_one, task)
    return map_batches(each, 1, draws, random_seed, workers, progressbar, title)


def _one_by_one[T](task: Callable[[np.random.Generator], T], rngs: Generators) -> list[T]:
    return list(map(task, rngs))


def map_batches[T](
    task: Callable[[Generators], list[T]],
    size: int,
    draws: int,
    random_seed: Seed,
    workers: Workers,
    progressbar: bool,
    title: str,
) -> list[T]:
    """``map_replicates`` for a task that takes up to ``size`` generators at once."""
    results = []
    with progress(title, draws, show=progressbar) as advance, mapping(task, workers) as run:
        for result in chain.from_iterable(run(batched(generator(random_seed).spawn(draws), size))):
            results.append(result)
            advance("")
    return results


class Refitter:
    """Refits replicates of a problem from its solution, and reads off the chosen elements."""

    def __init__(self, problem: Problem, warm: Solution, chosen: Selection) -> None:
        chosen.require_not_random()
        self._problem, self._warm, self._chosen = problem, warm, chosen
        # A replicate differs only in its data, and building this afresh would slow a quick refit.
        self._objective = problem.objective

    def __call__(
        self, problem: Problem, first: Expansion | None = None
    ) -> tuple[str, Vector, Solution | None]:
        """The status, the elements (±inf if they diverge, NaN if undefined), and the solution."""
        likelihood, known_limit = problem.likelihood, problem.known_limit
        own = replace(self._objective, likelihood=likelihood, known_limit=known_limit)
        if (solution := refit(own, self._warm, first)) is None:
            return FAILED, np.full(self._chosen.size, np.nan), None
        if solution.is_regular and not solution.findings:
            return str(Status.converged), self.elements(solution), solution
        diagnosed = assemble(problem, solution)
        values = self._chosen.values(diagnosed.estimates.value, partial(self._derived, solution))
        return str(diagnosed.status), values, solution

    def elements(self, regular: Solution) -> Vector:
        natural = self._problem.space.natural(regular.point)
        return self._chosen.values(natural, partial(self._derived, regular))

    def _derived(self, solution: Solution, quantity: Quantity) -> Vector:
        if solution.is_regular:
            return quantity.function.value(solution.point)
        return estimates(quantity.function, self._problem, solution, None).value


def tally(statuses: Sequence[str]) -> dict[str, int]:
    counts = Counter(statuses)
    return {str(status): counts[status] for status in (*Status, FAILED) if counts[status]}


def described(counts: Mapping[str, int]) -> str:
    return listing(f"{count:,} {status}" for status, count in counts.items())


def as_draws(layout: Layout, values: Matrix, statuses: Sequence[str]) -> xr.Dataset:
    found = layout.dataset(values, ["draw"])
    return found.assign_coords(draw=range(len(statuses)), status=("draw", list(statuses)))


def warn_of_losses(values: Matrix, labels: Sequence[str], counts: dict[str, int]) -> None:
    """Replicates without a value are left out, and they are no random sample of the rest."""
    lost = np.isnan(values).mean(axis=0)
    if affected := [labels[k] for k in np.flatnonzero(lost > _TOO_MANY_LOST).tolist()]:
        warn(
            f"Up to {lost.max():.0%} of the replicates have no estimate of {listing(affected)} "
            f"({described(counts)}). The results describe only the others."
        )


def moments(values: Matrix) -> tuple[Vector, Vector]:
    """The mean and standard deviation of each column, without NaN. One infinity makes both so."""
    known = ~np.isnan(values)
    count = known.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.sum(values, axis=0, where=known) / count
        sd = np.sqrt(np.sum((values - mean) ** 2, axis=0, where=known) / np.maximum(count - 1, 0))
    return mean, np.where(np.isinf(values).any(axis=0), np.inf, sd)
