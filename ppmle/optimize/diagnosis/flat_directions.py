"""Finds the directions in which the likelihood does not fall from the end of a search."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes_of, replaced
from ppmle.optimize.box import ROOM
from ppmle.optimize.diagnosis.exploring import Curve, Explorer
from ppmle.optimize.local.certificate import is_parabolic
from ppmle.optimize.local.quadratic import conditional_errors, submatrix
from ppmle.optimize.local.search import Ascent
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution
from ppmle.optimize.whitening import whitening_at
from ppmle.tolerances import NEGLIGIBLE_LOGLIK, NOISE_MULTIPLE, SEARCH_ERROR_LOGLIK, TIED_LOGLIK

# Up to these counts, each coordinate or direction is tried on its own.
_CHECKED_SINGLY, _SCANNED_SINGLY = 60, 12
_FACTORS = np.arange(1.0, 36)  # Logarithms of the factors by which a coordinate's units may be off.
_NUDGE = 3e-4  # A relative move that changes the rounding of a value, and little else.
_NO_MOVE = 1e-6  # As a share of a move that matters, one that is only rounding.


class FlatEnd(Ascent):
    """An end point that failed its certificate, and what the diagnoses of flatness all measure.

    Travel is measured from ``origin``. Gains smaller than ``slack`` are not worth going on for.
    """

    def __init__(self, ascent: Ascent, origin: Vector, slack: float = 0.0) -> None:
        super().__init__(**vars(ascent))
        self.origin, self._slack = origin, slack
        self.free = self.box.off_bounds(self.point)
        self.open_box = self.box.holding(~self.free, self.point)
        # The point on the unconstrained scale, and the slopes of the way back.
        self.u = self.open_box.unconstrain(self.point)
        self.slopes = self.open_box.slopes(self.point)[0]
        self.travel = self._travel_from(origin)
        # The move since the likelihood was last clearly below its top.
        below = [x for x, value in self.path if value < self.value - 0.1]
        self.late_travel = self._travel_from(below[-1] if below else origin)

    @property
    def flat(self) -> Matrix:
        return self.undiagnosed.flat

    @cached_property
    def undiagnosed(self) -> Solution:
        """The solution with whatever is flat left open, and no trouble named."""
        x, alive = self.point, self.free & ~self.uninformed
        if not np.isfinite(submatrix(self.expansion.information, alive)).all():
            raise SearchFailed("the derivatives there are not finite", x, self.value)
        whitening = whitening_at(self.likelihood, x, self.expansion, alive)
        sound = np.ones(whitening.cov_factor.shape[1], dtype=bool)
        for k in range(max(0, sound.size - _CHECKED_SINGLY), sound.size):
            sound[k] = self._is_parabolic(whitening.cov_factor[:, k])
        weak = np.hstack([whitening.cov_factor[:, ~sound], whitening.weak])
        flat = np.hstack([axes_of(self.uninformed), replace(whitening, weak=weak).null_space])
        return Solution.regular(x, self.value, whitening.cov_factor[:, sound]).leaving_open(flat)

    @cached_property
    def plateaus(self) -> Vector:
        """How far each coordinate that seems to have no effect must go to have one, or 0.

        In the wrong units, a start can be many factors of e from where anything changes.
        Raises ``HigherPoint`` if the change is for the better.
        """
        widths, top = np.zeros(self.u.size), self.value
        unclear = SEARCH_ERROR_LOGLIK + NOISE_MULTIPLE * self._noise
        for j in np.flatnonzero(self.uninformed)[:_SCANNED_SINGLY]:
            line, usual = self.line(replaced(np.zeros(widths.size), j, 1)), self._usual_reach[j]
            if not all(abs(line(move)[1] - top) < unclear for move in (usual, -usual)):
                continue
            for distance in _FACTORS if self.box.bounded[j] else usual * np.exp(_FACTORS):
                ends = [line(distance), line(-distance)]
                if not self.box.bounded[j]:
                    ends.append(line(self.u[j] * (usual / distance - 1)))
                # So far out, terms that cancel exactly can leave only their rounding error.
                ends = [end for end in ends if not self._is_rounding(*end)]
                point, value = max(ends, key=lambda end: end[1], default=(self.u, top))
                if top + unclear < value < np.inf:
                    raise HigherPoint(point)
                if any(-np.inf < value < top - NEGLIGIBLE_LOGLIK for _, value in ends):
                    widths[j] = distance
                    break
        return widths

    def _is_rounding(self, x: Vector, value: float) -> bool:
        return SEARCH_ERROR_LOGLIK < abs(value - self.value) < NOISE_MULTIPLE * self.noise(x)

    def _travel_from(self, x: Vector) -> Vector:
        return np.where(self.free, self.u - self.open_box.unconstrain_inside(x, ROOM), 0.0)

    @cached_property
    def uninformed(self) -> Mask:
        """Coordinates that have no information even when all the others are known."""
        _, score, information = self.expansion
        se = information.diagonal() ** -0.5
        uninformed = self.free & ~(np.isfinite(se) & np.isfinite(score) & (se > 0))
        doubtful = self.free & ~uninformed
        if doubtful.sum() > _CHECKED_SINGLY:
            doubtful &= se > 100 * np.abs(self.travel) * self.slopes
        if doubtful.sum() > _CHECKED_SINGLY and not self._is_parabolic(doubtful * se):
            return uninformed | (doubtful & (self.travel != 0))
        for j in np.flatnonzero(doubtful):
            uninformed[j] = not self._is_parabolic(replaced(np.zeros(se.size), j, se[j]))
        return uninformed

    def _is_parabolic(self, direction: Vector) -> bool:
        slope = abs(self.expansion.score[direction != 0] @ direction[direction != 0])
        return is_parabolic(self, direction, slope, self._noise)

    @cached_property
    def _noise(self) -> float:
        return self.noise(self.point)

    @cached_property
    def involved(self) -> Indices:
        return np.flatnonzero(self.flat.any(axis=1))

    @cached_property
    def reach(self) -> Vector:
        """For each coordinate, a move on the unconstrained scale that matters, if any does."""
        return np.maximum(self._usual_reach, self.plateaus)

    @cached_property
    def _usual_reach(self) -> Vector:
        se = np.where(self.uninformed, 0, conditional_errors(self.expansion))
        plain = np.maximum(np.maximum(np.abs(self.travel), np.abs(self.u)), se)
        scales = np.maximum(np.abs(self.travel), np.maximum(np.abs(self.u), 2.0))
        return np.where(self.box.bounded, scales, np.where(plain > 0, plain, 1.0))

    @cached_property
    def explorer(self) -> Explorer:
        hopeless = max(TIED_LOGLIK, 10 * self._noise_at(self.point))
        return Explorer(self.value, self._noise_at, self._slack, hopeless)

    def _noise_at(self, x: Vector) -> float:
        """Rounding error, including any that shows only as an uninformed coordinate changes."""
        noise = self.noise(x)
        if self.uninformed.any():
            points = [self.box.clip(x + k * _NUDGE * x * self.uninformed) for k in range(-2, 3)]
            values = np.array([self.likelihood.value(point) for point in points])
            # A change larger than this is a cliff, not rounding.
            if np.ptp(values) < 0.1:
                noise = max(noise, abs(np.diff(values, 4)[0]) / 4)
        return noise

    @cached_property
    def ray(self) -> Vector:
        """The part of the late travel which lies along the flat directions."""
        moved = self.late_travel
        ray = np.where(self.uninformed, moved, 0.0)
        combined = self.flat[:, self.uninformed.sum() :]
        if combined.size:
            unit = np.sqrt(np.abs(np.nan_to_num(self.expansion.information.diagonal())))
            unit = np.where(combined.any(axis=1), unit, 0.0)
            shares = np.linalg.lstsq(combined * unit[:, None], moved * self.slopes * unit)[0]
            ray += combined @ shares / self.slopes
        return np.where(np.abs(ray) > _NO_MOVE * self.reach, ray, 0.0)

    def line(self, move: Vector) -> Curve:
        def curve(distance: float) -> tuple[Vector, float]:
            point = self.open_box.constrain(self.u + distance * move)
            return point, self.likelihood.value(point)

        return curve
