"""Every tool reads ``var_names`` alike, and knows one quantity from another of its name."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.models.priors import tree


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Deterministic("effect", 2 * mu)
        pm.Normal("y", mu, 1, observed=[1.5, 2.5, 4.0, 6.0])
    return ppmle.fit(model)


def test_a_function_is_not_given_the_draws_of_a_deterministic_of_its_name(fit):
    mu = np.random.default_rng(0).normal(3.5, 0.5, (2, 200))
    comparison = ppmle.compare_posterior(fit, tree({"mu": mu, "effect": 2 * mu}))
    drawn = ppmle.plot_forest(comparison, var_names="effect").data["posterior median, 95%"]
    assert_allclose(drawn[0, 0], 2 * np.median(mu))
    with pytest.raises(ppmle.ModelError, match="no draws of effect"):
        ppmle.plot_forest(comparison, var_names={"effect": lambda mu: -mu})


def test_a_plot_names_a_bare_function_as_a_summary_does(fit):
    drawn = ppmle.plot_forest(fit, var_names=lambda mu: -mu).data["MLE, 95% Wald"]
    assert_allclose(drawn.sel(label="g1", statistic="estimate"), -3.5)


@pytest.mark.parametrize("tool", [ppmle.bootstrap, ppmle.influence, ppmle.simulation_study])
def test_what_depends_on_random_effects_is_not_resampled(tool):
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Flat("mu"), pm.HalfNormal("tau"), shape=3)
        pm.Deterministic("first", effects[0])
        pm.Normal("y", effects[[0, 0, 1, 1, 2, 2]], 1, observed=[0, 1, 4, 5, 9, 8])
    with pytest.raises(ppmle.ModelError, match="first depends on random effects"):
        tool(ppmle.fit(model), var_names="first")
