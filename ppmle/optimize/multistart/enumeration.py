"""Parameters that no gradient can move: whole numbers and thresholds, found by trying each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector, irregular, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import maximize
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Objective, Settings
from ppmle.text.wording import listing
from ppmle.tolerances import ROUNDING_LOGLIK, SCREENING_DISTANCE

MOST_TRIALS = 5000
_MARGIN = 1e-9  # The share of a range that is left out at each end, where the next one may begin.
# Enough to rank the cells. The best is then searched in full.
_SETTINGS = Settings(tolerance=SCREENING_DISTANCE, max_iterations=60)
# Where a break is probed, as shares of the gap to the next: either side, and just either side.
_PROBES = (-1, -1e-6, 1e-6, 0.5, 1)
# Shares of the change over those probes that make a jump, and a convex corner.
_JUMP, _CONVEX = 1e-3, 1e-5
# The share of a log-likelihood that may be rounding in a difference of several.
_RELATIVE_ROUNDING = 1e-11

type Range = tuple[float, float]


class Choices(NamedTuple):
    """The ranges to try for one coordinate. If ``jumps``, it has no standard error."""

    ranges: list[Range]
    jumps: bool
    is_level: bool


class Cell(NamedTuple):
    """One range of each enumerated coordinate, and the box in which the likelihood is smooth."""

    box: Box
    ranges: dict[int, Range]

    def entered(self, x: Vector) -> Vector:
        """The point with the enumerated coordinates in the middle of their ranges."""
        return replaced(x, np.array(list(self.ranges)), np.mean(list(self.ranges.values()), axis=1))


def find_choices(objective: Objective, x: Vector) -> dict[int, Choices]:
    """The coordinates that must be enumerated."""
    likelihood, box, discrete = objective.likelihood, objective.box, objective.is_whole
    names = [f"x[{j}]" for j in range(x.size)]
    for name, where in objective.variables.items():
        names[where] = [name] * len(names[where])
    choices = {int(j): _whole_numbers(box, j, names) for j in np.flatnonzero(discrete & box.free)}
    if (nonsmooth := likelihood.nonsmooth) is not None:
        stepwise = nonsmooth.stepwise & box.free & ~discrete
        generic = _generic_point(x, box) if nonsmooth.kinks else x
        for j, breaks in nonsmooth.thresholds(generic).items():
            inside = breaks[(breaks > box.lower[j]) & (breaks < box.upper[j])]
            if box.free[j] and not discrete[j] and inside.size:
                found = _between(likelihood, generic, box, j, inside, bool(stepwise[j]))
                choices |= {j: found} if found else {}
        if lost := dict.fromkeys(names[j] for j in np.flatnonzero(stepwise) if j not in choices):
            raise ModelError(
                f"{listing(lost)} changes the likelihood only in steps, through rounding or a "
                "comparison that involves other parameters, so no search can follow it. Smooth "
                "the step (pm.math.sigmoid), declare it as a whole number, or give it in fixed=."
            )
    if _count(choices) > MOST_TRIALS:
        choices = jumping(choices)
    if (trials := _count(choices)) > MOST_TRIALS:
        raise ModelError(
            f"{listing(dict.fromkeys(names[j] for j in choices))} can only be estimated by trying "
            f"every step, and there are {trials:,} (the limit is {MOST_TRIALS:,}). Narrow the "
            "range with bounds=, or smooth the step."
        )
    return choices


def jumping(choices: dict[int, Choices]) -> dict[int, Choices]:
    return {j: found for j, found in choices.items() if found.jumps}


def cells(box: Box, choices: dict[int, Choices]) -> Iterator[Cell]:
    which = np.array(list(choices))
    level = np.array([found.is_level for found in choices.values()])
    for ranges in product(*(found.ranges for found in choices.values())):
        low, high = np.array(ranges).T
        middle, margin = (low + high) / 2, _MARGIN * (high - low)
        low, high = np.where(level, middle, [low + margin, high - margin])
        yield Cell(box.narrowed(which, low, high), dict(zip(choices, ranges, strict=True)))


def best_choice(
    objective: Objective, start: Vector, choices: dict[int, Choices]
) -> tuple[Vector, dict[int, Range]] | None:
    """The highest point over all the ranges, and the ranges that hold it."""
    likelihood = objective.likelihood
    settings = replace(_SETTINGS, on_step=objective.settings.on_step)
    best: tuple[Vector, dict[int, Range]] | None = None
    top = -np.inf
    for cell in cells(objective.box, choices):
        guess = max(map(cell.entered, [start, best[0]] if best else [start]), key=likelihood.value)
        if np.isfinite(likelihood.value(guess)):
            ascent = maximize(likelihood, guess, cell.box, settings)
            if best is None or ascent.value > top + ROUNDING_LOGLIK:
                best, top = (ascent.point, cell.ranges), ascent.value
    return best


def _count(choices: dict[int, Choices]) -> int:
    return prod(len(found.ranges) for found in choices.values())


def _whole_numbers(box: Box, j: np.intp, names: list[str]) -> Choices:
    name, count = names[j], names.count(names[j])
    if count > 1:
        raise ModelError(
            f"{name} is a discrete variable with {count} elements, and maximising over a label "
            "for each row gives biased estimates. Name it in latent= to sum it out, or declare a "
            "few whole-number parameters, such as switchpoints, as one scalar each."
        )
    if not box.upper[j] - box.lower[j] <= MOST_TRIALS:
        raise ModelError(
            f"{name} is a whole number, found by trying every value, and its prior sets no fixed "
            f"range of at most {MOST_TRIALS:,}. Give one: bounds={{{name!r}: (lower, upper)}}."
        )
    values = np.arange(np.ceil(box.lower[j]), np.floor(box.upper[j]) + 1)
    return Choices([(value, value) for value in values], jumps=True, is_level=True)


def _generic_point(x: Vector, box: Box) -> Vector:
    """Near the start but free of its symmetries: between two equal rates a step is invisible."""
    u = box.unconstrain(x)
    wobble = irregular(x.size) * np.where(box.bounded | (u == 0), 1, np.abs(u))
    return box.constrain(u + 0.1 * wobble)


def _between(
    likelihood: Likelihood, x: Vector, box: Box, j: int, breaks: Vector, is_level: bool
) -> Choices | None:
    """The pieces between breaks, unless the likelihood is concave across them."""
    spacing = np.diff(breaks).mean() if breaks.size > 1 else max(abs(breaks[0]), 1.0)
    first = box.lower[j] if np.isfinite(box.lower[j]) else breaks[0] - spacing
    last = box.upper[j] if np.isfinite(box.upper[j]) else breaks[-1] + spacing
    ends = np.concatenate([[first], breaks, [last]])
    ranges = list(pairwise(ends.tolist()))
    jumps, is_concave = is_level, not is_level
    for k in np.unique(np.linspace(1, breaks.size, 12).astype(int)):
        gap = min(ends[k] - ends[k - 1], ends[k + 1] - ends[k]) / 2
        values = np.array([likelihood.value(replaced(x, j, ends[k] + t * gap)) for t in _PROBES])
        if np.isfinite(values).all():
            noise = rounding(values[0], _RELATIVE_ROUNDING)
            jumps |= abs(values[2] - values[1]) > _JUMP * np.ptp(values) + noise
            across = values[0] + values[4] - values[1] - values[2]
            is_concave &= max(across, np.diff(values[2:], 2)[0]) <= noise + _CONVEX * np.ptp(values)
    return None if is_concave and not jumps else Choices(ranges, bool(jumps), is_level)
