"""From a known maximum to that of other data, or under a further restriction."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Expansion, Likelihood, Replicate, Replicated
from ppmle.optimize.box import Box
from ppmle.optimize.local.newton import can_step_from, newton_refit, newton_refits
from ppmle.optimize.local.search import maximize
from ppmle.optimize.local.secant import secant_climb
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.multistart.enumeration import cells, find_choices, jumping
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.multistart.variance_profiles import sweep
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import HigherPoint, Peak, SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.optimize.warm import repaired_start
from ppmle.tolerances import NEAR_TOP_DISTANCE, NEGLIGIBLE_LOGLIK, TIED_LOGLIK

_IRRELEVANT = 50.0  # In log-likelihood: a maximum this far below the best is in no interval.
_SAME_ROW = 1e-2  # Two labellings of one maximum agree this well in each row's log-likelihood.
# Multiples of a coordinate's size, one of which stands for infinity.
_FAR = (1e1, 1e2, 1e4, 1e8)
_SCREENING = Settings(tolerance=NEAR_TOP_DISTANCE)
_GAIN_LEFT = 1e-5**2 / 2  # What a climb by secants leaves, 1e-5 standard errors from the top.


def refit(objective: Objective, warm: Solution, first: Expansion | None = None) -> Solution | None:
    """The diagnosed maximum near ``warm``, or None if the search fails.

    ``first`` is the expansion at ``warm`` along its observed covariance's factor, if known.
    """
    if (found := newton_refit(objective, warm, first)) is not None:
        # A warm start can stay on the lower of a variance's maxima.
        return sweep(Maxima(objective, found)).best if objective.variances else found
    # On the edge of the support a search cannot take its first step, so it starts afresh.
    if not warm.on_support_boundary.size and objective.likelihood.value(warm.point) > -np.inf:
        with suppress(SearchFailed, ModelError):
            return solve(objective, warm.point, starts=1)
    with suppress(SearchFailed, ModelError):
        box = objective.box
        initial = box.inside_or_centre(objective.initial()) if objective.initial else box.centre
        if (start := repaired(objective.likelihood, initial, box)) is not None:
            return solve(objective, start, starts=1)
    return None


def batched_refits(objective: Objective, warm: Solution, like: Replicate) -> "BatchedRefits | None":
    """None where replicates such as this one have to be refitted one at a time."""
    if objective.variances or not can_step_from(objective, warm):
        return None
    replicated = objective.likelihood.replicated(warm.point, warm.cov_factor, like)
    return BatchedRefits(replicated, objective.box, warm) if replicated else None


class BatchedRefits:
    """The plain cases of ``refit``, for up to ``count`` replicates at once."""

    def __init__(self, replicated: Replicated, box: Box, warm: Solution) -> None:
        self._replicated, self._box, self._warm = replicated, box, warm
        self.count = replicated.count

    def __call__(self, replicates: Sequence[Replicate]) -> list[tuple[Solution | None, Vector]]:
        """Each maximum, or None where ``refit`` has to find it, and the score at the start."""
        # Batches are all of one size, so that no digit depends on how many replicates there are.
        padding = [replicates[-1]] * (self.count - len(replicates))
        batch = self._replicated.batch([*replicates, *padding])
        first = batch.expand(np.zeros((1, self._warm.cov_factor.shape[1])))
        found = newton_refits(batch, first, self._box, self._warm)
        return list(zip(found, first.scores, strict=True))[: len(replicates)]


def nearby_maximum(objective: Objective, warm: Solution) -> Peak | None:
    """The top by gradients alone, with no diagnosis. None unless it is well clear of the bounds."""
    box, covariance = objective.box, warm.cov_factor @ warm.cov_factor.T
    top = secant_climb(
        objective.likelihood,
        warm.point,
        covariance,
        lambda value, _: max(_GAIN_LEFT, rounding(value)),
        lambda at, step: step if box.contains(at + step) else (box.clip(at + step) - at) / 2,
    )
    if top is None or not top.is_top:
        return None
    # Next to a deviation of zero every slope is small, whether or not that is the top.
    room = np.minimum(top.point - box.lower, box.upper - top.point)
    return Peak(top.point, top.value, 1) if (room > warm.units / 10)[box.free].all() else None


def refit_restricted(
    restricted: Objective, full: Objective, fitted: Solution, guess: Vector
) -> Solution | None:
    """The maximum within a part of ``full``'s space; None if the data are impossible there.

    Raises ``SearchFailed``, or ``HigherPoint`` if it is above ``fitted``.
    """

    def is_usable(x: Vector) -> bool:
        return bool(restricted.conditions) or restricted.likelihood.value(x) > -np.inf

    found, failure = [], None
    for start in (guess, restricted.box.clip(fitted.path[0][0])):
        if (x := start if is_usable(start) else repaired_start(restricted, start)) is None:
            continue
        try:
            found.append(solve(restricted, x))
        except SearchFailed as error:
            failure = error
        if found and fitted.is_regular:
            break
    for peak in other_maxima(full, fitted):
        x = restricted.box.clip(peak.point)
        if is_usable(x) and all(peak.loglik > solution.loglik for solution in found):
            with suppress(SearchFailed, ModelError):
                found.append(solve(restricted, x, starts=1))
    if failure is not None and not found:
        raise failure
    best = max(found, key=lambda solution: solution.loglik, default=None)
    if best is not None and best.loglik > fitted.loglik + NEGLIGIBLE_LOGLIK:
        raise HigherPoint(best.point)
    return best


def refit_steps(
    objective: Objective, fitted: Solution, floor: float
) -> Iterator[tuple[Box, Solution]]:
    """For a likelihood with steps, the box and the maximum of each one that is above the floor."""
    likelihood, box = objective.likelihood, objective.box
    choices = jumping(find_choices(objective, fitted.point))
    for cell in cells(box, choices):
        if not np.isfinite(likelihood.value(start := cell.entered(fitted.point))):
            continue
        # Leaving out the conditions can only raise the maximum, so this screen loses nothing.
        if maximize(likelihood, start, cell.box, _SCREENING).value < floor - NEGLIGIBLE_LOGLIK:
            continue
        try:
            best = solve(replace(objective, box=cell.box), start, starts=1)
        except ModelError:  # The constraints exclude this step.
            continue
        # The first and the last plateau go on to the bounds.
        plateaus = {
            j: (
                box.lower[j] if ends is choices[j].ranges[0] else ends[0],
                box.upper[j] if ends is choices[j].ranges[-1] else ends[1],
            )
            for j, ends in cell.ranges.items()
            if choices[j].is_level and ends[0] < ends[1]
        }
        if best.loglik > floor:
            yield cell.box, replace(best, plateaus=plateaus)


def other_maxima(objective: Objective, solution: Solution) -> list[Peak]:
    """The other maxima but for spikes, each in the labelling that is nearest to the estimate."""
    peaks = [
        replace(peak, point=_finite_point(objective, solution, peak.point))
        for peak in solution.peaks[1:]
        if not peak.remark and peak.loglik > solution.loglik - _IRRELEVANT
    ]
    peaks.sort(key=lambda peak: np.linalg.norm((peak.point - solution.point) / solution.units))
    kept = [Peak(solution.point, solution.loglik, 1)]
    for peak in peaks:
        tied = (other.point for other in kept if abs(other.loglik - peak.loglik) < TIED_LOGLIK)
        if not any(is_relabelling(objective, x, peak.point) for x in tied):
            kept.append(peak)
    return kept[1:]


def _finite_point(objective: Objective, solution: Solution, limit: Vector) -> Vector:
    x = np.where(np.isnan(limit), solution.point, limit)
    if np.isfinite(x).all():
        return x
    size = np.maximum(np.abs(solution.point), solution.units) * np.sign(x)
    stand_ins = (np.where(np.isinf(x), times * size, x) for times in _FAR)
    return max(stand_ins, key=objective.likelihood.value)


def is_relabelling(objective: Objective, x: Vector, other: Vector) -> bool:
    """Whether two points give every observation the same likelihood."""

    def agrees(part: Likelihood) -> bool:
        return np.allclose(part.pointwise(x), part.pointwise(other), 0, _SAME_ROW)

    try:
        return all(objective.likelihood.map_blocks(agrees))
    except ModelError:
        return True
