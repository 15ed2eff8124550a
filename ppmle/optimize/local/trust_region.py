"""Newton's method in a scaled trust region, inside a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, replaced
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.quadratic import (
    Quadratic,
    is_indefinite,
    made_positive,
    newton_step,
    submatrix,
)
from ppmle.tolerances import SEARCH_ERROR_LOGLIK, TIED_LOGLIK, TINY

type Observer = Callable[[Vector, float], None]

_MEMORY = 0.8  # How much of a coordinate's scale is remembered from one iteration to the next.
# On a log scale: the longest step that is tried unseen, and the longest that is doubled.
_LONGEST_LOG_STEP, _LONGEST_LOG_STRETCH = 3.0, 12.0
# The relative error of a sum over many rows: about a hundred times that of one number.
_RELATIVE_ROUNDING = 2e-14
_DAMPING = 1e-12  # The share that is added to a diagonal, so that a singular matrix has a factor.
_SUFFICIENT = 1e-4  # A step is taken if it gains this share of its promise (Armijo).
# The region shrinks to no less than this share of a step that is too long on a log scale.
_LEAST_SHARE = 1e-3
# A search whose gain over this many steps keeps this share of the one before is not converging.
_WINDOW, _STEADY = 10, 0.7


def rounding[T: (float, Vector)](value: T, share: float = _RELATIVE_ROUNDING) -> T:
    """The least difference in a log-likelihood of this size that can be believed."""
    return share * (abs(value) + 1)


@dataclass(frozen=True)
class Climb:
    point: Vector
    converged: bool
    iterations: int
    saw_negative_curvature: bool
    has_stalled: bool


class TrustRegion:
    """One search. ``scales`` marks coordinates that are the logarithm or logit of a parameter."""

    def __init__(self, likelihood: Likelihood, box: Box, scales: Mask | None = None) -> None:
        self._likelihood, self._box = likelihood, box
        self._scales = np.zeros(likelihood.size, dtype=bool) if scales is None else scales
        self._scale = np.zeros(likelihood.size)
        self._radius: float | None = None
        self._saw_negative_curvature = False

    def climb(self, x: Vector, tolerance: float, limit: int, observe: Observer) -> Climb:
        """Go up until the Newton decrement, the distance left in standard errors, is small."""
        here = self._likelihood.expand(x)
        previous, is_quiet = np.inf, False
        converged, iterations, values = False, 0, [here.value]
        while True:
            free = self._movable(x, here)
            score, information = here.score[free], submatrix(here.information, free)
            if not np.isfinite(score.sum() + information.sum()):
                break
            newton = newton_step(score, information) if score.size else score
            decrement = np.inf if newton is None else float(abs(score @ newton)) ** 0.5
            converged = bool(decrement <= tolerance)
            in_the_noise = is_quiet and not decrement < previous / 2
            if converged or in_the_noise or iterations >= limit or _has_stalled(values):
                break
            model = self._model(x, here.value, free, Quadratic(score, information, score, newton))
            if (moved := self._advance(x, here.value, free, model)) is None:
                break
            x, here, is_quiet = moved
            previous, iterations = decrement, iterations + 1
            values.append(here.value)
            observe(x, here.value)
        return Climb(x, converged, iterations, self._saw_negative_curvature, _has_stalled(values))

    def _movable(self, x: Vector, here: Expansion) -> Mask:
        """The coordinates that are neither pressed against a bound nor without any effect."""
        box, score, free = self._box, here.score, self._box.free
        if not score.all():
            has_effect = score != 0
            has_effect[~has_effect] = here.information[np.ix_(~has_effect, free)].any(axis=1)
            free = free & has_effect
        if not box.bounded.any():
            return free
        pressed = ((x == box.lower) & ~(score >= 0)) | ((x == box.upper) & ~(score <= 0))
        return free & ~pressed

    def _model(self, x: Vector, value: float, free: Mask, exact: Quadratic) -> Quadratic:
        """The exact quadratic near a maximum or a saddle, and a concave one far from both."""
        score, curvature, newton = exact.score, exact.curvature, exact.newton
        stand_in = self._likelihood.curvature(x) if newton is None or score @ newton > 1 else None
        is_nonlinear = stand_in is not None
        if stand_in is not None:
            stand_in = stand_in[np.ix_(free, free)]
            if newton is None and not self._saw_negative_curvature:
                self._saw_negative_curvature = is_indefinite(curvature, ~self._scales[free])
        elif newton is None:
            stand_in = self._decoupled(curvature, self._scales[free])
        if stand_in is not None and np.isfinite(stand_in).all():
            damped = stand_in + np.diag(_DAMPING * stand_in.diagonal() + TINY)
            damped_step = newton_step(score, damped)
            if damped_step is None or score @ damped_step > TIED_LOGLIK:
                curvature, newton = stand_in, newton_step(score, stand_in)
        # Where the likelihood is straight, its slope is the only clue to a coordinate's units.
        by_slope = np.abs(score) / np.sqrt(20 * (abs(value) + 1))
        current = np.maximum(np.sqrt(np.abs(curvature.diagonal())), by_slope)
        self._scale[free] = np.maximum(_MEMORY * self._scale[free], current)
        model = Quadratic(score, curvature, np.where(current > 0, self._scale[free], 1.0), newton)
        if self._radius is None:
            bold = np.sqrt(abs(value) + 1) if newton is None else model.length(newton)
            self._radius = (is_nonlinear and 0.3 * model.length(x[free])) or bold
        return model

    def _decoupled(self, information: Matrix, scales: Mask) -> Matrix:
        """Far from the maximum, it is the terms between locations and scales that mislead."""
        curvature = np.zeros_like(information)
        for block in (~scales, scales):
            cells = np.ix_(block, block)
            curvature[cells], was_negative = made_positive(information[cells])
            self._saw_negative_curvature |= was_negative and block is not scales
        return curvature

    def _advance(
        self, x: Vector, value: float, free: Mask, model: Quadratic
    ) -> tuple[Vector, Expansion, bool] | None:
        """Shrink the region until a step succeeds, and say if it promised less than rounding."""
        noise = rounding(value)
        for _ in range(100):
            assert self._radius is not None
            step, is_whole = model.step(self._radius)
            length = model.length(step)
            if (longest := np.abs(step[self._scales[free]]).max(initial=0)) > _LONGEST_LOG_STEP:
                self._radius = length * max(0.8 * _LONGEST_LOG_STEP / longest, _LEAST_SHARE)
                continue
            trial = self._box.clip(replaced(x, free, x[free] + step))
            if not np.isfinite(length) or (trial == x).all():
                return None
            promised = model.gain((trial - x)[free])
            gain = self._likelihood.value(trial) - value
            is_final = is_whole and abs(promised) < noise and -noise < gain < 100 * noise
            # Where all is nearly level, a gain far beyond its promise is rounding error.
            most = 100 * promised if promised < TIED_LOGLIK else np.inf
            if is_final or (promised > 0 and _SUFFICIENT * promised < gain < most):
                if is_whole and gain > 1.15 * promised > noise:
                    trial = self._stretched(x, trial - x, value + gain, gain)
                there = self._likelihood.expand(trial)
                if np.isfinite(submatrix(there.information, self._movable(trial, there)).sum()):
                    if not is_final and gain < promised / 4:
                        self._radius = length / 3
                    elif gain > 0.75 * promised:
                        self._radius = max(self._radius, 3 * length)
                    return trial, there, promised < noise
            if abs(promised) < noise:
                return None
            self._radius = length / (4 if np.isfinite(gain) else 8)
        return None

    def _stretched(self, x: Vector, step: Vector, value: float, gain: float) -> Vector:
        """Double a step that beat its promise: on an exponential, Newton's method crawls."""
        for _ in range(6):
            if np.abs(step[self._scales]).max(initial=0) > _LONGEST_LOG_STRETCH:
                break
            further = self._likelihood.value(self._box.clip(x + 2 * step)) - value
            if not rounding(value) < further < 3 * gain:
                break
            step, value, gain = 2 * step, value + further, further
        return self._box.clip(x + step)


def _has_stalled(values: list[float]) -> bool:
    """Whether it creeps along a ridge, at a pace at which no number of steps would matter."""
    if len(values) <= 2 * _WINDOW:
        return False
    early, late = np.diff(values[-2 * _WINDOW - 1 :: _WINDOW])
    return bool(_STEADY * early <= late < SEARCH_ERROR_LOGLIK)
