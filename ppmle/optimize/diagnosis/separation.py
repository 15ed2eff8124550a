"""Recognises separation: the ways to infinity are straight, and make up a convex cone."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, axes
from ppmle.optimize.diagnosis.exploring import way_off
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.recession import RecessionCone
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble, troubles_from


def separated_solution(end: FlatEnd) -> Solution | None:
    if end.involved.size < 2:
        return None
    x, open_ended = end.ascent.point, end.undiagnosed
    cone = RecessionCone(end.likelihood, x, end.open_box, open_ended.flat)
    if (direction := cone.direction) is None:
        return None

    def course(distance: float) -> tuple[Vector, float]:
        point = end.box.clip(x + distance * direction)
        return point, end.likelihood.value(point)

    back, ahead = end.explorer.side(lambda t: course(-t)), end.explorer.side(course)
    if way_off(back, ahead) is not ahead:
        return None
    involved, limit = end.involved, open_ended.limit.copy()
    signs = cone.signs(axes(x.size, involved).T)
    limit[involved] = np.where(signs == 0, np.nan, signs * np.inf)
    on_line = cone.level.any(axis=1) & np.isnan(limit)
    running = np.isinf(limit) if signs.any() else direction != 0
    marks = {
        Trouble.RUNAWAY: running,
        Trouble.IDLE: np.isnan(limit) & ~running & ~on_line,
        Trouble.RIDGE: on_line & ~running,
    }
    troubles = troubles_from(marks)
    trail = tuple(ahead.level_points[:5][-3:])
    return replace(open_ended, limit=limit, troubles=troubles, trail=trail, is_separated=True)
