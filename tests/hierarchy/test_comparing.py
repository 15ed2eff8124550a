from functools import cache

import numpy as np
import pymc as pm
from numpy.testing import assert_allclose
from scipy.special import expit

import ppmle

RNG = np.random.default_rng(0)
G, ITEM, X = np.arange(60).repeat(3), RNG.integers(6, size=180), RNG.normal(size=180)
Y = RNG.binomial(1, expit(0.5 * X + 2 * RNG.normal(size=60)[G] + np.linspace(-1.5, 1.5, 6)[ITEM]))


@cache
def fit(extra, quadrature):
    with pm.Model():
        eta = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=60)[G]
        if extra == "slope":
            eta += pm.Normal("b") * X
        if extra == "item":
            eta += pm.Normal("v", 0, pm.HalfNormal("omega"), shape=6)[ITEM]
        pm.Bernoulli("y", logit_p=eta, observed=Y)
        return ppmle.fit(quadrature=quadrature)


def test_a_laplace_fit_is_refined_before_it_meets_one_by_quadrature():
    gain = fit("slope", 15).loglik - fit("", 15).loglik
    test = ppmle.lr_test(fit("slope", 1), fit("", 15))
    assert_allclose(test.statistic, 2 * gain, atol=1e-6)
    assert "15 points" in test.notes[-1]
    table = ppmle.compare_models({"slope": fit("slope", 15), "flat": fit("", 1)})
    assert_allclose(table["loglik"]["slope"] - table["loglik"]["flat"], gain, atol=1e-6)
    assert list(table["quadrature"]) == [15, 15]


def test_beside_crossed_effects_both_fits_use_laplace():
    assert "quadrature" in {finding.kind for finding in fit("", None).findings}
    test = ppmle.lr_test(fit("item", None), fit("", None))
    assert_allclose(test.statistic, 2 * (fit("item", None).loglik - fit("", 1).loglik), atol=1e-6)
    assert test.mixture == {0: 0.5, 1: 0.5}
