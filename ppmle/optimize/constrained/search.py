"""The diagnosed maximum under an objective's conditions, in the objective's own coordinates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppmle.arrays import Indices, Mask, Seed, Vector, axes, axes_of, irregular
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.constrained.elimination import VariableElimination, elimination_at, units_at
from ppmle.optimize.constrained.likelihood import ConstrainedLikelihood
from ppmle.optimize.local.certificate import is_maximum, is_vague
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.multistart.search import solve_in_box
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.troubles import CONSEQUENCES, Trouble
from ppmle.text.wording import listing
from ppmle.tolerances import LEVEL_LOGLIK, NEAR_TOP_DISTANCE, ROUNDING_LOGLIK, SEARCH_ERROR_LOGLIK

# The unrestricted maximum serves only as a start.
_BRIEF = Settings(tolerance=NEAR_TOP_DISTANCE, max_iterations=50)
# How often the pivots may be chosen anew: in a diagnosis, and in a climb of so many steps a round.
_MOST_ELIMINATIONS, _ROUNDS, _STEPS_PER_ROUND = 6, 60, 12


def feasible_elimination(
    objective: Objective, x: Vector, unit: Vector
) -> VariableElimination | None:
    """Coordinates around a point near ``x`` that meets the conditions and has a likelihood."""
    unit = np.where(_is_stepped(objective), 0.0, unit)
    if (point := projected(objective.conditions, x, objective.box, unit)) is None:
        return None
    if (elimination := elimination_at(objective.conditions, point, objective.box, unit)) is None:
        return None
    exact = elimination.lifted(elimination.lowered(point))
    if exact is None or objective.likelihood.value(exact) == -np.inf:
        return None
    return replace(elimination, anchor=exact)


def ascend(
    likelihood: Likelihood, elimination: VariableElimination, settings: Settings
) -> tuple[ConstrainedLikelihood, Ascent]:
    """Climb from the anchor, choosing new pivots whenever an inequality or a fold stops it.

    The path goes back to where the last pivots were chosen.
    """
    brief = replace(settings, max_iterations=min(settings.max_iterations, _STEPS_PER_ROUND))
    before, earlier = -np.inf, list[tuple[Vector, float]]()
    for _ in range(_ROUNDS):
        constrained = ConstrainedLikelihood(likelihood, elimination)
        start = elimination.lowered(elimination.anchor)
        ascent = maximize(constrained, start, elimination.box, brief)
        ascent = replace(ascent, path=earlier + ascent.path)
        x = constrained.lifted(ascent.point)
        if x is None or is_maximum(ascent, settings.tolerance):
            break
        unit = np.where(elimination.unit > 0, units_at(likelihood, x), 0.0)
        following = elimination_at(elimination.conditions, x, elimination.outer_box, unit)
        if following is None or ascent.value < before + ROUNDING_LOGLIK / 10:
            break
        if following.key == elimination.key and not ascent.ran_out:
            break
        before = ascent.value - ROUNDING_LOGLIK * (following.key != elimination.key)
        earlier = ascent.path[:-1] if following.key == elimination.key else []
        elimination = following
    return constrained, ascent


def diagnosed(
    objective: Objective,
    constrained: ConstrainedLikelihood,
    ascent: Ascent,
    starts: int | None,
    random_seed: Seed = None,
) -> Solution:
    """Diagnose in reduced coordinates, and again in others if those were what stopped it."""
    y = ascent.point
    earlier = [(constrained.lifted_or_anchor(point), value) for point, value in ascent.path]
    # The diagnosis reads a runaway from the way that the search came.
    is_flat = ascent.whitening is not None and (ascent.whitening.weak.size or is_vague(ascent))
    if (ascent.ran_out or is_flat) and constrained.value(ascent.start) > -np.inf:
        y, earlier = ascent.start, []
    for _ in range(_MOST_ELIMINATIONS):
        elimination = constrained.elimination
        reduced = objective.seen_as(constrained, elimination.box)
        outcome: Solution | SearchFailed
        try:
            outcome = solve_in_box(reduced, y, starts, random_seed)
        except SearchFailed as failure:
            outcome = failure
        x = constrained.lifted_or_anchor(outcome.point)
        if isinstance(outcome, Solution) and outcome.is_ordinary:
            break
        following = feasible_elimination(objective, x, units_at(objective.likelihood, x))
        if following is None or following.key == elimination.key:
            break
        again, further = ascend(objective.likelihood, following, objective.settings)
        if isinstance(outcome, Solution) and further.value < outcome.loglik + LEVEL_LOGLIK:
            is_regular = further.whitening is not None and not further.whitening.weak.size
            if not is_regular or outcome.nonsmooth.size or outcome.runs_away:
                break
        constrained, y, starts = again, further.point, 1
    else:
        raise SearchFailed("it kept running into the constraints", x, outcome.loglik)
    if isinstance(outcome, SearchFailed):
        raise SearchFailed(str(outcome), x, outcome.loglik)
    solution = _lifted(objective, constrained, outcome)
    return replace(solution, path=(*earlier, *solution.path))


def _is_stepped(objective: Objective) -> Mask:
    nonsmooth = objective.likelihood.nonsmooth
    return objective.is_whole | (False if nonsmooth is None else nonsmooth.stepwise)


def best_ascent(
    objective: Objective, start: Vector, is_thorough: bool
) -> tuple[ConstrainedLikelihood, Ascent]:
    """Curved conditions have branches, so set out from the unrestricted maximum as well."""
    found: list[tuple[ConstrainedLikelihood, Ascent]] = []
    for count, (x, unit) in enumerate(_origins(objective, start), 1):
        if (elimination := feasible_elimination(objective, x, unit)) is not None:
            found.append(ascend(objective.likelihood, elimination, objective.settings))
        weights = irregular(len(objective.conditions))
        if found and not is_thorough:
            break
        if found and count >= (6 if objective.conditions.function.hessian(x, weights).any() else 2):
            break
    if not found:
        raise ModelError(_why_infeasible(objective, start))
    top = max(ascent.value for _, ascent in found)
    return next(pair for pair in found if not pair[1].value < top - SEARCH_ERROR_LOGLIK)


def _origins(objective: Objective, start: Vector) -> Iterator[tuple[Vector, Vector]]:
    likelihood, box = objective.likelihood, objective.box
    yield start, units_at(likelihood, start)
    peak = start
    if likelihood.value(start) > -np.inf:
        peak = maximize(likelihood, start, box.holding(_is_stepped(objective), start), _BRIEF).point
    unit = units_at(likelihood, peak)
    yield peak, unit
    rng, u = np.random.default_rng(0), box.unconstrain(box.interior(peak))
    spread = np.where(box.bounded, 1.0, np.maximum(np.abs(u), unit))
    for size in (0.1, 1.0, 3.0) * 10:
        yield box.constrain(u + size * spread * rng.standard_normal(u.size)), unit


def _why_infeasible(objective: Objective, start: Vector) -> str:
    labels = listing(objective.conditions.labels)
    origins = _origins(objective, start)
    if all(projected(objective.conditions, x, objective.box, unit) is None for x, unit in origins):
        return (
            f"No values that the parameters can take meet {labels}: the restrictions are "
            "infeasible. If they are not, give initvals= that meet them."
        )
    return (
        f"Wherever {labels} was met, the likelihood was zero or the restrictions had no "
        "independent slopes. Write each so that it changes sign where it holds, as a - b does and "
        "(a - b)**2 does not, or give initvals= that meet them."
    )


def _lifted(
    objective: Objective, constrained: ConstrainedLikelihood, solution: Solution
) -> Solution:
    elimination, lift = constrained.elimination, constrained.lifted_or_anchor
    x, pivots = lift(solution.point), elimination.pivots
    cov_factor, flat, nonsmooth = (
        elimination.exact_directions(x, directions)
        for directions in (solution.cov_factor, solution.flat, solution.nonsmooth)
    )
    trail = tuple(map(lift, solution.trail))
    limit = solution.limit.copy()
    limit[pivots] = np.where(flat[pivots].any(axis=1), np.nan, x[pivots])
    if solution.runs_away and len(trail) >= 3:
        early, late = np.diff(trail[:3], axis=0)[:, pivots]
        ends = np.where(late > 0, objective.box.upper[pivots], objective.box.lower[pivots])
        goes_on = np.abs(late) > 0.7 * np.abs(early)
        limit[pivots] = np.where(np.isnan(limit[pivots]) & goes_on, ends, limit[pivots])
    troubles = {
        kind: _troubled(kind, which, elimination, x, limit)
        for kind, which in solution.troubles.items()
    }
    pressed = np.isin(np.arange(x.size), pivots)
    pressed &= elimination.directions(x, axes(x.size, solution.on_bounds)).any(axis=1)
    # What only a bound or a binding inequality holds in place has no error of zero, but none.
    nonsmooth = np.hstack([nonsmooth, axes_of(pressed & ~cov_factor.any(axis=1))])
    return replace(
        solution,
        point=x,
        cov_factor=cov_factor,
        limit=limit,
        flat=flat,
        nonsmooth=nonsmooth,
        troubles=troubles,
        trail=trail,
        path=tuple((lift(y), value) for y, value in solution.path),
        peaks=tuple(replace(peak, point=lift(peak.point)) for peak in solution.peaks),
        binding=tuple(elimination.rows[np.isin(pivots, solution.on_bounds)].tolist()),
        n_restrictions=int(objective.conditions.is_equality.sum()),
    )


def _troubled(
    kind: Trouble, which: Indices, elimination: VariableElimination, x: Vector, limit: Vector
) -> Indices:
    """A pivot shares the trouble of what moves it. An empty result still marks the solution."""
    others, pivots = np.setdiff1d(which, elimination.pivots), elimination.pivots
    if CONSEQUENCES[kind].private:
        return others
    shares = elimination.derivatives(x)[0][:, which].any(axis=1)
    if CONSEQUENCES[kind].drifts:
        shares &= ~np.isfinite(limit[pivots])
    return np.union1d(others, pivots[shares])
