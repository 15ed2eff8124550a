"""Finds the directions in which the likelihood does not fall from the end of a search."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector, axes, axes_of
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.diagnosis.exploring import Course, Explorer
from ppmle.optimize.local.certificate import is_parabolic, noise_at
from ppmle.optimize.local.search import Ascent
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution
from ppmle.optimize.whitening import whitening_at
from ppmle.tolerances import (
    NEGLIGIBLE_LOGLIK,
    NOISE_MULTIPLE,
    SEARCH_ERROR_LOGLIK,
    TIED_LOGLIK,
)

# Up to these counts, each coordinate or direction is tried on its own.
_CHECKED_SINGLY, _SCANNED_SINGLY = 60, 12
# Logarithms of the factors by which a coordinate's units may be off.
_FACTORS = np.arange(1.0, 36)
# A relative move that changes the rounding of a value, and little else.
_NUDGE = 3e-4
# As a share of a move that matters, one that is only rounding.
_NO_MOVE = 1e-6


@dataclass(frozen=True, eq=False)
class FlatEnd:
    """An end point that failed its certificate, and what the diagnoses of flatness all measure."""

    likelihood: Likelihood
    ascent: Ascent
    box: Box
    start: Vector
    # Gains smaller than this are not worth going on for.
    slack: float = 0.0

    @property
    def regular(self) -> Matrix:
        return self._split[0]

    @property
    def flat(self) -> Matrix:
        return self._split[1]

    @cached_property
    def undiagnosed(self) -> Solution:
        """The solution with whatever is flat left open, and no trouble named."""
        x = self.ascent.point
        limit = np.where(self.flat.any(axis=1), np.nan, x)
        return replace(
            Solution.regular(x, self.ascent.value, self.regular), flat=self.flat, limit=limit
        )

    @cached_property
    def plateaus(self) -> Vector:
        """How far each coordinate that seems to have no effect must go to have one, or 0.

        In the wrong units, a start can be many factors of e from where anything changes.
        Raises ``HigherPoint`` if the change is for the better.
        """
        widths, top = np.zeros(self.u.size), self.ascent.value
        unclear = SEARCH_ERROR_LOGLIK + NOISE_MULTIPLE * self._noise
        uninformed = np.flatnonzero(self.uninformed)[:_SCANNED_SINGLY]
        for j, alone in zip(uninformed, axes(widths.size, uninformed).T, strict=True):
            line, usual = self.line(alone), self._usual_reach[j]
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
        change = abs(value - self.ascent.value)
        return (
            SEARCH_ERROR_LOGLIK < change < NOISE_MULTIPLE * noise_at(self.likelihood, x, self.box)
        )

    @cached_property
    def free(self) -> Mask:
        return self.box.off_bounds(self.ascent.point)

    @cached_property
    def u(self) -> Vector:
        """The point on the unconstrained scale."""
        return self.open_box.unconstrain(self.ascent.point)

    @cached_property
    def open_box(self) -> Box:
        return self.box.fixing(~self.free, self.ascent.point[~self.free])

    @cached_property
    def travel(self) -> Vector:
        moved = self.u - self.open_box.unconstrain(self.open_box.interior(self.start))
        return np.where(self.free, moved, 0.0)

    @cached_property
    def uninformed(self) -> Mask:
        """Coordinates that have no information even when all the others are known."""
        x, (_, score, information) = self.ascent.point, self.ascent.expansion
        se = information.diagonal() ** -0.5
        uninformed = self.free & ~(np.isfinite(se) & np.isfinite(score) & (se > 0))
        doubtful = self.free & ~uninformed
        if doubtful.sum() > _CHECKED_SINGLY:
            doubtful &= se > 100 * np.abs(self.travel) * self.open_box.slopes(x)[0]
        if doubtful.sum() > _CHECKED_SINGLY and not self._is_parabolic(doubtful * se):
            return uninformed | (doubtful & (self.travel != 0))
        for j in np.flatnonzero(doubtful):
            uninformed[j] = not self._is_parabolic(se[j] * axes(x.size, np.array([j]))[:, 0])
        return uninformed

    @cached_property
    def _split(self) -> tuple[Matrix, Matrix]:
        """A whitened basis of the regular directions, and a basis of the others."""
        x, here, alive = self.ascent.point, self.ascent.expansion, self.free & ~self.uninformed
        if not np.isfinite(here.information[np.ix_(alive, alive)]).all():
            raise SearchFailed("the derivatives there are not finite", x, here.value)
        whitening = whitening_at(self.likelihood, x, here, alive)
        sound = np.ones(whitening.cov_factor.shape[1], dtype=bool)
        for k in range(max(0, sound.size - _CHECKED_SINGLY), sound.size):
            sound[k] = self._is_parabolic(whitening.cov_factor[:, k])
        weak = np.hstack([whitening.cov_factor[:, ~sound], whitening.weak])
        combined = replace(whitening, weak=weak).null_space
        flat = np.hstack([axes_of(self.uninformed), combined])
        return whitening.cov_factor[:, sound], flat

    def _is_parabolic(self, direction: Vector) -> bool:
        x, (value, score, _) = self.ascent.point, self.ascent.expansion
        moved = direction != 0
        slope = abs(score[moved] @ direction[moved])
        return is_parabolic(
            self.likelihood, x, value, direction, slope, self.box, noise=self._noise
        )

    @cached_property
    def _noise(self) -> float:
        return noise_at(self.likelihood, self.ascent.point, self.box)

    @cached_property
    def involved(self) -> Indices:
        return np.flatnonzero(self.flat.any(axis=1))

    @cached_property
    def reach(self) -> Vector:
        """For each coordinate, a move on the unconstrained scale that matters, if any does."""
        return np.maximum(self._usual_reach, self.plateaus)

    @cached_property
    def _usual_reach(self) -> Vector:
        se = np.where(
            self.uninformed, 0, np.abs(self.ascent.expansion.information.diagonal()) ** -0.5
        )
        plain = np.maximum(np.maximum(np.abs(self.travel), np.abs(self.u)), se)
        scales = np.maximum(np.abs(self.travel), np.maximum(np.abs(self.u), 2.0))
        return np.where(self.box.bounded, scales, np.where(plain > 0, plain, 1.0))

    @cached_property
    def explorer(self) -> Explorer:
        hopeless = max(TIED_LOGLIK, 10 * self._noise_at(self.ascent.point))
        return Explorer(self.ascent.value, self._noise_at, self.slack, hopeless)

    def _noise_at(self, x: Vector) -> float:
        """Rounding error, including any that shows only as an uninformed coordinate changes."""
        noise = noise_at(self.likelihood, x, self.box)
        if self.uninformed.any():
            points = [self.box.clip(x + k * _NUDGE * x * self.uninformed) for k in range(-2, 3)]
            values = np.array([self.likelihood.value(point) for point in points])
            # A change larger than this is a cliff, not rounding.
            if np.ptp(values) < 0.1:
                noise = max(noise, abs(np.diff(values, 4)[0]) / 4)
        return noise

    @cached_property
    def late_travel(self) -> Vector:
        """The move since the likelihood was last clearly below its top."""
        below = [p for p, value in self.ascent.path if value < self.ascent.value - 0.1]
        earlier = self.open_box.interior(below[-1] if below else self.start)
        return np.where(self.free, self.u - self.open_box.unconstrain(earlier), 0.0)

    @cached_property
    def ray(self) -> Vector:
        """The part of that move which lies along the flat directions."""
        moved = self.late_travel
        ray = np.where(self.uninformed, moved, 0.0)
        combined = self.flat[:, self.uninformed.sum() :]
        if combined.size:
            slopes = self.open_box.slopes(self.ascent.point)[0]
            unit = np.where(combined.any(axis=1), self._curvature_unit, 0.0)
            shares = np.linalg.lstsq(combined * unit[:, None], moved * slopes * unit)[0]
            ray += combined @ shares / slopes
        return np.where(np.abs(ray) > _NO_MOVE * self.reach, ray, 0.0)

    @property
    def _curvature_unit(self) -> Vector:
        return np.sqrt(np.abs(np.nan_to_num(self.ascent.expansion.information.diagonal())))

    def line(self, move: Vector) -> Course:
        def course(distance: float) -> tuple[Vector, float]:
            point = self.open_box.constrain(self.u + distance * move)
            return point, self.likelihood.value(point)

        return course
