"""Fixed values and constraints on the parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.problem import Problem
from ppmle.fitting.solution import Solution
from ppmle.fitting.solve import solve
from ppmle.fitting.starts import require_in_support
from ppmle.model.space import Space
from ppmle.optimize.box import Box


def with_restrictions(
    problem: Problem, fixed: Mapping[Any, Any] | None, constraints: Any
) -> Problem:
    if constraints is not None:
        raise ModelError("constraints= is not available yet.")
    return replace(problem, box=fixed_box(problem.space, problem.box, fixed or {}))


def solve_restricted(
    problem: Problem, start: Vector, *, starts: int | None = None, random_seed: Seed = None
) -> Solution:
    """The diagnosed maximum under all the problem's restrictions. Raises ``SearchFailed``."""
    return solve(problem, start, starts=starts, random_seed=random_seed)


def fixed_box(space: Space, box: Box, fixed: Mapping[Any, Any], argument: str = "fixed") -> Box:
    """The box in which these variables or elements have these natural values."""
    layout = space.layout
    given = layout.fill(np.full(layout.size, np.nan), fixed, argument)
    x = box.centre.copy()
    for parameter in space.parameters:
        name = parameter.field.name
        is_given = ~np.isnan(given[layout.slices[name]])
        if not is_given.any():
            continue
        if not parameter.is_plain and not is_given.all():
            raise ModelError(
                f"{argument}: the elements of {name} are tied to each other, so fix all or none."
            )
        natural = np.where(np.isnan(given), space.natural(x), given)
        which = np.arange(space.size)[space.slices[name]]
        which = which[is_given] if parameter.is_plain else which
        x[which] = space.coordinates(natural)[which]
        require_in_support(space, x, name, natural, argument)
        box = box.fixing(which, x[which])
    return box
