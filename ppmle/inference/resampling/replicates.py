"""Runs replicates, refits each, and sums up their estimates."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ppmle.arguments import generator
from ppmle.arrays import Matrix, Seed, Vector
from ppmle.errors import warn
from ppmle.findings import Status
from ppmle.fitting.assembly import assemble
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.quantities.selection import Selection
from ppmle.likelihood.protocol import Expansion
from ppmle.model.layout import Layout
from ppmle.optimize.refit import refit
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem
from ppmle.progress import progress
from ppmle.text.wording import listing
from ppmle.workers import Workers, mapping

FAILED = "failed"
# If a larger share of the replicates gives no estimate, the rest may mislead.
_TOO_MANY_LOST = 0.05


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
    results = []
    with progress(title, draws, show=progressbar) as advance, mapping(task, workers) as run:
        for result in run(generator(random_seed).spawn(draws)):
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
            status, natural = Status.converged, self._problem.space.natural(solution.point)
        else:
            diagnosed = assemble(problem, solution)
            status, natural = diagnosed.status, diagnosed.estimates.value
        values = self._chosen.values(natural, partial(self._derived, solution))
        return str(status), values, solution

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
