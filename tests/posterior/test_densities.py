import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle

GRID = np.linspace(0.05, 0.95, 10)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    with pm.Model(coords={"term": ["a", "b"]}) as model:
        beta = pm.Normal("beta", [0, 1], [1, 2], dims="term")
        cuts = pm.Normal(
            "cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        )
        pm.Normal("y", beta, pm.HalfNormal("sigma", 2), observed=rng.normal(size=(9, 2)))
        pm.Normal("z", cuts, 1, observed=[-1, 1])
        pm.Normal("w", pm.Flat("level"), 1, observed=1)
        pm.Multinomial("k", 9, pm.Dirichlet("p", [2.0, 3.0, 1.0]), observed=[2, 3, 4])
    return ppmle.fit(model)


def test_a_prior_that_stands_alone_has_its_exact_density(fit):
    assert ppmle.prior_density(fit, "beta[b]", GRID) == pytest.approx(stats.norm(1, 2).pdf(GRID))
    assert ppmle.prior_density(fit, "sigma", [-1, 1]) == pytest.approx(
        [0, stats.halfnorm(0, 2).pdf(1)]
    )


def test_a_dirichlets_element_has_a_beta_density(fit):
    assert ppmle.prior_density(fit, "p[1]", GRID) == pytest.approx(
        stats.beta(3, 3).pdf(GRID), abs=0.15
    )


def test_an_ordered_element_has_the_density_of_an_order_statistic(fit):
    wanted = 2 * stats.norm.pdf(GRID) * stats.norm.cdf(GRID)
    assert ppmle.prior_density(fit, "cuts[1]", GRID) == pytest.approx(wanted, abs=0.04)


def test_an_improper_prior_has_no_density(fit):
    assert np.isnan(ppmle.prior_density(fit, "level", GRID)).all()


def test_a_comparison_has_the_density_of_the_prior_that_it_was_given():
    with pm.Model() as model:
        sigma = pm.Uniform("sigma", 0, 0.5)
        pm.Deterministic("precision", sigma**-2)
        pm.Normal("y", pm.Normal("mu"), sigma, observed=[0.1, 0.5, 0.9, 0.4, 0.3])
    priors = {"precision": pm.Gamma.dist(2, 1), "mu": pm.Uniform.dist(0.2, 0.7)}
    found = ppmle.compare_posterior(ppmle.fit(model), priors, random_seed=1)
    wanted = stats.gamma(2).pdf(GRID**-2) * 2 * GRID**-3
    assert ppmle.prior_density(found, "sigma", GRID) == pytest.approx(wanted)
    assert ppmle.prior_density(found, "mu", GRID) == pytest.approx(
        stats.uniform(0.2, 0.5).pdf(GRID)
    )
