"""Small data sets, and the textbook formulas that the tests compare with."""

import numpy as np
import pymc as pm
from scipy import stats

from ppmle.problem.build import build_problem
from ppmle.problem.options import Options

RNG = np.random.default_rng(1)
GROUP, OTHER = np.repeat(np.arange(12), 6), np.tile(np.arange(6), 12)
Z, W = np.eye(12)[GROUP], np.eye(6)[OTHER]
T = RNG.normal(size=72)
EFFECT = RNG.normal(size=12)
Y = 1 + 0.5 * T + EFFECT[GROUP] + 0.7 * RNG.normal(size=6)[OTHER] + 0.6 * RNG.normal(size=72)
COUNTS = RNG.poisson(np.exp(0.5 + 0.6 * EFFECT[GROUP]))
BINARY = RNG.binomial(1, 1 / (1 + np.exp(-T - 1.5 * EFFECT[GROUP])))
LEVEL = np.digitize(Y, [0.5, 1.8])
# Groups that differ less than chance would make them.
ALIKE = Y - 0.95 * Z @ Z.T @ Y / 6


def one_way(y=Y, *, centred=True, slope=False):
    with pm.Model(coords={"group": list("abcdefghijkl")}) as model:
        mu, tau = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 2)
        if centred:
            u = pm.Normal("u", mu, tau, dims="group")
        else:
            u = pm.Deterministic("u", mu + tau * pm.Normal("z", dims="group"), dims="group")
        mean = u[GROUP] + (pm.Normal("b") * T if slope else 0)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)
    return model


def mean_squares(y):
    table = y.reshape(12, 6)
    return 6 * table.mean(1).var(ddof=1), table.var(1, ddof=1).mean()


def gaussian(y, mean, cov):
    return stats.multivariate_normal(np.broadcast_to(mean, len(y)), cov).logpdf(y)


def at(model, values, **options):
    """The marginal likelihood, and the point that has these values."""
    problem = build_problem(model, Options(**options))
    return problem.likelihood, problem.space.coordinates(problem.space.layout.join(values))


def assert_score_is_slope(likelihood, x):
    slopes = [
        (likelihood.value(x + step) - likelihood.value(x - step)) / 2e-5
        for step in 1e-5 * np.eye(x.size)
    ]
    np.testing.assert_allclose(likelihood.score(x), slopes, rtol=1e-6, atol=1e-6)
