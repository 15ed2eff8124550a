"""Small seeded data sets and the regressions that the tests fit to them."""

import warnings
from functools import cache

import numpy as np
import pymc as pm
from scipy.special import expit

import ppmle

TERMS = ["const", "age", "treated"]


@cache
def design(n=120):
    rng = np.random.default_rng(1)
    return np.column_stack([np.ones(n), rng.normal(size=n), rng.integers(2, size=n)])


@cache
def response(family, n=120):
    rng, eta = np.random.default_rng(2), design(n) @ [0.3, 0.8, -0.5]
    if family == "normal":
        return eta + rng.normal(size=n) * (1 + np.abs(design(n)[:, 1]))
    return rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))


def regression(family, X=None, y=None):
    X, y = design() if X is None else X, response(family) if y is None else y
    with pm.Model(coords={"term": TERMS[: X.shape[1]], "row": range(len(X))}) as model:
        eta = pm.Data("X", X, dims=("row", "term")) @ pm.Normal("beta", dims="term")
        observed = {"observed": y, "dims": "row"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
            match family:
                case "normal":
                    pm.Normal("y", eta, pm.HalfNormal("sigma"), **observed)
                case "poisson":
                    pm.Poisson("y", pm.math.exp(eta), **observed)
                case "logit":
                    pm.Bernoulli("y", logit_p=eta, **observed)
                case "probit":
                    pm.Bernoulli("y", pm.math.invprobit(eta), **observed)
    return model


def fit(model=None, **options):
    return ppmle.fit(model, progressbar=False, **options)


@cache
def fitted(family):
    return fit(regression(family))


def series():
    y = 5 + np.convolve(np.random.default_rng(3).normal(size=60), 0.5 ** np.arange(12))[:60]
    with pm.Model():
        rho, sigma = pm.Normal("rho", shape=2), pm.HalfNormal("sigma")
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 100), observed=y)
        return fit()
