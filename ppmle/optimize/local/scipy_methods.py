"""SciPy's searches, on coordinates rescaled so that their units do not matter."""

from itertools import count

import numpy as np
import scipy

from ppmle.arrays import Mask, Vector
from ppmle.likelihood.differences import step_along
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.local.trust_region import Observer
from ppmle.tolerances import (
    LEVEL_LOGLIK,
    SEARCH_ERROR_LOGLIK,
)

# With more coordinates than this, measuring each one's scale costs more than it saves.
_MEASURED_UP_TO = 200
_RESTARTS = 6
# In the rescaled coordinates. They need only bring the point near, since Newton's steps follow.
_BFGS_OPTIONS = {"ftol": 1e-13, "gtol": 1e-5, "maxcor": 30}
_SIMPLEX_OPTIONS = {"xatol": 1e-4, "fatol": LEVEL_LOGLIK}


def scipy_climb(
    method: str, likelihood: Likelihood, x: Vector, free: Mask, limit: int, observe: Observer
) -> Vector:
    """Scales change as the point moves, so measure them anew until a run gains nothing."""
    value = likelihood.value(x)
    for _ in range(_RESTARTS if free.any() else 0):
        scaled = _Scaled(likelihood, x, free, value, observe)
        result = (_quasi_newton if method == "l-bfgs" else _simplex)(scaled, int(free.sum()), limit)
        gain, limit = -result.fun - value, limit - scaled.steps
        if gain > 0:
            x, value = scaled.point(result.x), value + gain
        if not gain > SEARCH_ERROR_LOGLIK or limit <= 0:
            break
    return x


class _Scaled:
    def __init__(
        self, likelihood: Likelihood, origin: Vector, free: Mask, value: float, observe: Observer
    ) -> None:
        self._likelihood, self._origin, self._free = likelihood, origin, free
        self._worst = -value + 10 * (abs(value) + 1)
        self._observe = observe
        self.steps = 0
        self._units = np.ones(free.sum())
        if free.sum() <= _MEASURED_UP_TO:
            axes = np.eye(origin.size)[free]
            self._units = 100 * np.array(
                [step_along(likelihood.value, origin, a, value) for a in axes]
            )

    def point(self, z: Vector) -> Vector:
        x = self._origin.copy()
        x[self._free] += self._units * z
        return x

    def loss(self, z: Vector) -> float:
        value = self._likelihood.value(self.point(z))
        # A line search cannot back away from an infinity.
        return min(-value, self._worst) if np.isfinite(value) else self._worst

    def slope(self, z: Vector) -> Vector:
        score = self._likelihood.score(self.point(z))[self._free]
        return -self._units * np.nan_to_num(score, posinf=0, neginf=0)

    def watch(self, intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        self.steps += 1
        self._observe(self.point(intermediate_result.x), -intermediate_result.fun)


def _quasi_newton(scaled: _Scaled, size: int, steps: int) -> "scipy.optimize.OptimizeResult":
    """Limited-memory BFGS: gradients only, and no matrix of the parameters' size."""
    return scipy.optimize.minimize(
        scaled.loss,
        np.zeros(size),
        jac=scaled.slope,
        method="L-BFGS-B",
        callback=scaled.watch,
        options=_BFGS_OPTIONS | {"maxiter": steps},
    )


def _simplex(scaled: _Scaled, size: int, steps: int) -> "scipy.optimize.OptimizeResult":
    """Nelder-Mead: values only. A sweep over the whole simplex counts as one iteration."""
    moves, sweep = count(1), 5 * (size + 1)

    def each_sweep(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        if next(moves) % sweep == 0:
            scaled.watch(intermediate_result)

    simplex = {"adaptive": size > 2, "initial_simplex": np.eye(size + 1, size)}
    options = _SIMPLEX_OPTIONS | simplex | {"maxiter": steps * sweep}
    return scipy.optimize.minimize(
        scaled.loss, np.zeros(size), method="Nelder-Mead", callback=each_sweep, options=options
    )
