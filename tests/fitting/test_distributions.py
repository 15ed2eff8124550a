"""Simulates from every PyMC distribution, fits it back, and asks SciPy for the optimum."""

import inspect

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.support import fit, independent_optimum, values

N = 300
REAL, POSITIVE, UNIT = pm.Flat, pm.HalfFlat, lambda name: pm.Uniform(name, 0, 1)


class Peer:
    """A distribution that SciPy lacks, by its log density and a way to draw from it."""

    def __init__(self, logpdf, draw):
        self.logpdf, self._draw = logpdf, draw

    def rvs(self, size, random_state):
        return self._draw(random_state, size)


def inflated(psi, base):
    return Peer(
        lambda y: np.log(psi * base.pmf(y) + (1 - psi) * (y == 0)),
        lambda rng, n: base.rvs(n, random_state=rng) * (rng.random(n) < psi),
    )


def hurdle(psi, base):
    density = getattr(base, "logpmf", None) or base.logpdf
    return Peer(
        lambda y: np.where(y == 0, np.log(1 - psi), np.log(psi) + density(y) - base.logsf(0)),
        lambda rng, n: base.ppf(rng.uniform(base.cdf(0), 1, n)) * (rng.random(n) < psi),
    )


def nbinom(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


def kumaraswamy(a, b):
    return Peer(
        lambda y: np.log(a * b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-(y**a)),
        lambda rng, n: (1 - rng.random(n) ** (1 / b)) ** (1 / a),
    )


def logit_normal(mu, sigma):
    return Peer(
        lambda y: stats.norm.logpdf(special.logit(y), mu, sigma) - np.log(y * (1 - y)),
        lambda rng, n: special.expit(rng.normal(mu, sigma, n)),
    )


def half_student(nu, sigma):
    base = stats.t(nu, 0, sigma)
    return Peer(lambda y: np.log(2) + base.logpdf(y), lambda rng, n: abs(base.rvs(n, rng)))


def discrete_weibull(q, beta):
    return Peer(
        lambda y: np.log(q ** (y**beta) - q ** ((y + 1) ** beta)),
        lambda rng, n: np.ceil((np.log(rng.random(n)) / np.log(q)) ** (1 / beta)) - 1,
    )


def categories(p):
    return stats.rv_discrete(values=(range(len(p)), p)) if min(p) > 0 else stats.poisson(np.nan)


def ordinal(cdf):
    return lambda eta: categories(np.diff([0, *cdf(np.array([-1.0, 0.5]) - eta), 1]))


def rows(base):
    """A multivariate distribution whose density takes a row for each observation."""
    density = getattr(base, "logpmf", None) or base.logpdf
    return Peer(density, lambda rng, n: base.rvs(size=n, random_state=rng))


def ordinal_counts(cdf):
    return lambda eta: rows(stats.multinomial(8, np.diff([0, *cdf(np.array([-1, 0.5]) - eta), 1])))


def dirichlet(a, b, c):
    return Peer(
        lambda y: stats.dirichlet.logpdf(y.T, [a, b, c]), lambda rng, n: rng.dirichlet([a, b, c], n)
    )


def dirichlet_multinomial(a, b):
    return Peer(
        lambda y: stats.dirichlet_multinomial.logpmf(y, [a, b, 1], 12),
        lambda rng, n: rng.multinomial(12, rng.dirichlet([a, b, 1], n)),
    )


def sticks(alpha):
    def draw(rng, n):
        left = np.cumprod(np.column_stack([np.ones(n), 1 - rng.beta(1, alpha, (n, 2))]), axis=1)
        return -np.diff(left, append=0)

    def logpdf(y):
        rest = 1 - y[:, 0]
        return stats.beta.logpdf(np.array([y[:, 0], y[:, 1] / rest]), 1, alpha).sum(0) - np.log(
            rest
        )

    return Peer(logpdf, draw)


def zero_sum(sigma):
    # SciPy's own draws can miss a sum of zero by more than PyMC allows.
    centring = np.eye(3) - 1 / 3
    base = stats.multivariate_normal(np.zeros(3), sigma**2 * centring, True)
    return Peer(base.logpdf, lambda rng, n: base.rvs(n, rng) @ centring)


def wishart(nu, scale):
    base = stats.wishart(nu, scale * np.eye(2))
    return Peer(lambda y: base.logpdf(np.moveaxis(y, 0, -1)), lambda rng, n: base.rvs(n, rng))


def lkj(eta):
    base = stats.beta(eta, eta, -1, 2)

    def draw(rng, n):
        r = base.rvs(n, rng)
        return np.moveaxis([[np.ones(n), np.zeros(n)], [r, np.sqrt(1 - r**2)]], -1, 0)

    return Peer(lambda y: base.logpdf(y[:, 1, 0]), draw)


def correlated(rho):
    return np.eye(2) + rho * (1 - np.eye(2))


RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)

