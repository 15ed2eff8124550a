"""Recognises a likelihood that is constant along straight lines, as under collinearity."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import irregular
from ppmle.optimize.diagnosis.flat_directions import FlatEnd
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
