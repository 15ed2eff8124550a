"""A group's effect has one estimate and one error, wherever it is shown."""

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle.display.plots.observations import responses

GROUP = np.repeat(np.arange(6), 4)
# Every group has the mean 2, so the effects vanish, and each group's own is the common mean.
Y = 2.0 + np.tile([-1.5, -0.5, 0.5, 1.5], 6)


def one_way(scale):
    with pm.Model() as model:
        theta = pm.Deterministic("theta", pm.Normal("mu") + scale() * pm.Normal("z", shape=6))
        pm.Normal("y", theta[GROUP], pm.HalfNormal("sigma"), observed=Y)
    return model


@pytest.mark.parametrize(
    "scale", [lambda: pm.HalfNormal("tau"), lambda: pm.math.exp(pm.Normal("log_tau"))]
)
def test_without_a_variance_each_group_has_the_error_of_the_common_mean(scale):
    with pytest.warns(ppmle.FitWarning):
        fit = ppmle.fit(one_way(scale))
    expected = np.full(6, Y.std() / np.sqrt(Y.size))
    np.testing.assert_allclose(ppmle.latent_summary(fit, "theta")["se"], expected, rtol=1e-4)
    np.testing.assert_allclose(ppmle.summary(fit, var_names="theta")["se"], expected, rtol=1e-4)


def test_plots_count_weighted_rows_beside_random_effects():
    weights = np.tile([1.0, 2.0, 2.0, 1.0], 6)
    fit = ppmle.fit(one_way(lambda: pm.HalfNormal("tau")), weights=weights, fixed={"tau": 1.0})
    np.testing.assert_array_equal(responses(fit)[0].weights, weights)
