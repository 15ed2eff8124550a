"""Known problems on plain arrays. The classical ones are from Moré, Garbow and Hillstrom (1981)."""

import numpy as np

from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.objective import Objective

STEP = 1e-100


def complex_step(function, x):
    """The Jacobian of an analytic function, exact to rounding."""
    return np.array([np.imag(function(x + STEP * 1j * axis)) for axis in np.eye(x.size)]).T / STEP


class Formula(Likelihood):
    """The sum of an analytic function's rows. It counts its expansions."""

    derivatives = (Derivatives.DIFFERENCED_GRADIENT,)

    def __init__(self, rows, size):
        self._rows, self.size, self.n_expansions = rows, size, 0

    def pointwise(self, x):
        with np.errstate(all="ignore"):
            return np.atleast_1d(self._rows(x))

    def value(self, x):
        total = self.pointwise(x).sum()
        return -np.inf if np.isnan(total) else float(total)

    def scores(self, x):
        return complex_step(self.pointwise, x)

    def score(self, x):
        return self.scores(x).sum(axis=0)

    def expand(self, x, basis=None):
        self.n_expansions += 1
        return super().expand(x, basis)


class Function(VectorFunction):
    def __init__(self, function):
        self._function = function

    def value(self, x):
        return np.atleast_1d(self._function(x))

    def jacobian(self, x, directions=None):
        slopes = complex_step(self.value, x)
        return slopes if directions is None else slopes @ directions


def objective(rows, size, lower=-np.inf, upper=np.inf, **advice):
    box = Box(np.full(size, lower, dtype=float), np.full(size, upper, dtype=float))
    return Objective(Formula(rows, size), box, **advice)


def condition(function, lower, upper):
    return Conditions(Function(function), np.array([lower]), np.array([upper]), ("g",))


def squares(*residuals):
    return -np.square(residuals) / 2


def rosenbrock(x):
    return squares(10 * (x[1] - x[0] ** 2), 1 - x[0])


def beale(x):
    return squares(*([1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4))))


def wood(x):
    a, b, c, d = x
    coupled = 10**0.5 * (b + d - 2), (b - d) / 10**0.5
    return squares(10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c, *coupled)


def brown_badly_scaled(x):
    return squares(x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2)


def powell_singular(x):
    a, b, c, d = x
    return squares(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


def normal(y):
    """The objective in the mean and the standard deviation."""
    return objective(
        lambda x: -np.log(x[1]) - ((y - x[0]) / x[1]) ** 2 / 2, 2, [-np.inf, 0], nobs=len(y)
    )


class Laplace(Likelihood):
    """Minus the sum of absolute deviations from one location, with its corners rounded by width."""

    size, boundaries, stepwise = 1, None, np.array([False])

    def __init__(self, y, width=0.0):
        self._y, self._width = y, width
        self.kinks = Function(lambda x: y - x[0])

    @property
    def nonsmooth(self):
        return None if self._width else self

    def smoothed(self, x, width, *, frozen=False):
        return Laplace(self._y, width)

    def thresholds(self, x):
        return {}

    def pointwise(self, x):
        return -np.hypot(self._y - x[0], self._width)

    def value(self, x):
        return float(self.pointwise(x).sum())

    def scores(self, x):
        return ((self._y - x[0]) / np.maximum(-self.pointwise(x), STEP))[:, None]

    def score(self, x):
        return self.scores(x).sum(axis=0)

    def expand(self, x, basis=None):
        basis = np.eye(1) if basis is None else basis
        curvature = np.sum(self._width**2 / np.maximum(-self.pointwise(x), STEP) ** 3)
        return Expansion(self.value(x), self.score(x) @ basis, curvature * basis.T @ basis)
