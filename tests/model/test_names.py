"""What a distribution or a transform is called has no say in how it is read."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.logprob.transforms import Transform

import ppmle


def test_a_custom_effect_called_normal_keeps_its_own_density():
    rng, groups = np.random.default_rng(0), np.arange(12).repeat(5)
    y = rng.normal(0, 3, 12)[groups] + rng.normal(size=60)

    def logp(value, mean, precision):
        return pm.logp(pm.Normal.dist(mean, tau=precision), value)

    with pm.Model():
        hyperparameters = pm.Normal("mean"), pm.HalfNormal("precision")
        u = pm.CustomDist("u", *hyperparameters, logp=logp, class_name="normal", shape=12)
        pm.Normal("y", u[groups], pm.HalfNormal("sigma"), observed=y)
        fit = ppmle.fit()
    table = y.reshape(12, 5)
    between = table.mean(axis=1).var() - table.var(axis=1, ddof=1).mean() / 5
    assert float(fit.estimate["precision"]) == pytest.approx(1 / between, rel=1e-5)


class Negative(Transform):
    name, ndim_supp = "log", 0

    def forward(self, value, *inputs):
        return pt.log(-value)

    def backward(self, value, *inputs):
        return -pt.exp(value)


def test_a_transform_called_log_keeps_its_own_range():
    y = np.array([-3.0, -1.0, -2.5])
    with pm.Model():
        pm.Normal("y", pm.Normal("mean", -1, transform=Negative()), observed=y)
        fit = ppmle.fit()
    assert float(fit.estimate["mean"]) == pytest.approx(y.mean())
