"""Conditional modes and variances, against Henderson's mixed model equations."""

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle.problem.latent.interface import conditional
from tests.models.grouped import GROUP, OTHER, W, Y, Z


@pytest.fixture(scope="module")
def crossed():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=12)
        v = pm.ZeroSumNormal("v", pm.HalfNormal("rho"), shape=6)
        pm.Normal("y", pm.Normal("mu") + u[GROUP] + v[OTHER], pm.HalfNormal("sigma"), observed=Y)
    return model, ppmle.fit(model, fixed={"tau": 0.8, "rho": 0.5, "sigma": 0.7})


def test_the_errors_are_those_of_the_best_linear_unbiased_predictor(crossed):
    root = np.zeros((19, 19))
    root[0, 0], root[1:13, 1:13], root[13:, 13:] = 1, 0.8 * np.eye(12), 0.5 * (np.eye(6) - 1 / 6)
    design = np.column_stack([np.ones(72), Z, W]) @ root / 0.7
    inverse = np.linalg.inv(design.T @ design + np.diag(np.arange(19) > 0))
    table = ppmle.latent_summary(crossed[1])
    np.testing.assert_allclose(table["mode"], (root @ inverse @ design.T @ Y / 0.7)[1:])
    np.testing.assert_allclose(table["se"], np.diag(root @ inverse @ root.T)[1:] ** 0.5, rtol=1e-6)


def test_a_contrast_between_effects_has_their_joint_variance(crossed):
    model, fit = crossed
    prior = 0.64 * Z @ Z.T + 0.25 * W @ (np.eye(6) - 1 / 6) @ W.T + 0.49 * np.eye(72)
    shared = 0.64 * (Z[:, 0] - Z[:, 1])
    _, contrast = conditional(fit.problem.latents, model["u"][0] - model["u"][1])
    expected = 1.28 - shared @ np.linalg.solve(prior, shared)
    assert contrast.conditional_variance(fit.solution.point) == pytest.approx([expected])


def test_an_unknown_name_gets_a_suggestion(crossed):
    with pytest.raises(ppmle.ModelError, match="'tau' is no latent"):
        ppmle.latent_summary(crossed[1], ["tau"])
