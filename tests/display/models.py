"""Small fits whose likelihoods and posteriors have closed forms."""

import warnings
from functools import cache

import numpy as np
import pymc as pm

import ppmle
from tests.models.priors import logit_model, normal_model, normal_posterior, separated_data

COUNTS = np.array([2, 0, 3, 1, 4, 2, 1, 3])
AWKWARD = [r"$a$ \frac{", "<script>alert(1)</script>", "_x_|*y* & [z](w)", "=SUM(A1)\n100% β"]


def quiet_fit(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppmle.FitWarning)
        return ppmle.fit(model, progressbar=False, **options)


def poisson_deviance(rate):
    mean = COUNTS.mean()
    return 2 * (COUNTS.sum() * np.log(mean / rate) - COUNTS.size * (mean - rate))


@cache
def poisson_fit():
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=COUNTS)
    return quiet_fit(model)


@cache
def normal_comparison():
    fit = quiet_fit(normal_model())
    return ppmle.compare_posterior(fit, normal_posterior(), progressbar=False)


def line_data(n=40, p=2, seed=0):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(n), 1 + rng.normal(size=(n, p - 1))])
    return design, design.sum(axis=1) + rng.normal(size=n)


def line_model(design, y, names=("a", "b")):
    """The noise is known, so the log-likelihood is exactly quadratic."""
    with pm.Model(coords={"term": list(names)}) as model:
        pm.Normal("y", design @ pm.Normal("beta", 0, 5, dims="term"), 1, observed=y)
    return model


@cache
def line_fit():
    return quiet_fit(line_model(*line_data()))


@cache
def awkward_fit():
    return quiet_fit(line_model(*line_data(p=4), AWKWARD))


@cache
def separated_fit():
    return quiet_fit(logit_model(*separated_data()))


@cache
def boundary_fit():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("theta"), observed=[1.0, 2.0, 3.0, 7.0])
    return quiet_fit(model)


@cache
def unidentified_fit():
    design, y = line_data()
    return quiet_fit(line_model(design[:, [0, 1, 1]], y, "abc"))
