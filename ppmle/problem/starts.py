"""Chooses the first point of a search, and repairs it if the likelihood is unusable there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.arrays import Mask, Seed, Vector, masked_names
from ppmle.errors import ModelError
from ppmle.model.data.validation import RowChecker
from ppmle.model.space import Space
from ppmle.optimize.box import Box
from ppmle.optimize.repair import repaired
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# A value comes back from its coordinates to within this share, even if it was typed to few digits.
_ROUND_TRIP = 1e-6


@dataclass(frozen=True, eq=False)
class Starts:
    """Where a fit's searches begin: its arguments ``initvals``, ``starts`` and ``random_seed``."""

    initvals: Mapping[Any, Any] | None = None
    count: int | None = None
    random_seed: Seed = None


def usable_start(problem: Problem, initvals: Mapping[Any, Any] | None) -> Vector:
    """A point at which the likelihood is finite, or an error that says why there is none."""
    space, box = problem.space, problem.box
    x, chosen = first_point(space, problem.initial, box, initvals)
    if np.isfinite(problem.likelihood.value(x)):
        return x
    rows = RowChecker(problem.graph)
    rows.check_predictors(x)
    start = repaired(problem.likelihood, x, box.holding(chosen, x), rows.count_impossible)
    if start is not None:
        return start
    anywhere = repaired(problem.likelihood, x, box, rows.count_impossible)
    if chosen.any() and anywhere is not None:
        named = masked_names(space.slices, chosen)
        raise ModelError(
            f"The likelihood is not finite at the start given for {listing(named)}: "
            f"{rows.describe_impossible(x)}. Change initvals=, or leave it out."
        )
    raise ModelError(rows.explain_hopeless(x, is_restricted=not box.free.all()))


def first_point(
    space: Space, initial: Vector, box: Box, initvals: Mapping[Any, Any] | None
) -> tuple[Vector, Mask]:
    """PyMC's initial point with ``initvals`` written in, and the coordinates that those set."""
    x = box.inside_or_centre(space.coordinates(initial))
    chosen = np.zeros(space.size, dtype=bool)
    if initvals is None:
        return x, chosen
    given = space.layout.fill(np.full(space.layout.size, np.nan), initvals, "initvals")
    natural = np.where(np.isnan(given), space.natural(x), given)
    wanted = space.coordinates(natural)
    for parameter in space.parameters:
        elements, where = space.layout.slices[parameter.name], space.slices[parameter.name]
        if np.isnan(given[elements]).all():
            continue
        x[where] = wanted[where]
        chosen[where] = ~np.isnan(given[elements]) if parameter.is_plain else True
        require_in_support(space, x, parameter.name, natural, "initvals")
    return box.interior(x), chosen & box.free


def require_in_support(space: Space, x: Vector, name: str, natural: Vector, argument: str) -> None:
    """Check that a variable's coordinates are in the box, and give back the values asked for."""
    elements, where = space.layout.slices[name], space.slices[name]
    inside = (np.isfinite(x) & (Box(*space.box).clip(x) == x))[where].all()
    wanted, reached = natural[elements], space.natural(x)[elements]
    if inside and np.allclose(reached, wanted, _ROUND_TRIP, _ROUND_TRIP * np.abs(wanted).max()):
        return
    shown = listing((f"{value:g}" for value in wanted), 8)
    raise ModelError(
        f"{argument}: {name} = {shown} is outside the values that its prior and transform allow. "
        "To widen those, use bounds=."
    )
