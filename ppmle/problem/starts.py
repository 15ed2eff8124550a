"""Chooses the first point of a search, and repairs it if the likelihood is unusable there."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ppmle.arrays import Mask, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.data.impossible_rows import RowChecker
from ppmle.model.space import Space
from ppmle.optimize.box import Box, jitters
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_SCANNED_UP_TO = 40
_OFFSETS = [sign * 10.0**k for k in range(-2, 13) for sign in (1, -1)]
_LOG_OFFSETS = [
    sign * step for step in (0.1, 0.5, 1, 2, 3, 5, 8, 12, 17, 23, 30) for sign in (1, -1)
]


def usable_start(problem: Problem, initvals: Mapping[Any, Any] | None) -> Vector:
    """A point at which the likelihood is finite, or an error that says why there is none."""
    graph, space, box = problem.graph, problem.space, problem.box
    initial = space.layout.join(graph.space.layout.split(graph.initial))
    x, chosen = first_point(space, initial, box, initvals)
    if np.isfinite(problem.likelihood.value(x)):
        return x
    rows = RowChecker(graph)
    rows.check_predictors(x)
    start = repaired(problem.likelihood, x, box, chosen, rows.count_impossible)
    if start is not None:
        return start
    anywhere = repaired(problem.likelihood, x, box, np.zeros_like(chosen), rows.count_impossible)
    if chosen.any() and anywhere is not None:
        named = [name for name, where in space.slices.items() if chosen[where].any()]
        raise ModelError(
            f"The likelihood is not finite at the start given for {listing(named)}: "
            f"{rows.describe_impossible(x)}. Change initvals=, or leave it out."
        )
    raise ModelError(rows.explain_hopeless(x, is_restricted=not box.free.all()))


def first_point(
    space: Space, initial: Vector, box: Box, initvals: Mapping[Any, Any] | None
) -> tuple[Vector, Mask]:
    """PyMC's initial point with ``initvals`` written in, and the coordinates that those set."""
    default = space.coordinates(initial)
    x = np.where((box.lower < default) & (default < box.upper), default, box.centre)
    chosen = np.zeros(space.size, dtype=bool)
    if initvals is None:
        return x, chosen
    given = space.layout.fill(np.full(space.layout.size, np.nan), initvals, "initvals")
    natural = np.where(np.isnan(given), space.natural(x), given)
    wanted = space.coordinates(natural)
    for name in space.layout.names:
        elements, where = space.layout.slices[name], space.slices[name]
        if np.isnan(given[elements]).all():
            continue
        x[where] = wanted[where]
        is_plain = (space.coordinate_of[elements] >= 0).all()
        chosen[where] = ~np.isnan(given[elements]) if is_plain else True
        require_in_support(space, x, name, natural, "initvals")
    return box.interior(x), chosen & box.free


def require_in_support(space: Space, x: Vector, name: str, natural: Vector, argument: str) -> None:
    """Check that a variable's coordinates are in the box, and give back the values asked for."""
    elements, where = space.layout.slices[name], space.slices[name]
    lower, upper = (bound[where] for bound in space.box)
    inside = np.isfinite(x[where]).all() and ((lower <= x[where]) & (x[where] <= upper)).all()
    wanted = natural[elements]
    reached = space.natural(x)[elements]
    if inside and np.allclose(reached, wanted, rtol=1e-6, atol=1e-6 * np.abs(wanted).max()):
        return
    shown = listing((f"{value:g}" for value in wanted), 8)
    raise ModelError(
        f"{argument}: {name} = {shown} is outside the values that its prior and transform allow. "
        "To widen those, use bounds=."
    )


def repaired(
    likelihood: Likelihood, x: Vector, box: Box, chosen: Mask, n_impossible: Callable[[Vector], int]
) -> Vector | None:
    """A point with a finite value and slope, found without moving what the user chose.

    ``n_impossible`` counts the rows whose likelihood is not finite, which shows the way.
    """
    movable = box.fixing(chosen, x[chosen])
    rng = np.random.default_rng(0)
    if not np.isfinite(likelihood.value(x)):
        found = _finite_point(likelihood, x, movable, n_impossible, rng)
        if found is None:
            return None
        x = found
    return x


def unstuck(likelihood: Likelihood, x: Vector, box: Box) -> Vector:
    """The point, or one beside it if it is a special case with no usable derivatives."""
    for nearby in jitters(x, box, (1e-3, 1e-2, 0.1, 1.0) * 3):
        value, score, information = likelihood.expand(nearby)
        block = information[np.ix_(box.free, box.free)]
        if np.isfinite(value + score[box.free].sum() + block.sum()):
            return nearby
    return x


def _finite_point(
    likelihood: Likelihood,
    x: Vector,
    box: Box,
    n_impossible: Callable[[Vector], int],
    rng: np.random.Generator,
) -> Vector | None:
    def rank(point: Vector) -> tuple[int, float]:
        value = likelihood.value(point)
        return (0, -value) if np.isfinite(value) else (max(n_impossible(point), 1), np.inf)

    if not box.free.any():
        return None
    nearby = list(jitters(x, box, (1e-2,) * 2, rng))
    best = min([x, *nearby, box.centre, *jitters(box.centre, box, (1e-2,), rng)], key=rank)
    for _ in range(3):
        if box.free.sum() <= _SCANNED_UP_TO:
            for _ in range(box.free.sum()):
                if rank(best)[0] == 0:
                    return best
                best, before = min([best, *_scans(best, box)], key=rank), best
                if best is before:
                    break
        if rank(best)[0] > 0:
            best = min([*jitters(best, box, (0.1, 1.0, 3.0, 10.0) * 10, rng), best], key=rank)
    return best if rank(best)[0] == 0 else None


def _scans(x: Vector, box: Box) -> Iterator[Vector]:
    """The point with one coordinate moved, by amounts of every size."""
    u = box.unconstrain(x)
    for j in np.flatnonzero(box.free):
        small = [sign * 10.0**-k for k in range(3, 13) for sign in (1, -1)]
        targets = u[j] + np.array(_LOG_OFFSETS if box.bounded[j] else _OFFSETS)
        for target in [*targets, 0.0, *([] if box.bounded[j] else small)]:
            yield box.constrain(np.where(np.arange(x.size) == j, target, u))
