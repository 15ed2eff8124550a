"""The information of a marginal likelihood, by as few differences of its exact score as will do."""

from collections.abc import Callable

import numpy as np

from ppmle.arrays import Matrix, Vector

type Score = Callable[[Vector], Vector]

# Steps in standard errors: a one-sided difference must be short, a central one can be long.
_ONE_SIDED, _CENTRAL = 1e-6, 1e-3
_LONGEST = 1e-3


class Differences:
    """Remembers each coordinate's last step, which is nearly always right the next time."""

    def __init__(self, lower: Vector, upper: Vector) -> None:
        self._lower, self._upper = lower, upper
        self.steps = np.full(lower.size, np.nan)

    @property
    def units(self) -> Vector:
        """About one standard error of each coordinate, with the others held."""
        return self.steps / _ONE_SIDED

    def jacobian(self, score: Score, x: Vector, centre: Vector) -> Matrix:
        """The derivatives of the score, and of anything that follows it in the same vector."""
        return np.array([self._column(score, x, centre, j) for j in range(x.size)]).T

    def _column(self, score: Score, x: Vector, centre: Vector, j: int) -> Vector:
        longest, shortest = _LONGEST * (abs(x[j]) + 1), 1e-12 * abs(x[j])
        step = self.steps[j] if self.steps[j] > 0 else 1e-7 * (abs(x[j]) or 1)
        sense = 1 if self._upper[j] - x[j] > min(x[j] - self._lower[j], longest) else -1
        column = np.full(centre.size, np.nan)
        for attempt in range(5):
            step = float(np.clip(step, shortest, longest))
            moved = x.copy()
            moved[j] += sense * step
            column = (score(moved) - centre) / (moved[j] - x[j])
            if not np.isfinite(column[j]):
                sense, step = -sense, step / (100 if attempt % 2 else 1)
                continue
            # Far from the maximum the slope, not the curvature, shows a coordinate's units.
            wanted = _ONE_SIDED / max(abs(column[j]) ** 0.5, abs(centre[j]) / 1e3, 1e-300)
            wanted = float(np.clip(wanted, shortest, longest))
            if wanted / 30 < step < wanted * 10:
                self.steps[j] = wanted
                break
            step = wanted
        return column


def central(function: Score, x: Vector, directions: Matrix, lengths: Vector) -> Matrix:
    """Derivatives along the directions, in each of which a standard error has this length."""
    centre = function(x)
    columns = [np.zeros((centre.size, 0))]
    for direction, length in zip(directions.T, lengths, strict=True):
        column = np.zeros(centre.size)
        for step in _CENTRAL * length * np.array([1, 1e-2, 1e-4]) if direction.any() else ():
            ahead, behind = (function(x + sense * step * direction) for sense in (1, -1))
            column = (ahead - behind) / (2 * step)
            if np.isfinite(column[np.isfinite(centre)]).all():
                break
            sense, near = (1, ahead) if np.isfinite(ahead).any() else (-1, behind)
            far = function(x + 2 * sense * step * direction)
            column = sense * (4 * near - far - 3 * centre) / (2 * step)
            if np.isfinite(column[np.isfinite(centre)]).all():
                break
        columns.append(column[:, None])
    return np.hstack(columns)
