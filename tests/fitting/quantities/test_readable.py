"""What a table shows in place of parameters that say little to a reader."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.support import finding, fit

RNG = np.random.default_rng(0)
GROUP = np.arange(60) % 3
Y = RNG.normal(GROUP)
MEANS = np.bincount(GROUP, Y) / 20
SD = np.std(Y - MEANS[GROUP])


def regression(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(), pm.HalfNormal("s"), observed=Y)
    return model


@pytest.mark.parametrize("store", [True, False])
def test_a_cholesky_factor_is_shown_as_deviations_and_correlations(store):
    rows = Y.reshape(30, 2)
    with pm.Model() as model:
        sd = pm.Exponential.dist(1)
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=sd, store_in_trace=store)
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=rows)
    result, r = fit(model), np.corrcoef(rows.T)[0, 1]
    table = ppmle.summary(result, "~mu")
    assert list(table.index) == ["L_stds[0]", "L_stds[1]", "L_corr[0, 1]"]
    assert_allclose(table["mle"], [*rows.std(axis=0), r])
    assert table["se"].iloc[-1] == pytest.approx((1 - r**2) / np.sqrt(30))
    assert "L_corr[0, 1]" in str(result)
    assert list(ppmle.summary(result, "L").index) == ["L[0]", "L[1]", "L[2]"]


def test_an_intercept_beside_all_levels_shows_what_is_estimable(tmp_path):
    model = regression(lambda: pm.Normal("b") + pm.Normal("a", shape=3)[GROUP])
    ppmle.save(result := fit(model, "unidentified"), tmp_path / "fit.nc")
    formulas = ["b + a[2]", "a[0] - a[2]", "a[1] - a[2]"]
    for each in (result, ppmle.load(tmp_path / "fit.nc")):
        table = ppmle.summary(each).loc[[f"estimable[{formula}]" for formula in formulas]]
        assert_allclose(table["mle"], [MEANS[2], *(MEANS[:2] - MEANS[2])])
        assert_allclose(table["se"], SD * np.sqrt(np.array([1, 2, 2]) / 20))


def test_no_sum_is_offered_on_a_curved_ridge():
    def mean():
        return pm.Normal("b") + pm.HalfNormal("tau") * pm.Normal("z", shape=3)[GROUP]

    result = fit(regression(mean), "unidentified", latent=[])
    assert "do determine" not in finding(result, "flat").message


def test_an_overwritten_element_is_unused():
    def mean():
        return pm.Normal("b") + pt.set_subtensor(pm.Normal("a", shape=3)[0], 0)[GROUP]

    result = fit(regression(mean))
    assert (finding(result, "unused").parameters, result.n_params) == (("a[0]",), 4)
    assert_allclose(result.estimate["a"], [np.nan, *(MEANS[1:] - MEANS[0])])
