"""Recognises separation: the ways to infinity are straight, and make up a convex cone."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, axes, replaced
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.recession import recession_cone
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble


def separated_solution(end: FlatEnd) -> Solution | None:
    if end.involved.size < 2:
        return None
    if (cone := recession_cone(end.likelihood, end.point, end.open_box, end.flat)) is None:
        return None

    def curve(distance: float) -> tuple[Vector, float]:
        point = end.box.clip(end.point + distance * cone.direction)
        return point, end.likelihood.value(point)

    if (trail := end.explorer.trail(curve)) is None:
        return None
    signs = cone.signs(axes(end.point.size, end.involved).T)
    limit = replaced(end.point, end.involved, np.where(signs == 0, np.nan, signs * np.inf))
    on_line = cone.level.any(axis=1) & np.isnan(limit)
    running = np.isinf(limit) if signs.any() else cone.direction != 0
    marks = {
        Trouble.RUNAWAY: running,
        Trouble.IDLE: np.isnan(limit) & ~running & ~on_line,
        Trouble.RIDGE: on_line & ~running,
    }
    solution = replace(end.undiagnosed, limit=limit, trail=trail, is_separated=True)
    return replace(solution, n_level_lines=cone.level.shape[1]).with_troubles(marks)
