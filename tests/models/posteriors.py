"""Models whose posteriors long runs of NUTS have drawn: see ``benchmarks/nuts_references.py``.

After a change to a model or its data, run that script again with the model's name.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy.special import expit

QUANTILES = Path(__file__).with_name("nuts_quantiles.json")
PROBABILITIES = (0.025, 0.16, 0.5, 0.84, 0.975)


def effects(name, mean, sd, size, centred):
    if centred:
        return pm.Normal(name, mean, sd, shape=size)
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_z", shape=size))


def skewed(rng):
    shape, rate = pm.LogNormal("shape", 0, 1.5), pm.Exponential("rate", 0.2)
    pm.Deterministic("mean", shape / rate)
    pm.Gamma("y", shape, rate, observed=rng.gamma(2, 1, 6))


def on_an_edge(rng):
    """The likelihood is greatest at a rate of zero, and would have the slope negative."""
    x = np.linspace(-1, 1, 20)
    rate, slope = pm.Beta("rate", 0.7, 3), pm.HalfNormal("slope", 2)
    pm.Deterministic("product", rate * slope)
    pm.Binomial("events", 25, rate, observed=0)
    pm.Normal("y", slope * x, pm.HalfNormal("sigma", 2), observed=rng.normal(-0.8 * x))


def separated(rng):
    x, other = np.linspace(-2, 2, 16), rng.normal(size=16)
    a, b = pm.Normal("a", 0, 2.5), pm.StudentT("b", nu=4, sigma=2.5, shape=2)
    pm.Deterministic("risk", pm.math.sigmoid(a + b[0]))
    pm.Bernoulli("y", logit_p=a + b[0] * x + b[1] * other, observed=x > 0.3)


def student_t(rng):
    x = rng.normal(size=35)
    mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfCauchy("sigma", 2)
    pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=1 + x + rng.standard_t(3, 35))


def ordinal(rng):
    x = rng.normal(size=45)
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", [-1, 0, 1], 1.5, transform=ordered, initval=[-1, 0, 1])
    pm.Deterministic("gap", cuts[2] - cuts[1])
    y = np.digitize(x + rng.logistic(size=45), [-1, 0.5, 1])
    pm.OrderedLogistic("y", pm.Normal("b", 0, 1) * x, cuts, observed=y, compute_p=False)


def simplex(rng):
    p = pm.Dirichlet("p", [0.8, 1, 2, 3, 1])
    pm.Deterministic("ratio", p[1] / p[2])
    pm.Multinomial("y", 20, p, observed=[0, 2, 11, 6, 1])


def random_slopes(rng):
    group, x = np.repeat(np.arange(14), 5), np.tile(np.linspace(-1, 1, 5), 14)
    true = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.6]], 14)
    factor, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    u = pm.Deterministic("u", (factor @ pm.Normal("z", shape=(2, 14))).T)
    mean = pm.Normal("a", 0, 3) + u[group, 0] + (pm.Normal("b", 0, 3) + u[group, 1]) * x
    y = rng.normal(1 + true[group, 0] + (0.5 + true[group, 1]) * x, 0.8)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


def correlations(rng):
    y = rng.multivariate_normal(np.zeros(3), [[1, 0.6, 0], [0.6, 1, -0.4], [0, -0.4, 1]], 12)
    # PyMC's LKJCorr is the Cholesky factor of the correlation matrix.
    factor = pm.LKJCorr("factor", n=3, eta=2)
    pm.Deterministic("correlation", (factor @ factor.T)[np.tril_indices(3, -1)])
    pm.MvNormal("y", np.zeros(3), chol=pm.HalfNormal("sigma", 2) * factor, observed=y)


def poisson_intercepts(rng, centred=True):
    group, x = np.repeat(np.arange(12), 3), rng.normal(size=36)
    a, b, tau = pm.Normal("a", 0, 2), pm.Normal("b", 0, 1), pm.HalfNormal("tau", 1)
    u = effects("u", a, tau, 12, centred)
    pm.Deterministic("contrast", u[0] - u[1])
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.9, 12)[group]))
    pm.Poisson("y", pm.math.exp(u[group] + b * x), observed=y)


def binary_intercepts(rng):
    """With three rows to a group, the effects are far from normal given the data."""
    group, x = np.repeat(np.arange(25), 3), rng.normal(size=75)
    a, b, tau = pm.Normal("a", 0, 2), pm.Normal("b", 0, 1), pm.HalfNormal("tau", 2)
    u = effects("u", 0, tau, 25, centred=False)
    pm.Deterministic("risk", pm.math.sigmoid(a + u))
    y = rng.random(75) < expit(0.5 + x + rng.normal(0, 1.8, 25)[group])
    pm.Bernoulli("y", logit_p=a + b * x + u[group], observed=y)


def eight_schools(rng, centred=True, mu=None, tau=None):
    mu = pm.Normal("mu", 0, 5) if mu is None else mu
    tau = pm.HalfCauchy("tau", 5) if tau is None else tau
    theta = effects("theta", mu, tau, 8, centred)
    pm.Deterministic("precision", tau**-2)
    pm.Deterministic("best", theta.max())
    pm.Normal("y", theta, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])


def other_priors():
    """One has another support, and the other is on another scale."""
    return {"mu": pm.Uniform.dist(-5, 6), "precision": pm.Gamma.dist(2, 100)}


def schools_under_other_priors(rng):
    tau = pm.Deterministic("tau", pm.Gamma("tau_precision", 2, 100) ** -0.5)
    eight_schools(rng, centred=False, mu=pm.Uniform("mu", -5, 6), tau=tau)


def random_walk(rng, centred=True):
    step = pm.HalfNormal("step", 0.5)
    if centred:
        start = pm.Normal.dist(0, 3)
        level = pm.GaussianRandomWalk("level", 0, step, init_dist=start, shape=25)
    else:
        scales = pm.math.concatenate([[3.0], step * np.ones(24)])
        level = pm.Deterministic("level", (scales * pm.Normal("level_z", shape=25)).cumsum())
    pm.Deterministic("rise", level[12] - level[11])
    y = rng.normal(np.cumsum(rng.normal(0, 0.3, 25)), 0.7)
    pm.Normal("y", level, pm.Gamma("sigma", 8, 10), observed=y)


def missing_data(rng):
    """Five values of the predictor are missing."""
    x = rng.normal(1, 1, 25)
    y, x[:5] = rng.normal(0.5 + x, 0.8), np.nan
    x = pm.Normal("x", pm.Normal("x_mean", 0, 3), pm.HalfNormal("x_sd", 2), observed=x)
    mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


def moving_bounds(rng):
    """One parameter sets the range of another, and so the height of its prior."""
    high = pm.Beta("high", 2, 2)
    low = pm.Uniform("low", 0, high)
    pm.Deterministic("gap", high - low)
    pm.Binomial("y", 15, pm.math.stack([low, high]), observed=[5, 6])


def zero_sum(rng):
    group = np.repeat(np.arange(5), [2, 3, 4, 5, 6])
    level = pm.ZeroSumNormal("level", 0.7, shape=5)
    mean = pm.Normal("a", 0, 3) + level[group]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=rng.normal(0.6 * group))


def nonlinear(rng):
    """The doses stop short of the plateau, so the posterior is a curved ridge."""
    dose = np.repeat([0.1, 0.25, 0.5, 1, 2], 2)
    top, half = pm.LogNormal("top", 2, 1), pm.LogNormal("half", 0, 1)
    pm.Deterministic("first_slope", top / half)
    y = rng.normal(10 * dose / (1.5 + dose), 0.7)
    pm.Normal("y", top * dose / (half + dose), pm.HalfNormal("sigma", 2), observed=y)


def switchpoint(rng, change=None):
    year = np.arange(30)
    change = pm.DiscreteUniform("change", 1, 29) if change is None else change
    early, late = pm.Exponential("early", 0.5), pm.Exponential("late", 0.5)
    rate = pm.math.switch(year < change, early, late)
    pm.Deterministic("ratio", late / early)
    pm.Poisson("y", rate, observed=rng.poisson(np.where(year < 13, 3.5, 1.2)))


def switchpoint_for_gibbs(rng):
    """PyMC's step for a categorical variable mixes better than its Metropolis step."""
    switchpoint(rng, pm.Deterministic("change", 1 + pm.Categorical("last", np.ones(29) / 29)))


