"""Small models with known answers."""

import warnings

import numpy as np
import pymc as pm
import statsmodels.api as sm
from scipy import optimize, stats

import ppmle

CUT = stats.chi2.ppf(0.95, 1) / 2
SAMPLE = np.array([1.2, 0.3, 2.8, 1.9, -0.4, 1.1, 2.2, 0.7])


def troubled(model, **options):
    """The fit of a model whose status is known not to be ``converged``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppmle.FitWarning)
        return ppmle.fit(model, **options)


def crossing(loglik, top, low, high):
    """Where a profile that is written out by hand falls to the 95% cut-off."""
    return optimize.brentq(lambda t: loglik(t) - top + CUT, low, high, xtol=1e-12)


def normal(y=SAMPLE):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
    return model


def two_means(first, second, *, n=1, prior=pm.Normal):
    """The log-likelihood is -n ((a - first)² + (b - second)²) / 2, plus a constant."""
    with pm.Model() as model:
        a, b = prior("a"), prior("b")
        pm.Deterministic("gap", a - b)
        pm.Normal("y", pm.math.stack([a, b]), n**-0.5, observed=[first, second])
    return model


def regression_data(n=60, seed=1):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    return X, X @ [1.0, 0.8, -0.5] + rng.normal(size=n) * (1 + 0.5 * np.abs(X[:, 1]))


def regression(X, y, family="normal"):
    with pm.Model(coords={"term": ["one", "age", "dose"][: X.shape[1]]}) as model:
        eta = X @ pm.Normal("beta", dims="term")
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=y)
        elif family == "logit":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Laplace("y", eta, pm.HalfNormal("scale"), observed=y)
    return model


def cells(counts):
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.ones(len(counts)))
        pm.Multinomial("y", sum(counts), p, observed=counts)
    return model


def separated():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("odds_ratio", pm.math.exp(b))
        x = np.array([0, 0, 0, 0, 1, 1, 1])
        pm.Bernoulli("y", logit_p=a + b * x, observed=[0, 1, 0, 1, 1, 1, 1])
    return model


def counts(y, family="negative binomial"):
    with pm.Model() as model:
        mu = pm.HalfNormal("mu", 5)
        if family == "poisson":
            pm.Poisson("y", mu, observed=y)
        else:
            pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfNormal("alpha"), observed=y)
    return model


def meta_analysis(y, se, *, has_spread=True):
    """The random effects are summed out by hand, so ``tau`` enters only through its square."""
    with pm.Model() as model:
        tau = pm.HalfNormal("tau") if has_spread else 0.0
        pm.Normal("y", pm.Normal("mu"), pm.math.sqrt(se**2 + tau**2), observed=y)
    return model


SWITCHING = np.array([5, 7, 4, 6, 5, 3, 4, 2, 1, 2, 0, 1, 2, 1])


def switchpoint(*, is_whole=True):
    with pm.Model() as model:
        last = SWITCHING.size - 1
        at = pm.DiscreteUniform("at", 1, last) if is_whole else pm.Uniform("at", 0, last)
        rate = pm.math.switch(
            np.arange(last + 1) < at, pm.HalfNormal("early"), pm.HalfNormal("late")
        )
        pm.Poisson("y", rate, observed=SWITCHING)
    return model


def corrected_logit_ratio(X, y, kept):
    """Skovgaard's w* for all but the first columns, by its formula for an exponential family."""
    fits = [sm.Logit(y, columns).fit(disp=0, tol=1e-12) for columns in (X, X[:, :kept])]
    full, null = (X.T * (fit.predict() * (1 - fit.predict())) @ X for fit in fits)
    w, count = 2 * (fits[0].llf - fits[1].llf), X.shape[1] - kept
    score = X.T @ (y - fits[1].predict())
    gamma = np.sqrt(np.linalg.det(null) / np.linalg.det(full))
    gamma *= (score @ np.linalg.solve(null, score)) ** (count / 2) / w ** (count / 2 - 1)
    gamma /= score[kept:] @ fits[0].params[kept:]
    return w * (1 - np.log(gamma) / w) ** 2
