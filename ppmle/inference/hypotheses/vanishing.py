"""Where a random effect vanishes although its scale has no bound: signed, or on a log scale."""

import numpy as np

from ppmle.arrays import Vector
from ppmle.problem.problem import Problem

_FAR, _LEVEL = 50.0, 1e-7


def is_fold(problem: Problem, x: Vector, j: int, unit: Vector) -> bool:
    """Whether only the size of a coordinate counts, so that 0 is an edge like any bound."""
    if not _is_open_scale(problem, x, j):
        return False
    left, right = (_height(problem, x, j, sense * unit[j]) for sense in (-1, 1))
    return bool(abs(left - right) < _LEVEL < abs(left - _height(problem, x, j, 0.0)))


def far_ends(problem: Problem, x: Vector, j: int) -> list[float]:
    """Values that stand for an infinite logarithm, past which the likelihood stays level."""
    if not _is_open_scale(problem, x, j):
        return []
    pairs = ((x[j] + sense * _FAR, x[j] + sense * 1.2 * _FAR) for sense in (-1, 1))
    return [
        end
        for end, beyond in pairs
        if abs(_height(problem, x, j, end) - _height(problem, x, j, beyond)) < _LEVEL
    ]


def _is_open_scale(problem: Problem, x: Vector, j: int) -> bool:
    return not problem.box.bounded[j] and problem.latents.is_scale(x, j)


def _height(problem: Problem, x: Vector, j: int, value: float) -> float:
    return problem.likelihood.value(np.where(np.arange(x.size) == j, value, x))
