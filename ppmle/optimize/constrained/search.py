"""The diagnosed maximum under a problem's conditions, in the problem's own coordinates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppmle.arrays import Mask, Matrix, Seed, Vector, irregular
from ppmle.errors import ModelError
from ppmle.fitting.quantities.estimates import NaturalValues, Quantity
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.constrained.elimination import (
    ConstrainedLikelihood,
    VariableElimination,
    ascend,
    exchange_at,
    units_at,
)
from ppmle.optimize.findings import Finding
from ppmle.optimize.local.search import Ascent, Settings, maximize
from ppmle.optimize.solution import SearchFailed, Solution, Trouble, axes
from ppmle.optimize.solve import solve
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_SCOUTING = Settings(tolerance=1e-3, max_iterations=50)
_EXCHANGES = 6


def solve_restricted(
    problem: Problem, start: Vector, *, starts: int | None = None, random_seed: Seed = None
) -> Solution:
    """The diagnosed maximum under all the problem's restrictions. Raises ``SearchFailed``."""
    if not problem.conditions:
        return solve(problem, start, starts=starts, random_seed=random_seed)
    view, ascent = _best_ascent(problem, problem.box.clip(start), is_thorough=starts != 1)
    return diagnosed(problem, view, ascent, starts=starts, random_seed=random_seed)


def feasible_exchange(problem: Problem, x: Vector, unit: Vector) -> VariableElimination | None:
    """Coordinates around a point near ``x`` that meets the conditions and has a likelihood."""
    unit = np.where(_is_stepped(problem), 0.0, unit)
    point = projected(problem.conditions, x, problem.box, unit)
    exchange = None if point is None else exchange_at(problem.conditions, point, problem.box, unit)
    if exchange is None or (exact := exchange.lifted(exchange.lowered(exchange.anchor))) is None:
        return None
    return replace(exchange, anchor=exact) if problem.likelihood.value(exact) > -np.inf else None


def diagnosed(
    problem: Problem,
    view: ConstrainedLikelihood,
    ascent: Ascent,
    *,
    starts: int | None,
    random_seed: Seed = None,
) -> Solution:
    """Diagnose in reduced coordinates, and again in others if those were what stopped it."""
    y, earlier = ascent.point, [(view.lifted_or_anchor(p), value) for p, value in ascent.path]
    # The diagnosis reads a runaway from the way that the search came.
    if view.value(ascent.path[0][0]) > -np.inf and ascent.ran_out:
        y, earlier = ascent.path[0][0], []
    for _ in range(_EXCHANGES):
        exchange = view.exchange
        reduced = replace(problem, likelihood=view, box=exchange.box)
        outcome: Solution | SearchFailed
        try:
            outcome = solve(reduced, y, starts=starts, random_seed=random_seed)
        except SearchFailed as failure:
            outcome = failure
        x = view.lifted_or_anchor(outcome.point)
        if isinstance(outcome, Solution) and set(outcome.troubles) <= {Trouble.BOUND}:
            break
        following = feasible_exchange(problem, x, units_at(problem.likelihood, x))
        if following is None or following.key == exchange.key:
            break
        again, further = ascend(problem.likelihood, following, problem.settings)
        if isinstance(outcome, Solution) and further.value < outcome.loglik + 1e-8:
            if further.frame is None or further.frame.weak.size or outcome.rough.size:
                break
            if Trouble.RUNAWAY in outcome.troubles:
                break
        view, y, starts = again, further.point, 1
    else:
        raise SearchFailed("it kept running into the constraints", x, outcome.loglik)
    if isinstance(outcome, SearchFailed):
        raise SearchFailed(str(outcome), x, outcome.loglik)
    solution = _lifted(problem, view, outcome)
    return replace(solution, path=(*earlier, *solution.path))


def held_elements(problem: Problem, solution: Solution, quantity: Quantity | None = None) -> Mask:
    """The elements, by default the parameters', that equalities and fixed values hold still."""
    conditions, quantity = problem.conditions, quantity or NaturalValues(problem.space)
    held = np.zeros(quantity.value(solution.point).size, dtype=bool)
    if not conditions.is_equality.any():
        return held
    x, free = solution.point, problem.box.free
    view = exchange_at(conditions.keeping(conditions.is_equality), x, problem.box, np.ones(x.size))
    if view is None:
        return held
    others = np.setdiff1d(np.flatnonzero(free), view.pivots)
    # A second point, since an element may stand still at one, as on the top of a circle.
    y = view.lowered(x)
    nudged = view.box.interior(y + 1e-4 * np.abs(y) * irregular(x.size), 1e-4)
    held = ~held
    for point in (x, view.lifted(nudged)):
        if point is not None:
            tangents = _without_rounding(view, point, axes(x.size, others))
            slopes = quantity.jacobian(point)
            held &= (np.abs(slopes @ tangents) <= 1e-9 * np.abs(slopes) @ np.abs(tangents)).all(1)
    return held


def _is_stepped(problem: Problem) -> Mask:
    edges = problem.likelihood.edges
    return problem.space.discrete | (False if edges is None else edges.stepwise)


def _best_ascent(
    problem: Problem, start: Vector, is_thorough: bool
) -> tuple[ConstrainedLikelihood, Ascent]:
    """Curved conditions have branches, so set out from the unrestricted maximum as well."""
    found: list[tuple[ConstrainedLikelihood, Ascent]] = []
    for count, (x, unit) in enumerate(_origins(problem, start), 1):
        if (exchange := feasible_exchange(problem, x, unit)) is not None:
            found.append(ascend(problem.likelihood, exchange, problem.settings))
        weights = irregular(len(problem.conditions))
        if found and not is_thorough:
            break
        if found and count >= (6 if problem.conditions.function.hessian(x, weights).any() else 2):
            break
    if not found:
        raise ModelError(_why_infeasible(problem, start))
    top = max(ascent.value for _, ascent in found)
    return next(pair for pair in found if not pair[1].value < top - 1e-6)


