"""Small simulated models of many families, most of them with something awkward in their data.

Each family is a function of a ``Data``, and declares its variables in the current model.
"""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

ORDERED = pm.distributions.transforms.ordered


class Data:
    """Predictors, groups and noise. The seed chooses the sizes, and what is awkward."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.n = n = int(rng.choice([8, 12, 20, 50, 200]))
        self.X = rng.normal(size=(n, 2))
        self.n_groups = int(rng.integers(2, max(n // 3, 3) + 1))
        self.group = np.arange(n) % self.n_groups
        self.effects = rng.choice([0, 0.5, 2]) * rng.normal(size=(self.n_groups, 2))
        self.eta = 0.3 + self.X @ rng.normal(size=2) * rng.choice([0, 0.5, 1])
        self.noise = rng.normal(size=n)
        troubles = ["none", "year", "units", "twice", "collinear", "rare", "outlier", "strong"]
        self.trouble = rng.choice(troubles)
        match self.trouble:
            case "year":
                self.X[:, 0] = 2020 + 3 * self.X[:, 0]
            case "units":
                self.X *= [1e4, 1e-3]
            case "twice":
                rows = np.arange(n) // 2
                self.X, self.group = self.X[rows], self.group[rows]
                self.eta, self.noise = self.eta[rows], self.noise[rows]
            case "collinear":
                self.X[:, 1] = 2 * self.X[:, 0]
            case "rare":
                self.X[:, 1] = np.arange(n) < 2
            case "outlier":
                self.noise[0] = 8
            case "strong":
                self.eta = 2 * self.X[:, 0]
        self.x = self.X[:, 0]
        self.y = self.eta + 0.5 * self.noise
        self.grouped = self.y + self.effects[self.group, 0]

    def linear(self, name="b"):
        return pm.Normal(f"{name}0", 0, 5) + self.X @ pm.Normal(name, 0, 5, shape=2)

    def intercepts(self):
        return pm.HalfNormal("tau") * pm.Normal("z", shape=self.n_groups)[self.group]

    def counts(self, mean):
        return self.rng.poisson(np.exp(np.clip(mean, -5, 5)))

    def columns(self, count):
        """Correlated responses."""
        rng = self.rng
        return self.y[:, None] * rng.normal(size=count) + rng.normal(size=(self.n, count))


def factor(name, size):
    return pm.LKJCholeskyCov(name, n=size, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def normal(d):
    pm.Normal("y", d.linear(), pm.HalfNormal("s"), observed=d.y)


def heteroscedastic(d):
    pm.Normal("y", d.linear(), pt.exp(d.linear("c")), observed=d.y)


def student(d):
    pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=d.linear(), sigma=pm.HalfNormal("s"), observed=d.y)


def median(d):
    pm.Laplace("y", d.linear(), pm.HalfNormal("s"), observed=d.y)


def skew_normal(d):
    pm.SkewNormal("y", pm.Normal("a", 1), mu=d.linear(), sigma=pm.HalfNormal("s"), observed=d.y)


def censored_t(d):
    nu, low = pm.Gamma("nu", 2, 0.1), np.quantile(d.y, 0.3)
    latent = pm.StudentT.dist(nu, mu=d.linear(), sigma=pm.HalfNormal("s"))
    pm.Censored("y", latent, lower=low, upper=None, observed=np.maximum(d.y, low))


def reaction_times(d):
    y = d.y + d.rng.exponential(d.rng.choice([0.1, 1]), d.n)
    pm.ExGaussian("y", d.linear(), pm.HalfNormal("s"), nu=pm.HalfNormal("nu"), observed=y)


def quantile(d):
    pm.AsymmetricLaplace("y", q=0.8, mu=d.linear(), b=pm.HalfNormal("rate"), observed=d.y)


def logit(d):
    pm.Bernoulli("y", logit_p=d.linear(), observed=d.y > 0)


def probit(d):
    pm.Bernoulli("y", pm.math.invprobit(d.linear()), observed=d.y > 0)


def clipped_probability(d):
    pm.Bernoulli("y", pt.clip(pt.sigmoid(d.linear()), 1e-9, 1 - 1e-9), observed=d.y > 0)


def ordinal(d):
    cuts = pm.Normal("a", shape=3, transform=ORDERED, initval=[-1, 0, 1])
    eta, y = d.X @ pm.Normal("b", shape=2), np.digitize(d.y, [-0.5, 0.3, 1])
    pm.OrderedLogistic("y", eta=eta, cutpoints=cuts, observed=y, compute_p=False)


def multinomial_logit(d):
    logits = pt.stack([np.zeros(d.n), d.linear(), d.linear("c")], axis=1)
    pm.Categorical("y", logit_p=logits, observed=np.digitize(d.y, [0, 0.7]))


def poisson(d):
    pm.Poisson("y", pt.exp(d.linear()), observed=d.counts(d.eta))


def negative_binomial(d):
    mean, alpha = pt.exp(d.linear()), pm.Exponential("alpha", 1)
    pm.NegativeBinomial("y", mu=mean, alpha=alpha, observed=d.counts(d.y))


def zero_inflated(d):
    psi, mean, alpha = pm.Beta("psi", 1, 1), pt.exp(d.linear()), pm.Exponential("alpha", 1)
    pm.ZeroInflatedNegativeBinomial("y", psi, mu=mean, alpha=alpha, observed=d.counts(d.y))


def hurdle(d):
    psi, mean, alpha = pt.sigmoid(d.linear("c")), pt.exp(d.linear()), pm.Exponential("alpha", 1)
    pm.HurdleNegativeBinomial("y", psi, mu=mean, alpha=alpha, observed=d.counts(0.5 + d.y))


def beta_binomial(d):
    p, size = pt.sigmoid(d.linear()), pm.Exponential("size", 0.1)
    pm.BetaBinomial("y", p * size, (1 - p) * size, 6, observed=d.rng.binomial(6, expit(d.y)))


def beta(d):
    pm.Beta("y", mu=pt.sigmoid(d.linear()), nu=pm.Exponential("nu", 0.1), observed=expit(d.y))


def censored_gamma(d):
    shape, y = pm.Exponential("shape", 1), np.exp(d.y)
    life, end = pm.Gamma.dist(shape, shape / pt.exp(d.linear())), np.quantile(y, 0.7)
    pm.Censored("y", life, lower=None, upper=end, observed=np.minimum(y, end))


def late_entry(d):
    y = 1000 * np.exp(d.y / 2)
    entry, end = y * d.rng.uniform(0.3, 1, d.n), np.quantile(y, 0.7)
    life = pm.Weibull.dist(pm.HalfNormal("k", 5), pt.exp(d.linear()))
    alive = pm.Truncated.dist(life, lower=np.minimum(entry, 0.9 * end))
    pm.Censored("y", alive, lower=None, upper=end, observed=np.minimum(y, end))


def truncated_normal(d):
    pm.TruncatedNormal("y", d.linear(), pm.HalfNormal("s"), lower=0, observed=np.abs(d.y))


def mixture(d):
    means, y = pm.Normal("mu", [-1, 1]), d.y + 3 * (d.group % 2)
    pm.NormalMixture("y", pm.Dirichlet("w", [1, 1]), means, pm.HalfNormal("s"), observed=y)


def three_components(d):
    means = pm.Normal("mu", [-1, 0, 1], transform=ORDERED, initval=[-1, 0, 1])
    weights, scales = pm.Dirichlet("w", np.ones(3)), pm.HalfNormal("s", shape=3)
    pm.NormalMixture("y", weights, means, scales, observed=d.y + 3 * (np.arange(d.n) % 3))


def latent_classes(d):
    items = [pm.Bernoulli.dist(pm.Beta(name, 1, 1, shape=5)) for name in "pq"]
    y, w = d.columns(5) > 0, pm.Beta("w", 1, 1)
    first, second = (pm.logp(item, y).sum(axis=1) for item in items)
    pm.Potential("y", pt.logaddexp(pt.log(w) + first, pt.log1p(-w) + second))


def saturation(d):
    dose = np.abs(d.x)
    mean = pm.Normal("top", 1) * dose / (pm.HalfNormal("half") + dose)
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=1 + d.y / 2)


def growth(d):
    mean = pm.Normal("top", 1) * pt.sigmoid((d.x - pm.Normal("mid", d.x.mean())) * pm.Normal("k"))
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=expit(d.eta) + d.noise / 10)


def broken_line(d):
    bend = pt.maximum(d.x - pm.Uniform("knot", *np.quantile(d.x, [0.1, 0.9])), 0)
    pm.Normal("y", pm.Normal("a") + pm.Normal("b") * bend, pm.HalfNormal("s"), observed=d.y)


def autoregression(d):
    start, y = pm.Normal.dist(0, 10), np.cumsum(d.y)
    rho, scale = pm.Normal("rho", shape=3), pm.HalfNormal("s")
    pm.AR("y", rho, sigma=scale, constant=True, init_dist=start, observed=y)


def meta_analysis(d):
    se = d.rng.uniform(0.1, 1, d.n)
    pm.Normal("y", d.linear(), pt.sqrt(se**2 + pm.HalfNormal("tau") ** 2), observed=d.y)


def multivariate_normal(d):
    pm.MvNormal("y", pm.Normal("mu", shape=6), chol=factor("L", 6), observed=d.columns(6))


def missing_cells(d):
    y = np.where(d.rng.uniform(size=(d.n, 4)) < 0.1, np.nan, d.columns(4))
    with warnings.catch_warnings(action="ignore"):
        pm.MvNormal("y", pm.Normal("mu", shape=4), chol=factor("L", 4), observed=y)


def multivariate_t(d):
    nu, mu = pm.Gamma("nu", 2, 0.1), pm.Normal("mu", shape=3)
    pm.MvStudentT("y", nu, mu=mu, chol=factor("L", 3), observed=d.columns(3))


def vector_autoregression(d):
    y = np.cumsum(d.columns(3), axis=0)
    mean = pm.Normal("c", shape=3) + y[:-1] @ pm.Normal("A", shape=(3, 3))
    pm.MvNormal("y", mean, chol=factor("L", 3), observed=y[1:])


def two_factors(d):
    loadings, unique = pm.Normal("W", shape=(6, 2)), pm.HalfNormal("psi", shape=6)
    y = d.columns(6) + d.rng.normal(size=(d.n, 1)) * d.rng.normal(size=6)
    cov = loadings @ loadings.T + pt.diag(unique**2)
    pm.MvNormal("y", pm.Normal("mu", shape=6), cov=cov, observed=y)


def gaussian_process(d):
    kind = d.rng.choice([pm.gp.cov.ExpQuad, pm.gp.cov.Matern32, pm.gp.cov.Exponential])
    kernel = pm.HalfNormal("eta") ** 2 * kind(2, pm.Gamma("ell", 2, 1, shape=2))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", d.X, d.y, pm.HalfNormal("s"))


def periodic_process(d):
    t = np.sort(d.rng.uniform(0, 10, min(d.n, 100)))
    cycle = pm.gp.cov.Periodic(1, period=pm.Gamma("period", 4, 2), ls=pm.Gamma("ell", 2, 1))
    gp, y = pm.gp.Marginal(cov_func=pm.HalfNormal("eta") ** 2 * cycle), np.sin(3 * t) + d.y[:100]
    gp.marginal_likelihood("y", t[:, None], y, pm.HalfNormal("s"))


def basis_process(d):
    kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 2, 1))
    f = pm.gp.HSGP(m=[20], c=1.5, cov_func=kernel).prior("f", d.X[:, :1])
    y = np.sin(2 * (d.x - d.x.mean()) / d.x.std()) + d.y
    pm.Normal("y", pm.Normal("a") + f, pm.HalfNormal("s"), observed=y)


def latent_process(d):
    kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("ell", 2, 1))
    f = pm.gp.Latent(cov_func=kernel).prior("f", d.X[:40, :1])
    pm.Poisson("y", pt.exp(pm.Normal("a") + f), observed=d.counts(1 + d.y)[:40])


def local_level(d):
    start = pm.Normal.dist(0, 10)
    level = pm.GaussianRandomWalk("level", 0, pm.HalfNormal("q"), init_dist=start, shape=d.n)
    pm.Normal("y", level, pm.HalfNormal("s"), observed=np.cumsum(d.eta) / 3 + d.noise)


def random_intercepts(d):
    pm.Normal("y", d.linear() + d.intercepts(), pm.HalfNormal("s"), observed=d.grouped)


def crossed_effects(d):
    other = pm.Normal("v", 0, pm.HalfNormal("omega"), shape=3)[d.rng.integers(3, size=d.n)]
    pm.Normal("y", d.linear() + d.intercepts() + other, pm.HalfNormal("s"), observed=d.grouped)


def random_slopes(d):
    u = pm.MvNormal("u", pm.Normal("b", shape=2), chol=factor("L", 2), shape=(d.n_groups, 2))
    y = d.grouped + d.effects[d.group, 1] * (d.x - d.x.mean()) / d.x.std()
    pm.Normal("y", u[d.group, 0] + u[d.group, 1] * d.x, pm.HalfNormal("s"), observed=y)


def three_slopes(d):
    u = pm.Normal("z", shape=(d.n_groups, 3)) @ factor("L", 3).T
    mean = d.linear() + u[d.group, 0] + (u[d.group, 1:] * d.X).sum(axis=1)
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=d.grouped)


def mixed_logit(d):
    pm.Bernoulli("y", logit_p=d.linear() + d.intercepts(), observed=d.grouped > 0)


def mixed_poisson(d):
    pm.Poisson("y", pt.exp(d.linear() + d.intercepts()), observed=d.counts(d.grouped))


def mixed_negative_binomial(d):
    mean, alpha = pt.exp(d.linear() + d.intercepts()), pm.Exponential("alpha", 1)
    pm.NegativeBinomial("y", mu=mean, alpha=alpha, observed=d.counts(d.grouped))


def poisson_slopes(d):
    u, x = pm.Normal("z", shape=(d.n_groups, 2)) @ factor("L", 2).T, d.x - d.x.mean()
    mean = pt.exp(d.linear() + u[d.group, 0] + u[d.group, 1] * x / x.std())
    pm.Poisson("y", mean, observed=d.counts(1 + d.grouped))


FAMILIES = [
    normal, heteroscedastic, student, median, skew_normal, logit, probit, clipped_probability,
    ordinal, multinomial_logit, poisson, negative_binomial, zero_inflated, beta_binomial, beta,
    censored_gamma, late_entry, truncated_normal, mixture, saturation, growth, broken_line,
    autoregression, meta_analysis, multivariate_normal, multivariate_t, vector_autoregression,
    two_factors, gaussian_process, latent_process, local_level, random_intercepts,
    crossed_effects, random_slopes, mixed_logit, mixed_poisson, censored_t, reaction_times,
    quantile, hurdle, three_components, latent_classes, missing_cells, periodic_process,
    basis_process, three_slopes, mixed_negative_binomial, poisson_slopes,
]  # fmt: skip


def declared(family, seed):
    data = Data([seed, *family.__name__.encode()])
    with pm.Model() as model:
        family(data)
    return model, data
