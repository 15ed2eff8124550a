"""Conjugate pairs, against SciPy's compound distributions."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from tests.support import fit, matches_optimum

RNG = np.random.default_rng(0)
HITS = RNG.binomial(12, RNG.beta(1, 3, 30))
EXPOSURE = RNG.uniform(0.5, 2, 40)
COUNTS = RNG.poisson(RNG.gamma(0.7, 3, 40) * EXPOSURE)
TABLE = np.array([RNG.multinomial(30, p) for p in RNG.dirichlet([3, 2, 0.15], 12)])


def test_a_beta_for_each_binomial_row_is_a_beta_binomial():
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=30)
        pm.Binomial("y", 12, p, observed=HITS)
    result = fit(model)
    matches_optimum(result, lambda *t: stats.betabinom.logpmf(HITS, 12, *t).sum(), [1, 3], 1e-4)
    a, b = result.estimates.value
    assert result.latent["p"].values == pytest.approx((a + HITS) / (a + b + 12))


def gamma_poisson(counts, exposure):
    with pm.Model() as model:
        shape = pm.HalfNormal("shape")
        rate = pm.Gamma("rate", shape, shape / pm.HalfNormal("mean"), shape=counts.size)
        pm.Poisson("y", rate * exposure, observed=counts)
    return model


def test_a_gamma_for_each_poisson_row_is_a_negative_binomial():
    def loglik(*t):
        return stats.nbinom.logpmf(COUNTS, t[0], t[0] / (t[0] + t[1] * EXPOSURE)).sum()

    matches_optimum(fit(gamma_poisson(COUNTS, EXPOSURE)), loglik, [1, 2], 1e-4)


def test_without_overdispersion_the_shape_is_infinite():
    counts = np.random.default_rng(1).binomial(10, 0.4, 50)
    result = fit(gamma_poisson(counts, 1), "no_maximum")
    assert result.estimates.value == pytest.approx([np.inf, counts.mean()], rel=1e-4)
    assert result.loglik == pytest.approx(stats.poisson.logpmf(counts, counts.mean()).sum())


def test_a_dirichlet_for_each_row_is_a_dirichlet_multinomial():
    def loglik(*t):
        return stats.dirichlet_multinomial.logpmf(TABLE, np.abs(t), 30).sum()

    with pm.Model() as model:
        p = pm.Dirichlet("p", pm.HalfNormal("a", shape=3), shape=(12, 3))
        pm.Multinomial("y", 30, p, observed=TABLE)
    matches_optimum(fit(model), loglik, [3, 2, 0.2], 1e-3)
