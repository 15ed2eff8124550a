"""Rough climbs from further starts, which only have to show which hill each start is on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.diagnosis.unbounded import spike_ahead
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.tolerances import SCREENING_DISTANCE

# A climb goes in at most so many of these stretches.
_STRETCHES, STRETCH = 5, Settings(tolerance=SCREENING_DISTANCE, max_iterations=30, by_secants=True)
_COLLAPSED = 12.0  # Some rows fit this much better, in log density, than most of the others.
_HOPELESS = 1000  # A climb is this many of its last stretches below the best.


@dataclass(frozen=True)
class Screening:
    """Searches in stretches, each given up as soon as it is seen to lead nowhere."""

    likelihood: Likelihood
    box: Box
    to_beat: float
    on_step: Callable[[float], None] | None = None

    def __call__(self, x: Vector) -> Ascent | None:
        """None if it collapses on a few rows."""
        path: list[tuple[Vector, float]] = []
        stretch = replace(STRETCH, on_step=self.on_step)
        for _ in range(_STRETCHES):
            ascent = maximize(self.likelihood, x, self.box, stretch, spike_ahead)
            x, path, gain = ascent.point, path + ascent.path, ascent.value - ascent.path[0][1]
            if ascent.is_at_spike or _has_spike(self.likelihood, x):
                return None
            if not ascent.ran_out or ascent.has_stalled:
                break
            if ascent.value + _HOPELESS * gain < self.to_beat:
                break
        return replace(ascent, path=path)


@np.errstate(all="ignore")
def _has_spike(likelihood: Likelihood, x: Vector) -> bool:
    """Not for rows that are groups, of which a large one is far from the others by its size."""
    with suppress(ModelError):
        if likelihood.row_of_observation is None:
            highest, typical = np.transpose(likelihood.map_blocks(_highest_and_typical, x))
            return bool(highest.max() > max(np.median(typical), 0) + _COLLAPSED)
    return False


def _highest_and_typical(likelihood: Likelihood, x: Vector) -> tuple[float, float]:
    rows = likelihood.pointwise(x)
    return rows.max(), np.quantile(rows, 0.4)
