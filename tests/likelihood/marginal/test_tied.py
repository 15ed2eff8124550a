"""Crossed effects, against a full grid over the small factor."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, log_expit, logsumexp

from ppmle.likelihood.marginal.importance import sampled_error
from tests.support import finding, fit

RNG = np.random.default_rng(0)
# Each of 100 subjects is seen once by each of 3 raters.
Y = RNG.binomial(1, expit(2.5 * RNG.normal(size=(100, 1)) + np.array([-0.8, 0, 0.8])))


def exact(tau, spread):
    (z, weights), (v, others) = hermegauss(41), hermegauss(21)
    cells = np.array(list(product(range(21), repeat=3)))
    patterns, counts = np.unique(Y, axis=0, return_counts=True)
    eta = spread * v[cells][:, None, :, None] + tau * z
    rows = np.exp(log_expit((2 * patterns - 1)[..., None] * eta).sum(axis=2))
    given = np.log(rows @ weights / weights.sum()) @ counts
    return logsumexp(given + np.log(others / others.sum())[cells].sum(axis=1))


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        subject = pm.HalfNormal("tau") * pm.Normal("z", shape=(100, 1))
        rater = pm.HalfNormal("spread") * pm.Normal("w", shape=3)
        pm.Bernoulli("y", logit_p=subject + rater, observed=Y)
    return model


def test_a_small_crossed_effect_does_not_turn_quadrature_off(model):
    result, laplace = fit(model), fit(model, quadrature=1)
    (tau, spread), step = result.estimates.value, 0.1 * result.estimates.se[0]
    shift = (exact(tau + step, spread) - exact(tau - step, spread)) / 0.2
    assert finding(result, "quadrature")
    assert abs(shift) < 0.1 < 0.5 < (tau - laplace.estimates.value[0]) / result.estimates.se[0]


@pytest.mark.parametrize("points", [1, 9])
def test_importance_sampling_finds_what_error_is_left(model, points):
    result = fit(model, quadrature=points)
    error = sampled_error(result.problem.likelihood, result.solution.point, 400)
    assert error.se < 0.05
    assert error.value == pytest.approx(exact(*result.estimates.value) - result.loglik, abs=0.1)


def test_the_error_for_a_binary_series_is_a_finding():
    rng, x = np.random.default_rng(1), np.zeros(200)
    for t in range(1, 200):
        x[t] = 0.7 * x[t - 1] + 1.5 * rng.normal()
    with pm.Model() as series:
        level = pm.AR("level", [0.7], pm.HalfNormal("tau"), init_dist=pm.Normal.dist(), shape=200)
        pm.Bernoulli("y", logit_p=level, observed=rng.binomial(1, expit(x)))
    assert finding(fit(series), "approximation").parameters == ("tau",)
