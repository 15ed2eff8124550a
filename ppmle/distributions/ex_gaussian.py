"""The ex-Gaussian with its exact density. PyMC's is a normal one where nu is below sigma / 20."""

from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import ExGaussianRV
from pymc.distributions.dist_math import check_parameters, normal_lcdf
from pytensor.graph import Variable

from ppmle.graph.special import stop_gradient

# Mills' ratio at 1 / t is t times this series in t², to the last digit where t is below the limit.
_MILLS_SERIES = (1, -1, 3, -15, 105, -945, 10395, -135135, 2027025)
_SERIES_BELOW = 0.04


class ExactExGaussianRV(ExGaussianRV):
    """A type of its own, for which PyMC registers the functions below."""


class ExactExGaussian(pm.ExGaussian):
    """It is defined at nu = 0 too, where data that are not skewed to the right have their MLE."""

    rv_type = ExactExGaussianRV
    rv_op = ExactExGaussianRV.rv_op

    def logp(value: Any, mu: Variable, sigma: Variable, nu: Variable) -> Variable:
        result = _log_density((value - mu) / sigma, nu / sigma) - pt.log(sigma)
        return check_parameters(result, sigma > 0, nu >= 0, msg="sigma > 0, nu >= 0")

    def logcdf(value: Any, mu: Variable, sigma: Variable, nu: Variable) -> Variable:
        z, k = (value - mu) / sigma, nu / sigma
        normal = normal_lcdf(0, 1, z)
        result = normal + pt.log1p(-k * pt.exp(_log_density(z, k) - normal))
        return check_parameters(result, sigma > 0, nu >= 0, msg="sigma > 0, nu >= 0")


def _log_density(z: Variable, k: Variable) -> Variable:
    """That of a standard normal plus an exponential of mean k."""
    is_small = stop_gradient(k) < _SERIES_BELOW * stop_gradient(1 - z * k)
    # Each branch gets harmless values where the other one is taken.
    small, large = pt.switch(is_small, k, 0.0), pt.switch(is_small, 1.0, k)
    t = small / (1 - z * small)
    series = reduce(lambda total, c: total * pt.sqr(t) + c, reversed(_MILLS_SERIES))
    return pt.switch(
        is_small,
        pt.log(series) - pt.log1p(-z * small) - (z**2 + np.log(2 * np.pi)) / 2,
        normal_lcdf(0, 1, z - 1 / large) - z / large + 0.5 / large**2 - pt.log(large),
    )
