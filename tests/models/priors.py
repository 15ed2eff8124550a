"""Models whose posteriors can be drawn exactly, or by importance resampling, without PyMC."""

import numpy as np
import pymc as pm
import xarray as xr
from scipy import optimize, stats
from scipy.special import log_expit
from statsmodels.datasets import spector

CHAINS, DRAWS = 4, 1000
SHAPE = (CHAINS, DRAWS)

HEIGHTS = np.array([2.9, 4.1, 1.3, 3.6, 5.2, 2.2, 3.3, 4.4])
SIGMA = 2.0


def tree(posterior, observed=None, coords=None, dims=None, **groups):
    """A DataTree as pm.sample gives it."""
    variables = {
        name: (("chain", "draw", *(dims or {}).get(name, axes_of(name, values))), values)
        for name, values in posterior.items()
    }
    groups = {name: xr.Dataset(group) for name, group in groups.items()}
    if observed is not None:
        data = {name: ((f"{name}_dim_0",), np.atleast_1d(y)) for name, y in observed.items()}
        groups["observed_data"] = xr.Dataset(data)
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords), **groups})


def axes_of(name, values):
    return [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - 2)]


def exact(distribution, shape=SHAPE, seed=0):
    """Evenly spaced quantiles in a random order: draws with next to no Monte Carlo error."""
    count = np.prod(shape)
    levels = (np.random.default_rng(seed).permutation(count) + 0.5) / count
    return distribution.ppf(levels).reshape(shape)


def normal_model(centre=0.0, tau=1.0, y=HEIGHTS):
    with pm.Model() as model:
        mu = pm.Normal("mu", centre, tau)
        pm.Deterministic("double", 2 * mu)
        pm.Normal("y", mu, SIGMA, observed=y)
    return model


def normal_law(centre=0.0, tau=1.0, y=HEIGHTS):
    precision = len(y) / SIGMA**2 + 1 / tau**2
    return stats.norm((np.sum(y) / SIGMA**2 + centre / tau**2) / precision, precision**-0.5)


def normal_posterior(centre=0.0, tau=1.0, y=HEIGHTS):
    return tree({"mu": exact(normal_law(centre, tau, y))}, {"y": y})


def resampled(log_density, size, seed=0):
    """Posterior draws by importance resampling from a wide Student t at the mode."""
    rng = np.random.default_rng(seed)
    found = optimize.minimize(lambda x: -log_density(x[None])[0], np.full(size, 0.1))
    centre, cov = found.x, found.hess_inv + 0.1 * np.eye(size)
    for count in (20_000, 20_000, 200_000):
        proposal = stats.multivariate_t(centre, 1.2 * cov, df=5, seed=rng)
        x = proposal.rvs(count).reshape(count, size)
        logs = log_density(x) - proposal.logpdf(x)
        weights = np.exp(logs - logs.max())
        centre, cov = np.average(x, 0, weights), np.atleast_2d(np.cov(x.T, aweights=weights))
    return rng.choice(x, SHAPE, p=weights / weights.sum())


def logit_model(design, y, names, scale=2.5):
    with pm.Model(coords={"term": names}) as model:
        beta = pm.Normal("beta", 0, scale, dims="term")
        pm.Bernoulli("y", logit_p=design @ beta, observed=y)
    return model


def logit_posterior(design, y, names, scale=2.5):
    def log_density(beta):
        return log_expit(beta @ design.T * (2 * y - 1)).sum(1) - ((beta / scale) ** 2).sum(1) / 2

    draws = resampled(log_density, len(names))
    return tree({"beta": draws}, {"y": y}, {"term": names}, {"beta": ["term"]})


def spector_data():
    data = spector.load_pandas()
    design = np.column_stack([np.ones(len(data.exog)), data.exog])
    return design, data.endog.to_numpy().astype(int), ["intercept", *data.exog.columns]


def separated_data():
    x = np.array([0, 0, 0, 0, 1, 1, 1])
    return np.column_stack([np.ones(7), x]), np.array([0, 1, 0, 1, 1, 1, 1]), ["intercept", "x"]
