"""SciPy's searches, on coordinates rescaled so that their units do not matter."""

from functools import partial

import numpy as np
import scipy

from ppmle.arrays import Mask, Vector, axes_of, replaced
from ppmle.likelihood.differences import step_along
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.local.trust_region import Observer
from ppmle.tolerances import LEVEL_LOGLIK, SEARCH_ERROR_LOGLIK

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
        end, reached, steps = _run(method, likelihood, x, value, free, limit, observe)
        gain, limit = reached - value, limit - steps
        if gain > 0:
            x, value = end, value + gain
        if not gain > SEARCH_ERROR_LOGLIK or limit <= 0:
            break
    return x


def _run(
    method: str,
    likelihood: Likelihood,
    x: Vector,
    value: float,
    free: Mask,
    limit: int,
    observe: Observer,
) -> tuple[Vector, float, int]:
    """Where one search ends, the value there, and its count of iterations."""
    size, worst, moves = int(free.sum()), -value + 10 * (abs(value) + 1), 0
    units = np.ones(size)
    if size <= _MEASURED_UP_TO:
        units = 100 * np.array([step_along(likelihood.value, x, a, value) for a in axes_of(free).T])

    def point(z: Vector) -> Vector:
        return replaced(x, free, x[free] + units * z)

    def loss(z: Vector) -> float:
        there = likelihood.value(point(z))
        # A line search cannot back away from an infinity.
        return min(-there, worst) if np.isfinite(there) else worst

    def slope(z: Vector) -> Vector:
        return -units * np.nan_to_num(likelihood.score(point(z))[free], posinf=0, neginf=0)

    def watch(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
        nonlocal moves
        if (moves := moves + 1) % sweep == 0:
            observe(point(intermediate_result.x), -intermediate_result.fun)

    # For Nelder-Mead, a sweep over the whole simplex counts as one iteration.
    sweep = 1 if method == "l-bfgs" else 5 * (size + 1)
    search = partial(scipy.optimize.minimize, loss, np.zeros(size), callback=watch)
    if method == "l-bfgs":
        result = search(method="L-BFGS-B", jac=slope, options=_BFGS_OPTIONS | {"maxiter": limit})
    else:
        simplex = {"adaptive": size > 2, "initial_simplex": np.eye(size + 1, size)}
        options = _SIMPLEX_OPTIONS | simplex | {"maxiter": limit * sweep}
        result = search(method="Nelder-Mead", options=options)
    return point(result.x), -result.fun, moves // sweep