def censored(rng):
    treated = np.arange(24) % 2
    scale = pm.math.exp(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * treated)
    lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
    y = np.minimum(rng.weibull(1.5, 24) * np.exp(0.7 * treated), 1)
    pm.Censored("y", lifetime, None, 1.0, observed=y)


class Case(NamedTuple):
    declare: Callable
    # The same posterior, where NUTS needs it written another way.
    for_nuts: Callable | None = None
    priors: Callable = dict
    # Arguments for ``pm.sample``, where the usual ones give a poor reference.
    sampling: dict | None = None


CASES = {
    "skewed": Case(skewed),
    "on_an_edge": Case(on_an_edge),
    "separated": Case(separated),
    "student_t": Case(student_t),
    "ordinal": Case(ordinal),
    "simplex": Case(simplex),
    "random_slopes": Case(random_slopes),
    "correlations": Case(correlations),
    "poisson_intercepts": Case(poisson_intercepts, partial(poisson_intercepts, centred=False)),
    "binary_intercepts": Case(binary_intercepts),
    "eight_schools": Case(eight_schools, partial(eight_schools, centred=False)),
    "other_priors": Case(eight_schools, schools_under_other_priors, other_priors),
    "random_walk": Case(
        random_walk, partial(random_walk, centred=False), sampling={"target_accept": 0.995}
    ),
    "missing_data": Case(missing_data),
    "moving_bounds": Case(moving_bounds),
    "zero_sum": Case(zero_sum),
    "nonlinear": Case(nonlinear),
    "switchpoint": Case(switchpoint, switchpoint_for_gibbs, sampling={"draws": 12000}),
    "censored": Case(censored),
}


def model_of(declare):
    with pm.Model() as model:
        declare(np.random.default_rng(0))
    return model