def _origins(problem: Problem, start: Vector) -> Iterator[tuple[Vector, Vector]]:
    likelihood, box = problem.likelihood, problem.box
    yield start, units_at(likelihood, start)
    held = _is_stepped(problem)
    peak = start
    if likelihood.value(start) > -np.inf:
        peak = maximize(likelihood, start, box.fixing(held, start[held]), _SCOUTING).point
    unit = units_at(likelihood, peak)
    yield peak, unit
    rng, u = np.random.default_rng(0), box.unconstrain(box.interior(peak))
    spread = np.where(box.bounded, 1.0, np.maximum(np.abs(u), unit))
    for size in (0.1, 1.0, 3.0) * 10:
        yield box.constrain(u + size * spread * rng.standard_normal(u.size)), unit


def _why_infeasible(problem: Problem, start: Vector) -> str:
    labels = listing(problem.conditions.labels)
    origins = _origins(problem, start)
    if all(projected(problem.conditions, x, problem.box, unit) is None for x, unit in origins):
        return (
            f"No values that the parameters can take meet {labels}: the restrictions are "
            "infeasible. If they are not, give initvals= that meet them."
        )
    return (
        f"Wherever {labels} was met, the likelihood was zero or the restrictions had no "
        "independent slopes. Write each so that it changes sign where it holds, as a - b does and "
        "(a - b)**2 does not, or give initvals= that meet them."
    )


def _lifted(problem: Problem, view: ConstrainedLikelihood, solution: Solution) -> Solution:
    exchange, lift = view.exchange, view.lifted_or_anchor
    x, pivots = lift(solution.point), exchange.pivots
    root, flat, rough = (
        _without_rounding(exchange, x, directions)
        for directions in (solution.root, solution.flat, solution.rough)
    )
    trail = tuple(map(lift, solution.trail))
    limit = solution.limit.copy()
    limit[pivots] = np.where(flat[pivots].any(axis=1), np.nan, x[pivots])
    if Trouble.RUNAWAY in solution.troubles and len(trail) >= 3:
        early, late = np.diff(trail[:3], axis=0)[:, pivots]
        ends = np.where(late > 0, problem.box.upper[pivots], problem.box.lower[pivots])
        goes_on = np.abs(late) > 0.7 * np.abs(early)
        limit[pivots] = np.where(np.isnan(limit[pivots]) & goes_on, ends, limit[pivots])
    troubles = {
        kind: _troubled(kind, which, exchange, x, limit)
        for kind, which in solution.troubles.items()
    }
    on_bound = solution.troubles.get(Trouble.BOUND, pivots[:0])
    is_binding = np.isin(pivots, on_bound)
    pressed = np.isin(np.arange(x.size), pivots)
    pressed &= exchange.directions(x, axes(x.size, on_bound)).any(axis=1)
    # What only a bound or a binding inequality holds in place has no error of zero, but none.
    rough = np.hstack([rough, axes(x.size, np.flatnonzero(pressed & ~root.any(axis=1)))])
    return replace(
        solution,
        point=x,
        root=root,
        limit=limit,
        flat=flat,
        rough=rough,
        troubles=troubles,
        trail=trail,
        path=tuple((lift(y), value) for y, value in solution.path),
        peaks=tuple(replace(peak, point=lift(peak.point)) for peak in solution.peaks),
        findings=tuple(_binding(problem, x, row) for row in exchange.rows[is_binding]),
        n_restrictions=int(problem.conditions.is_equality.sum()),
    )


def _without_rounding(exchange: VariableElimination, x: Vector, directions: Matrix) -> Matrix:
    """The directions in ``x``, with exact zeros where the moves of a pivot cancel."""
    lifted = exchange.directions(x, directions)
    gross = np.abs(exchange.derivatives(x)[0]) @ np.abs(directions)
    lifted[exchange.pivots] *= np.abs(lifted[exchange.pivots]) > 1e-9 * gross
    return lifted


def _troubled(
    kind: Trouble, which: np.ndarray, exchange: VariableElimination, x: Vector, limit: Vector
) -> np.ndarray:
    """A pivot shares the trouble of what moves it. An empty result still marks the solution."""
    others, pivots = np.setdiff1d(which, exchange.pivots), exchange.pivots
    if kind in (Trouble.BOUND, Trouble.STEP):
        return others
    shares = exchange.derivatives(x)[0][:, which].any(axis=1)
    if kind in (Trouble.LINE, Trouble.RIDGE, Trouble.RUNAWAY):
        shares &= ~np.isfinite(limit[pivots])
    return np.union1d(others, pivots[shares])


def _binding(problem: Problem, x: Vector, row: int) -> Finding:
    moving = np.flatnonzero(problem.conditions.slopes(x)[row])
    involved = NaturalValues(problem.space).jacobian(x, axes(x.size, moving)).any(axis=1)
    return Finding(
        "boundary",
        tuple(np.array(problem.space.layout.labels, dtype=object)[involved]),
        f"The constraint {problem.conditions.labels[row]} binds. The standard errors treat it as "
        "an equality; ppmle.confint(fit) gives intervals that do not.",
    )
