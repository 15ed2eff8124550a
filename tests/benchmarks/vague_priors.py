"""Vague priors and ample data: the comparison must find no impact and no conflict.

python tests/benchmarks/vague_priors.py [names]
"""

import sys
import time

import numpy as np
import pymc as pm
from scipy.special import expit, softmax

import ppmle

SEED, ROWS = 1, 800
ORDERED = pm.distributions.transforms.ordered


def predictor(rng):
    """A true linear predictor, and the model's."""
    X = rng.normal(size=(ROWS, 3))
    return 0.5 + X @ [0.6, -0.4, 0], pm.Normal("a", 0, 10) + X @ pm.Normal("b", 0, 10, shape=3)


def linear(rng):
    true, eta = predictor(rng)
    pm.Normal("y", eta, pm.HalfCauchy("sigma", 10), observed=rng.normal(true))


def linear_as_in_bugs(rng):
    x = rng.normal(size=ROWS)
    mean = pm.Uniform("a", -100, 100) + pm.Normal("b", 0, 1000) * x
    pm.Normal("y", mean, tau=pm.Gamma("precision", 0.001, 0.001), observed=rng.normal(1 + x))


def logit(rng):
    true, eta = predictor(rng)
    pm.Bernoulli("y", logit_p=eta, observed=rng.random(ROWS) < expit(true))


def student_t(rng):
    true, eta = predictor(rng)
    nu, sigma = pm.Exponential("nu", 1 / 30), pm.HalfNormal("sigma", 10)
    pm.StudentT("y", nu=nu, mu=eta, sigma=sigma, observed=true + rng.standard_t(3, ROWS))


def negative_binomial(rng):
    true, eta = predictor(rng)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(true)))
    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.HalfCauchy("alpha", 10), observed=y)


def zero_inflated_poisson(rng):
    true, eta = predictor(rng)
    y = rng.poisson(np.exp(true)) * (rng.random(ROWS) < 0.7)
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.math.exp(eta), observed=y)


def beta_regression(rng):
    true, eta = predictor(rng)
    y = rng.beta(12 * expit(true), 12 * expit(-true))
    pm.Beta("y", mu=pm.math.sigmoid(eta), nu=pm.HalfNormal("phi", 100), observed=y)


def censored_weibull(rng):
    true, eta = predictor(rng)
    lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 3), pm.math.exp(eta))
    y = np.minimum(np.exp(true) * rng.weibull(1.5, ROWS), 2)
    pm.Censored("y", lifetime, None, 2.0, observed=y)


def ordinal(rng):
    x = rng.normal(size=ROWS)
    cuts = pm.Normal("cuts", 0, 10, shape=3, transform=ORDERED, initval=[-1, 0, 1])
    y = np.digitize(x + rng.logistic(size=ROWS), [-1, 0.5, 2])
    pm.OrderedLogistic("y", pm.Normal("b", 0, 10) * x, cuts, observed=y)


def multinomial(rng):
    counts = rng.multinomial(ROWS, [0.1, 0.2, 0.3, 0.4])
    pm.Multinomial("y", ROWS, pm.Dirichlet("p", np.ones(4)), observed=counts)


def multinomial_logit(rng):
    X = np.column_stack([np.ones(ROWS), rng.normal(size=ROWS)])
    y = rng.multinomial(1, softmax(X @ [[0, 0.5, -0.3], [0, 0.8, -0.6]], axis=1)).argmax(1)
    eta = pm.math.concatenate([np.zeros((ROWS, 1)), X @ pm.Normal("b", 0, 10, shape=(2, 2))], 1)
    pm.Categorical("y", logit_p=eta, observed=y)


def mixture(rng):
    y = np.where(rng.random(ROWS) < 0.6, rng.normal(-2, 1, ROWS), rng.normal(2, 0.7, ROWS))
    mu, sigma = pm.Normal("mu", 0, 10, shape=2), pm.HalfNormal("sigma", 10, shape=2)
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, sigma, observed=y)


def dose_response(rng):
    dose = np.resize([0, 0.5, 1, 2, 4, 8, 16, 32], ROWS)
    rise = pm.Normal("top", 0, 100) * dose / (pm.LogNormal("ed50", 0, 3) + dose)
    y = rng.normal(2 + 10 * dose / (3 + dose), 2)
    pm.Normal("y", pm.Normal("base", 0, 100) + rise, pm.HalfNormal("sigma", 50), observed=y)


def poisson_intercepts(rng):
    (true, eta), group = predictor(rng), np.arange(ROWS) % 80
    u = pm.Normal("u", 0, pm.HalfNormal("tau", 5), shape=80)
    y = rng.poisson(np.exp(true + rng.normal(0, 0.6, 80)[group]))
    pm.Poisson("y", pm.math.exp(eta + u[group]), observed=y)


def random_slopes(rng):
    group, x = np.arange(ROWS) % 80, rng.normal(size=ROWS)
    true = rng.multivariate_normal([2, 1], [[1, 0.3], [0.3, 0.5]], 80)
    factor, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=1, sd_dist=pm.HalfNormal.dist(10))
    u = pm.Normal("beta", 0, 20, shape=2) + (factor @ pm.Normal("z", shape=(2, 80))).T
    y = rng.normal(true[group, 0] + true[group, 1] * x)
    pm.Normal("y", u[group, 0] + u[group, 1] * x, pm.HalfNormal("sigma", 10), observed=y)


MODELS = (
    linear,
    linear_as_in_bugs,
    logit,
    student_t,
    negative_binomial,
    zero_inflated_poisson,
    beta_regression,
    censored_weibull,
    ordinal,
    multinomial,
    multinomial_logit,
    mixture,
    dose_response,
    poisson_intercepts,
    random_slopes,
)


def main(names):
    print(f"{'':22} impact  conflicts  greatest |shift|  widths       CPU s  method")
    passed = True
    for declare in (model for model in MODELS if not names or model.__name__ in names):
        with pm.Model() as model:
            declare(np.random.default_rng(SEED))
        started = time.process_time()
        fit = ppmle.fit(model, progressbar=False)
        found = ppmle.compare_posterior(fit, ci_kind="wald", random_seed=SEED, progressbar=False)
        shift, width = found.table["prior_shift"], found.table["prior_width"]
        print(
            f"{declare.__name__:22} {found.impact:7} {len(found.conflicts):9} "
            f"{shift.abs().max():17.2f}  {width.min():.2f} to {width.max():.2f} "
            f"{time.process_time() - started:5.1f} ",
            found.idata["posterior"].attrs["sampling_method"],
            flush=True,
        )
        passed &= found.impact == "none" and not found.conflicts
    return passed


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
