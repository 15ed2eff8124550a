"""Recognises flat directions that are straight: level lines, and the cone of separation."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, axes, irregular, replaced
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
from ppmle.optimize.recession import recession_cone
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import LEVEL_LOGLIK, NEGLIGIBLE_LOGLIK, NOISE_MULTIPLE, TIED_LOGLIK


def line_solution(end: FlatEnd) -> Solution | None:
    """If the flat directions are straight and level all the way. Its trail lies far along them."""
    x, flat = end.point, end.flat
    # Far out on a log scale, a line back towards the bound is level for most of its length.
    has_run = end.uninformed | (end.box.bounded & flat.any(axis=1) & (np.abs(end.travel) > 5))
    if not flat.size or end.plateaus.any() or (has_run & (end.travel != 0)).any():
        return None
    columns = flat / np.max(np.abs(flat) / (end.reach * end.slopes)[:, None], axis=0)
    line = columns @ irregular(flat.shape[1])
    points = []
    # Far out, a rising ridge is level too, but not back where the search came from.
    back = -end.ray * end.slopes
    for move in [back] * bool(back.any()) + [8 * line, -8 * line, line / 3]:
        room = (end.box.toward(move) - x)[move != 0]
        point = x + move * min(1.0, 0.9 * np.min(room / move[move != 0]))
        gap = abs(end.likelihood.value(point) - end.value)
        if LEVEL_LOGLIK < gap < NEGLIGIBLE_LOGLIK and not end.likelihood.has_exact_information:
            # Differences give the direction to a few digits only; a Newton step restores them.
            cov_factor = end.undiagnosed.cov_factor
            point = end.box.clip(point + cov_factor @ (end.likelihood.score(point) @ cov_factor))
            gap = abs(end.likelihood.value(point) - end.value)
        if not gap < LEVEL_LOGLIK + NOISE_MULTIPLE * min(end.explorer.noise(point), TIED_LOGLIK):
            return None
        points.append(point)
    return replace(end.undiagnosed, troubles={Trouble.LINE: end.involved}, trail=tuple(points[-3:]))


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