# name: (PyMC's arguments, the peer, {parameter: (support, truth)})
LOCATION_SCALE = {"mu": (REAL, 3), "s": (POSITIVE, 2)}
SHAPES = {"a": (POSITIVE, 2.5), "b": (POSITIVE, 1.5)}
SCALE, SHARE = {"s": (POSITIVE, 2)}, {"p": (UNIT, 0.3)}
PSI = {"psi": (UNIT, 0.7)}
CASES = {
    "Normal": ("mu sigma", stats.norm, LOCATION_SCALE),
    "Cauchy": ("alpha beta", stats.cauchy, LOCATION_SCALE),
    "Gumbel": ("mu beta", stats.gumbel_r, LOCATION_SCALE),
    "Logistic": ("mu s", stats.logistic, LOCATION_SCALE),
    "Moyal": ("mu sigma", stats.moyal, LOCATION_SCALE),
    "LogNormal": ("mu sigma", lambda m, s: stats.lognorm(s, 0, np.exp(m)), LOCATION_SCALE),
    "LogitNormal": ("mu sigma", logit_normal, {"mu": (REAL, 1), "s": (POSITIVE, 2)}),
    "TruncatedNormal": (
        lambda m, s: {"mu": m, "sigma": s, "lower": 1, "upper": 8},
        lambda m, s: stats.truncnorm((1 - m) / s, (8 - m) / s, m, s),
        LOCATION_SCALE,
    ),
    "StudentT": ("nu mu sigma", stats.t, {"nu": (POSITIVE, 4)} | LOCATION_SCALE),
    "SkewStudentT": ("a b mu sigma", stats.jf_skew_t, SHAPES | LOCATION_SCALE),
    "SkewNormal": ("alpha mu sigma", stats.skewnorm, {"a": (REAL, 3)} | LOCATION_SCALE),
    "ExGaussian": (
        "nu mu sigma",
        lambda nu, m, s: stats.exponnorm(nu / s, m, s),
        {"nu": (POSITIVE, 4)} | LOCATION_SCALE,
    ),
    "VonMises": ("mu kappa", lambda m, k: stats.vonmises(k, m), {"mu": (REAL, 0.5)} | SCALE),
    "HalfNormal": ("sigma", lambda s: stats.halfnorm(0, s), SCALE),
    "HalfCauchy": ("beta", lambda s: stats.halfcauchy(0, s), SCALE),
    "HalfStudentT": ("nu sigma", half_student, SHAPES),
    "Exponential": ("lam", lambda rate: stats.expon(0, 1 / rate), SCALE),
    "ChiSquared": ("nu", stats.chi2, SCALE),
    "Gamma": ("alpha beta", lambda a, b: stats.gamma(a, 0, 1 / b), SHAPES),
    "InverseGamma": ("alpha beta", lambda a, b: stats.invgamma(a, 0, b), SHAPES),
    "Weibull": ("alpha beta", lambda a, b: stats.weibull_min(a, 0, b), SHAPES),
    "Wald": ("mu lam", lambda m, lam: stats.invgauss(m / lam, 0, lam), SHAPES),
    "Rice": ("nu sigma", lambda nu, s: stats.rice(nu / s, 0, s), SHAPES),
    "Beta": ("alpha beta", stats.beta, SHAPES),
    "Kumaraswamy": ("a b", kumaraswamy, SHAPES),
    "Bernoulli": ("p", stats.bernoulli, SHARE),
    "Geometric": ("p", stats.geom, SHARE),
    "Binomial": (lambda p: {"n": 9, "p": p}, lambda p: stats.binom(9, p), SHARE),
    "BetaBinomial": (
        lambda a, b: {"n": 9, "alpha": a, "beta": b},
        lambda a, b: stats.betabinom(9, a, b),
        SHAPES,
    ),
    "Poisson": ("mu", stats.poisson, SCALE),
    "NegativeBinomial": ("mu alpha", nbinom, SHAPES),
    "DiscreteWeibull": ("q beta", discrete_weibull, {"q": (UNIT, 0.9), "b": (POSITIVE, 1.5)}),
    "Categorical": (
        lambda p: {"p": pm.math.stack([p, (1 - p) / 2, (1 - p) / 2])},
        lambda p: categories([p, (1 - p) / 2, (1 - p) / 2]),
        SHARE,
    ),
    "OrderedLogistic": (
        lambda eta: {"eta": eta, "cutpoints": [-1, 0.5]},
        ordinal(special.expit),
        {"eta": (REAL, 0.3)},
    ),
    "OrderedProbit": (
        lambda eta: {"eta": eta, "cutpoints": [-1, 0.5]},
        ordinal(special.ndtr),
        {"eta": (REAL, 0.3)},
    ),
    "ZeroInflatedPoisson": ("psi mu", lambda p, m: inflated(p, stats.poisson(m)), PSI | SCALE),
    "ZeroInflatedBinomial": (
        lambda psi, p: {"psi": psi, "n": 9, "p": p},
        lambda psi, p: inflated(psi, stats.binom(9, p)),
        PSI | SHARE,
    ),
    "ZeroInflatedNegativeBinomial": (
        "psi mu alpha",
        lambda p, m, a: inflated(p, nbinom(m, a)),
        PSI | {"mu": (POSITIVE, 6), "a": (POSITIVE, 3)},
    ),
    "HurdlePoisson": ("psi mu", lambda p, m: hurdle(p, stats.poisson(m)), PSI | SCALE),
    "HurdleNegativeBinomial": (
        "psi mu alpha",
        lambda p, m, a: hurdle(p, nbinom(m, a)),
        PSI | SHAPES,
    ),
    "HurdleGamma": (
        "psi alpha beta",
        lambda p, a, b: hurdle(p, stats.gamma(a, 0, 1 / b)),
        PSI | SHAPES,
    ),
    "HurdleLogNormal": (
        "psi mu sigma",
        lambda p, m, s: hurdle(p, stats.lognorm(s, 0, np.exp(m))),
        PSI | LOCATION_SCALE,
    ),
    "NormalMixture": (
        lambda p, m: {"w": pm.math.stack([p, 1 - p]), "mu": pm.math.stack([0, m]), "sigma": 1},
        lambda p, m: Peer(
            lambda y: np.log(p * stats.norm.pdf(y) + (1 - p) * stats.norm.pdf(y, m)),
            lambda rng, n: rng.normal(m * (rng.random(n) > p)),
        ),
        SHARE | {"mu": (REAL, 3)},
    ),
    "MvNormal": (
        lambda m, rho: {"mu": m * np.ones(2), "cov": correlated(rho)},
        lambda m, rho: rows(stats.multivariate_normal([m, m], correlated(np.clip(rho, 0, 0.99)))),
        {"mu": (REAL, 3)} | SHARE,
    ),
    "MvStudentT": (
        lambda nu, s: {"nu": nu, "mu": np.zeros(2), "scale": s * correlated(0.5)},
        lambda nu, s: rows(stats.multivariate_t([0, 0], s * correlated(0.5), nu)),
        SHAPES,
    ),
    "MatrixNormal": (
        lambda m, s: {
            "mu": m * np.ones((2, 2)),
            "rowcov": s * np.eye(2),
            "colcov": correlated(0.5),
        },
        lambda m, s: rows(stats.matrix_normal(np.full((2, 2), m), s * np.eye(2), correlated(0.5))),
        LOCATION_SCALE,
    ),
    "KroneckerNormal": (
        lambda m, s: {"mu": m * np.ones(4), "covs": [correlated(0.3), correlated(0.5)], "sigma": s},
        lambda m, s: rows(
            stats.multivariate_normal(
                [m] * 4, np.kron(correlated(0.3), correlated(0.5)) + s**2 * np.eye(4)
            )
        ),
        LOCATION_SCALE,
    ),
    "CAR": (
        lambda a, tau: {"mu": np.zeros(4), "W": RING, "alpha": a, "tau": tau},
        lambda a, tau: rows(
            stats.multivariate_normal(None, np.linalg.inv(tau * (2 * np.eye(4) - a * RING)))
        ),
        SHARE | SCALE,
    ),
    "ZeroSumNormal": (lambda s: {"sigma": s, "shape": (N, 3)}, zero_sum, SCALE),
    "Dirichlet": (lambda *a: {"a": pm.math.stack(a)}, dirichlet, SHAPES | SCALE),
    "StickBreakingWeights": (lambda a: {"alpha": a, "K": 2}, sticks, SCALE),
    "Multinomial": (
        lambda p: {"n": 8, "p": pm.math.stack([p, (1 - p) / 2, (1 - p) / 2])},
        lambda p: rows(stats.multinomial(8, [p, (1 - p) / 2, (1 - p) / 2])),
        SHARE,
    ),
    "OrderedMultinomial": (
        lambda eta: {"eta": eta, "cutpoints": [-1, 0.5], "n": 8},
        ordinal_counts(special.expit),
        {"eta": (REAL, 0.3)},
    ),
    "DirichletMultinomial": (
        lambda a, b: {"n": 12, "a": pm.math.stack([a, b, 1])},
        dirichlet_multinomial,
        SHAPES,
    ),
    "Wishart": (
        lambda nu, s: {"nu": nu, "V": s * np.eye(2)},
        wishart,
        {"nu": (POSITIVE, 5)} | SCALE,
    ),
    "LKJCorr": (lambda eta: {"n": 2, "eta": eta}, lkj, SCALE),
}
# These have walls or kinks, so there is an optimum but no curvature to compare.
ROUGH = {
    "Laplace": ("mu b", stats.laplace, LOCATION_SCALE),
    "AsymmetricLaplace": (
        "kappa mu b",
        lambda k, m, b: stats.laplace_asymmetric(k, m, 1 / b),
        {"k": (POSITIVE, 1.5)} | LOCATION_SCALE,
    ),
    "Triangular": (
        lambda c: {"lower": 0, "c": c, "upper": 1},
        stats.triang,
        SHARE,
    ),
    "Uniform": (
        "lower upper",
        lambda a, b: stats.uniform(a, b - a),
        {"a": (REAL, 3), "b": (REAL, 8)},
    ),
    "Pareto": ("alpha m", lambda a, m: stats.pareto(a, 0, m), SHAPES),
}
# Their log densities leave out a constant, which is free of the parameters.
UNNORMALISED = {"CAR"}
TESTED_IN_MODELS = {
    *("AR", "GARCH11", "EulerMaruyama", "RandomWalk", "GaussianRandomWalk", "MvGaussianRandomWalk"),
    *("MvStudentTRandomWalk", "Censored", "Truncated", "Mixture", "CustomDist", "DensityDist"),
}
NOT_APPLICABLE = {
    *("Flat", "HalfFlat", "Interpolated", "DiracDelta", "DiscreteUniform", "HyperGeometric"),
    *("Simulator", "LKJCholeskyCov", "WishartBartlett", "ICAR", "PolyaGamma", "Lognormal"),
    *("Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"),
}


