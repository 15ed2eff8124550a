"""A Potential that is only ever 0 or -inf is a constraint."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.support import fit

MEANS = np.array([1.0, 0.0, 2.0])
Y = MEANS + np.array([[-1.0], [0.0], [1.0]])
POOLED = [0.5, 0.5, 2.0]


def means_under(potential):
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=3)
        pm.Normal("y", mu, 1, observed=Y)
        pm.Potential("rule", potential(mu))
    return model


@pytest.mark.parametrize(
    ("potential", "expected"),
    [
        (lambda mu: pt.switch(mu[0] < mu[1], 0, -np.inf), POOLED),
        (lambda mu: sum(pt.switch(mu[k + 1] - mu[k] < 0, -np.inf, 0) for k in (0, 1)), POOLED),
        (lambda mu: pt.log(pt.switch(pt.all(pt.diff(mu) > 0), 1, 0)), POOLED),
        (lambda mu: pt.log(mu.min() >= 0.5), [1, 0.5, 2]),
        (lambda mu: pt.where((mu > 0.5) & (mu < 1.5), 0, -np.inf), [1, 0.5, 1.5]),
        (lambda mu: pt.switch(abs(mu[2]) < 1, 0, -np.inf), [1, 0, 1]),
        (lambda mu: pt.switch((mu[1] < -1) | (mu[1] > 0.5), 0, -np.inf), [1, 0.5, 2]),
        (lambda mu: pt.switch((mu**2).sum() > 1, -np.inf, 0), MEANS / np.sqrt(5)),
    ],
)
def test_normal_means_are_projected_onto_the_allowed_set(potential, expected):
    result = fit(means_under(potential), "boundary")
    assert_allclose(result.estimate["mu"], expected, atol=1e-6)
    assert result.nobs == 9


def test_a_constraint_holds_beside_likelihood_and_after_loading(tmp_path):
    model = means_under(lambda mu: pt.switch(mu[0] < mu[1], 0, -np.inf))
    ppmle.save(fit(model, "boundary", likelihood=["y"]), tmp_path / "fit.nc")
    loaded = ppmle.load(tmp_path / "fit.nc", model)
    assert_allclose(loaded.estimate["mu"], POOLED, atol=1e-6)
    assert ppmle.simulate(loaded)["y"].shape == (1, 3, 3)


def test_a_fit_that_was_saved_without_the_constraint_still_opens(tmp_path):
    ppmle.save(fit(means_under(lambda mu: -mu[0]), likelihood=["y"]), tmp_path / "fit.nc")
    model = means_under(lambda mu: pt.switch(mu[0] < mu[1], 0, -np.inf))
    limits = ppmle.confint(ppmle.load(tmp_path / "fit.nc", model))["mu"]
    assert_allclose(limits.mean("ci_bound"), MEANS, atol=1e-5)


@pytest.mark.parametrize(
    "potential",
    [
        lambda mu: pt.switch(mu[0] < mu[1], 0, -1e10),
        lambda mu: pt.switch(mu[0] < mu[1], -mu[0], -np.inf),
        lambda mu: pt.switch(pt.eq(mu.argmax(), 0), 0, -np.inf),
    ],
)
def test_any_other_potential_still_asks(potential):
    with pytest.raises(ppmle.ModelError, match="likelihood="):
        ppmle.fit(means_under(potential))


def test_switchpoints_come_in_the_order_that_the_potential_sets():
    t = np.arange(9)
    with pm.Model() as model:
        a, b = pm.DiscreteUniform("a", 2, 7), pm.DiscreteUniform("b", 2, 7)
        pm.Potential("order", pt.switch(a > b, 0, -np.inf))
        level = pm.Normal("level", shape=3)[1 * (t >= a) + 1 * (t >= b)]
        pm.Normal("y", level, 1, observed=np.repeat([0.0, 5, -4], 3))
    result = fit(model)
    assert (result.estimate["a"], result.estimate["b"], result.nobs) == (6, 3, 9)
    assert list(ppmle.simulate(result)) == ["y"]


def test_a_constraint_on_random_effects_is_refused():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=3)
        pm.Normal("y", u, 1, observed=Y)
        pm.Potential("positive", pt.switch(u > 0, 0, -np.inf))
    with pytest.raises(ppmle.ModelError, match="positive restricts u"):
        ppmle.fit(model)