def simulated(name, arguments, peer, parameters):
    truth = [value for _, value in parameters.values()]
    y = peer(*truth).rvs(size=N, random_state=np.random.default_rng(7))
    with pm.Model() as model:
        free = [support(parameter) for parameter, (support, _) in parameters.items()]
        if isinstance(arguments, str):
            given = dict(zip(arguments.split(), free, strict=True))
        else:
            given = arguments(*free)
        getattr(pm, name)("y", **given, observed=y)

    def loglik(*x):
        try:
            distribution = peer(*x)
            return np.sum((getattr(distribution, "logpmf", None) or distribution.logpdf)(y))
        except (ValueError, np.linalg.LinAlgError):
            return -np.inf

    return model, loglik, truth


@pytest.mark.parametrize("name", CASES)
def test_the_fit_is_scipys_optimum(name):
    model, loglik, truth = simulated(name, *CASES[name])
    result = fit(model)
    x, se, top = independent_optimum(loglik, truth)
    assert_allclose((values(result.estimate) - x) / se, 0, atol=1e-4)
    assert_allclose(values(result.se), se, rtol=1e-4)
    assert name in UNNORMALISED or result.loglik == pytest.approx(top, abs=1e-6)


@pytest.mark.parametrize("name", ROUGH)
def test_a_rough_likelihood_is_at_least_as_high_as_scipys(name):
    model, loglik, truth = simulated(name, *ROUGH[name])
    result = fit(model, "boundary" if name in ("Uniform", "Pareto") else "converged")
    assert result.loglik >= independent_optimum(loglik, truth)[2] - 1e-8
    assert result.loglik == pytest.approx(loglik(*values(result.estimate)), abs=1e-8)


def test_no_distribution_is_left_out():
    names = {name for name in pm.distributions.__all__ if inspect.isclass(getattr(pm, name))}
    assert names - {*CASES, *ROUGH, *TESTED_IN_MODELS, *NOT_APPLICABLE} == set()
