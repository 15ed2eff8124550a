"""A model for each diagnosis, written so that its data can be rescaled, shifted and repeated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

INF, NAN, FINITE = np.inf, np.nan, 1.0
ORDERED = pm.distributions.transforms.ordered


@dataclass(frozen=True)
class Change:
    """Other units and origins for the same data, and how often each row is repeated."""

    y_unit: float = 1.0
    x_unit: float = 1.0
    y_origin: float = 0.0
    x_origin: float = 0.0
    copies: int = 1

    def rows(self, values):
        return np.concatenate([np.asarray(values)] * self.copies)

    def y(self, values):
        return self.y_unit * (self.rows(values) + self.y_origin)

    def x(self, values):
        return self.x_unit * (self.rows(values) + self.x_origin)

    def groups(self, codes):
        """Each copy has groups of its own, so that a marginal likelihood is repeated too."""
        return np.concatenate([codes + k * (codes.max() + 1) for k in range(self.copies)])


@dataclass(frozen=True)
class Case:
    """``fates`` has ±inf, NaN, 0 for an estimate of exactly zero, and FINITE for any other."""

    build: Callable[[Change], None]
    status: str
    kind: str | None
    allows: set[str]
    fates: dict

    def model(self, change):
        with pm.Model() as model:
            self.build(change)
        return model


CASES: dict[str, Case] = {}


def case(status, kind, allows, **fates):
    def register(build):
        CASES[build.__name__] = Case(build, status, kind, {*allows.split(), "copies"}, fates)
        return build

    return register


ALL, UNITS = "y_unit x_unit y_origin x_origin", "y_unit x_unit"
OF_Y, OF_X = "y_unit y_origin", "x_unit x_origin"
rng = np.random.default_rng(7)
X, Z, NOISE = rng.normal(size=(3, 48))
GROUP = np.repeat(np.arange(8), 6)
EFFECT = rng.normal(size=8)[GROUP]
DOSE = np.arange(1.0, 9)
CONVEX = np.array([0.9, 1.8, 3.1, 3.9, 5.3, 6.4, 7.3, 8.9])
EVEN = (np.arange(30) + 0.5) / 30
SKEWED = np.array([1.0, 1.1, 1.3, 1.9, 2.8, 4.5, 9])
LONG_TAILED = np.repeat([1, 2, 3, 4, 9, 17, 40], [25, 5, 2, 1, 1, 1, 1])


def line(t, x=X):
    return pm.Normal("a") + pm.Normal("b") * t.x(x)


def noisy(t, mean, y):
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=t.y(y))


def intercepts(t):
    groups = t.groups(GROUP)
    return pm.Normal("u", 0, pm.HalfNormal("tau"), shape=8 * t.copies)[groups]


# Ordinary maxima.


@case("converged", None, ALL, a=FINITE, b=FINITE, s=FINITE)
def regression(t):
    noisy(t, line(t), X + NOISE)


@case("converged", None, OF_X, a=FINITE, b=FINITE)
def logit(t):
    pm.Bernoulli("y", logit_p=line(t), observed=t.rows(X + NOISE > 0))


@case("converged", None, UNITS, top=FINITE, half=FINITE)
def saturation(t):
    x = t.x(DOSE)
    mean = pm.HalfNormal("top") * x / (pm.HalfNormal("half") + x)
    noisy(t, mean, 5 * DOSE / (2 + DOSE) + 0.1 * NOISE[:8])


@case("converged", None, "y_unit", top=FINITE, half=FINITE)
def saturation_past_infinity(t):
    x = t.x(DOSE)
    noisy(t, pm.Normal("top", 5) * x / (pm.Normal("half", 2) + x), CONVEX)


@case("converged", None, ALL, b=FINITE, nu=FINITE)
def heavy_tails(t):
    y = X + stats.t.ppf(stats.norm.cdf(NOISE), 2)
    pm.StudentT("y", pm.HalfNormal("nu", 5), mu=line(t), sigma=pm.HalfNormal("s"), observed=t.y(y))


@case("converged", None, ALL, b=FINITE, tau=FINITE)
def mixed_regression(t):
    noisy(t, line(t) + intercepts(t), X + EFFECT + NOISE)


@case("converged", None, OF_X, b=FINITE, tau=FINITE)
def mixed_counts(t):
    y = np.round(np.exp(1.5 + 0.3 * X + 0.6 * EFFECT + 0.3 * NOISE))
    pm.Poisson("y", pt.exp(line(t) + intercepts(t)), observed=t.rows(y))


# Edges.


@case("boundary", "boundary", ALL, b=0, s=FINITE)
def slope_against_its_prior(t):
    noisy(t, pm.Normal("a") + pm.HalfNormal("b") * t.x(X), NOISE - X)


@case("boundary", "boundary", OF_Y, mu=FINITE, tau=0)
def no_extra_spread(t):
    known = t.y_unit * t.rows([1.0, 2, 1, 1.5])
    spread = pt.sqrt(known**2 + pm.HalfNormal("tau") ** 2)
    pm.Normal("y", pm.Normal("mu"), spread, observed=t.y([0.2, -0.4, 0.5, 0.1]))


@case("boundary", "boundary", OF_X, psi=FINITE, b=FINITE)
def no_extra_zeros(t):
    y = np.round(np.exp(1 + 0.3 * X))
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pt.exp(line(t)), observed=t.rows(y))


@case("boundary", "boundary", OF_Y, mu=FINITE)
def order_against_the_data(t):
    mu = pm.Normal("mu", shape=3, transform=ORDERED)
    noisy(t, mu[t.rows([0, 1, 2] * 2)], [0.0, 5, 3, 1, 6, 4])


@case("boundary", "boundary", OF_Y, low=FINITE, high=FINITE)
def uniform_ends(t):
    pm.Uniform("y", pm.Normal("low"), pm.Normal("high"), observed=t.y(SKEWED))


@case("boundary", "boundary", "y_unit", alpha=FINITE, m=FINITE)
def pareto_minimum(t):
    pm.Pareto("y", pm.HalfNormal("alpha"), pm.HalfNormal("m"), observed=t.y(SKEWED))


@case("boundary", "boundary", ALL, b=FINITE, rate=FINITE)
def frontier(t):
    gap = t.y(X + NOISE**2) - line(t)
    pm.Potential("y", pm.logp(pm.Exponential.dist(pm.HalfNormal("rate")), gap))


@case("boundary", "boundary", "x_unit", b=FINITE)
def identity_link(t):
    mean = pm.Normal("a", 1) + pm.Normal("b", 1) * t.x(np.arange(10.0))
    pm.Poisson("y", mean, observed=t.rows([0, 0, 0, 1, 0, 3, 4, 6, 5, 9]))


@case("boundary", "boundary", ALL, b=FINITE, tau=0)
def groups_that_do_not_differ(t):
    within = NOISE - 0.9 * NOISE.reshape(8, 6).mean(axis=1)[GROUP]
    noisy(t, line(t) + intercepts(t), X + within)


@case("boundary", "boundary", OF_X, b=FINITE, tau=0)
def counts_whose_groups_do_not_differ(t):
    y = np.round(np.exp(1.5 + 0.3 * X))
    pm.Poisson("y", pt.exp(line(t) + intercepts(t)), observed=t.rows(y))


# Separation.


@case("no_maximum", "separation", OF_X, b=INF, c=FINITE)
def quasi_separation(t):
    eta = line(t, GROUP == 0) + pm.Normal("c") * t.x(Z)
    pm.Bernoulli("y", logit_p=eta, observed=t.rows((NOISE > 0) | (GROUP == 0)))


@case("no_maximum", "separation", "x_unit", a=NAN, b=INF)
def complete_separation(t):
    x = np.array([-3.0, -2, -1, 1, 2, 4])
    pm.Bernoulli("y", pm.math.invprobit(line(t, x)), observed=t.rows(x > 0))


@case("no_maximum", "separation", OF_X, b=-INF, c=FINITE)
def group_with_no_events(t):
    y = np.round(np.exp(1 + 0.5 * NOISE)) * (GROUP > 0)
    pm.Poisson("y", pt.exp(line(t, GROUP == 0) + pm.Normal("c") * t.x(Z)), observed=t.rows(y))


@case("no_maximum", "separation", "x_unit", b=-INF, psi=FINITE)
def group_with_only_zeros_among_extra_zeros(t):
    y = np.round(np.exp(1 + 0.5 * NOISE)) * (GROUP > 0) * (Z < 1)
    mean = pt.exp(line(t, GROUP == 0) + pm.Normal("c") * t.x(X))
    pm.ZeroInflatedPoisson("y", pm.Uniform("psi"), mean, observed=t.rows(y))


@case("no_maximum", "separation", OF_X, b=INF, c=FINITE)
def ratings_at_the_top(t):
    y = np.where(GROUP == 0, 2, np.digitize(Z + NOISE, [-0.5, 0.5]))
    eta = pm.Normal("b") * t.x(GROUP == 0) + pm.Normal("c") * t.x(Z)
    cuts = pm.Normal("cuts", [-1, 1], transform=ORDERED)
    pm.OrderedLogistic("y", eta, cuts, observed=t.rows(y), compute_p=False)


@case("no_maximum", "separation", "x_unit", b=INF, tau=FINITE)
def mixed_separation(t):
    treated = np.arange(48) % 6 == 0
    eta = line(t, treated) + intercepts(t)
    pm.Bernoulli("y", logit_p=eta, observed=t.rows((1.5 * EFFECT + NOISE > 0) | treated))


# Limits at infinity.


@case("no_maximum", "divergence", OF_X, b=FINITE, alpha=INF)
def negative_binomial_to_poisson(t):
    y = t.rows(np.round(np.exp(1 + 0.3 * X)))
    pm.NegativeBinomial("y", mu=pt.exp(line(t)), alpha=pm.HalfNormal("alpha"), observed=y)


@case("no_maximum", "divergence", OF_Y, nu=INF, s=FINITE)
def student_to_normal(t):
    mu, s = pm.Normal("mu"), pm.HalfNormal("s")
    pm.StudentT("y", pm.HalfNormal("nu", 5), mu=mu, sigma=s, observed=t.y(EVEN))


@case("boundary", "boundary", "", psi=FINITE, mu=0, alpha=0)
def hurdle_to_logarithmic(t):
    mu, alpha = pm.HalfNormal("mu"), pm.HalfNormal("alpha")
    y = t.rows(np.r_[[0] * 9, LONG_TAILED])
    pm.HurdleNegativeBinomial("y", psi=pm.Uniform("psi"), mu=mu, alpha=alpha, observed=y)


@case("boundary", "boundary", "", mu=0, alpha=0)
def truncated_to_logarithmic(t):
    counts = pm.NegativeBinomial.dist(mu=pm.HalfNormal("mu"), alpha=pm.HalfNormal("alpha"))
    pm.Truncated("y", counts, lower=1, observed=t.rows(LONG_TAILED))


@case("no_maximum", "divergence", OF_X, a=-INF, b=FINITE, alpha=0)
def hurdle_regression_to_logarithmic(t):
    y = np.r_[[0] * 12, LONG_TAILED]
    mu, alpha = pt.exp(line(t)), pm.HalfNormal("alpha")
    pm.HurdleNegativeBinomial("y", psi=pm.Uniform("psi"), mu=mu, alpha=alpha, observed=t.rows(y))


@case("no_maximum", "divergence", "y_unit", shape=INF, scale=INF)
def lomax_to_exponential(t):
    def logp(y, shape, scale):
        return pt.log(shape / scale) - (shape + 1) * pt.log1p(y / scale)

    pm.CustomDist(
        "y", pm.HalfNormal("shape"), pm.HalfNormal("scale"), logp=logp, observed=t.y(EVEN)
    )


@case("no_maximum", "divergence", "y_unit", shape=INF, scale=INF)
def shifted_pareto_to_exponential(t):
    shape, scale = pm.HalfNormal("shape"), pm.HalfNormal("scale")
    pm.Potential("y", pm.logp(pm.Pareto.dist(shape, scale), t.y(EVEN) + scale))


@case("boundary", "boundary", "y_unit", xi=0, scale=FINITE)
def generalised_pareto_to_exponential(t):
    def logp(y, xi, scale):
        return -pt.log(scale) - (1 + 1 / xi) * pt.log(1 + xi * y / scale)

    pm.CustomDist("y", pm.HalfNormal("xi"), pm.HalfNormal("scale"), logp=logp, observed=t.y(EVEN))


@case("no_maximum", "divergence", "", a=INF, b=INF)
def beta_binomial_to_binomial(t):
    y = t.rows([4, 5, 5, 4, 3, 4, 6, 4])
    pm.BetaBinomial("y", alpha=pm.HalfNormal("a"), beta=pm.HalfNormal("b"), n=12, observed=y)


@case("boundary", "boundary", "", a=0, b=0)
def beta_binomial_to_all_or_none(t):
    y = t.rows([0, 6, 6, 0, 0, 6, 0, 0])
    pm.BetaBinomial("y", alpha=pm.HalfNormal("a"), beta=pm.HalfNormal("b"), n=6, observed=y)


@case("no_maximum", "divergence", "", a=INF)
def dirichlet_multinomial_to_multinomial(t):
    y = t.rows([[3, 4, 5], [4, 4, 4], [3, 3, 6], [2, 5, 5], [3, 4, 5]])
    pm.DirichletMultinomial("y", n=12, a=pm.HalfNormal("a", shape=3), observed=y)


@case("no_maximum", "divergence", OF_Y, shape=INF, location=-INF)
def gamma_to_normal(t):
    y = t.y(-stats.gamma.ppf(EVEN, 30))
    law = pm.Gamma.dist(pm.HalfNormal("shape"), pm.HalfNormal("rate"))
    pm.Potential("y", pm.logp(law, y - pm.Normal("location")))


@case("no_maximum", "divergence", OF_Y, mu=INF, s=0, location=-INF)
def lognormal_to_normal(t):
    y = t.y(-stats.gamma.ppf(EVEN, 30))
    law = pm.LogNormal.dist(pm.Normal("mu"), pm.HalfNormal("s"))
    pm.Potential("y", pm.logp(law, y - pm.Normal("location")))


@case("no_maximum", "divergence", "y_unit", mu=-INF, s=INF)
def truncated_normal_to_exponential(t):
    y = t.y(stats.gamma.ppf(EVEN, 0.6))
    pm.TruncatedNormal("y", pm.Normal("mu"), pm.HalfNormal("s"), lower=0, observed=y)


@case("no_maximum", "divergence", OF_Y, alpha=INF, s=FINITE)
def skew_normal_to_half_normal(t):
    mu, s, alpha = pm.Normal("mu"), pm.HalfNormal("s"), pm.Normal("alpha", 1)
    pm.SkewNormal("y", mu=mu, sigma=s, alpha=alpha, observed=t.y(SKEWED))


@case("no_maximum", "divergence", UNITS, top=INF, half=INF, s=FINITE)
def saturation_to_a_line(t):
    x = t.x(DOSE)
    noisy(t, pm.HalfNormal("top") * x / (pm.HalfNormal("half") + x), CONVEX)


@case("no_maximum", "divergence", UNITS, top=INF, rate=0, s=FINITE)
def exponential_rise_to_a_line(t):
    mean = pm.HalfNormal("top") * (1 - pt.exp(-pm.HalfNormal("rate") * t.x(DOSE)))
    noisy(t, mean, CONVEX)


@case("no_maximum", "divergence", UNITS, top=INF, middle=INF, width=FINITE, s=FINITE)
def logistic_growth_to_exponential(t):
    middle, width = pm.Normal("middle", 4 * t.x_unit), pm.HalfNormal("width", t.x_unit)
    mean = pm.HalfNormal("top") * pm.math.sigmoid((t.x(DOSE) - middle) / width)
    noisy(t, mean, np.exp(0.2 * DOSE + 0.02 * DOSE**2) + 0.1 * NOISE[:8])


@case("no_maximum", "divergence", UNITS, a=INF, b=INF, rate=0, s=FINITE)
def decay_to_a_line(t):
    mean = pm.Normal("a") - pm.HalfNormal("b") * pt.exp(-pm.HalfNormal("rate") * t.x(DOSE))
    noisy(t, mean, CONVEX)


@case("boundary", "boundary", OF_Y, mu=FINITE, left=0, right=FINITE)
def two_piece_laplace_to_exponential(t):
    left, right, gap = pm.HalfNormal("left"), pm.HalfNormal("right"), t.y(SKEWED) - pm.Normal("mu")
    pm.Potential("y", pt.switch(gap < 0, gap / left, -gap / right) - pt.log(left + right))


@case("no_maximum", "divergence", OF_Y, mu=FINITE, kappa=0, b=INF)
def asymmetric_laplace_to_exponential(t):
    kappa, b = pm.HalfNormal("kappa"), pm.HalfNormal("b")
    pm.AsymmetricLaplace("y", kappa=kappa, mu=pm.Normal("mu"), b=b, observed=t.y(SKEWED))


# No upper limit.


@case("no_maximum", "unbounded", ALL, b=FINITE, s=0)
def perfect_line(t):
    noisy(t, line(t, DOSE), 0.3 + 1.7 * DOSE)


@case("no_maximum", "unbounded", OF_Y, mu=FINITE, s=0)
def constant_data(t):
    noisy(t, pm.Normal("mu"), [2.5] * 4)


@case("no_maximum", "unbounded", OF_Y, location=FINITE)
def weibull_at_the_smallest_value(t):
    law = pm.Weibull.dist(pm.HalfNormal("shape", 2), pm.HalfNormal("scale", 2))
    pm.Potential("y", pm.logp(law, t.y([3.1, 3.2, 3.5, 4.4, 7, 15]) - pm.Normal("location")))


# Unidentified.


def twice(t):
    return line(t) + pm.Normal("c") * t.x(2.54 * X)


@case("unidentified", "collinearity", ALL, b=NAN, c=NAN, s=FINITE)
def collinear_regression(t):
    noisy(t, twice(t), X + NOISE)


@case("unidentified", "collinearity", OF_X, b=NAN, c=NAN)
def collinear_logit(t):
    pm.Bernoulli("y", logit_p=twice(t), observed=t.rows(X + NOISE > 0))


@case("unidentified", "collinearity", ALL, a=NAN, level=NAN, b=FINITE)
def dummy_for_every_level(t):
    noisy(t, line(t) + pm.Normal("level", shape=8)[t.rows(GROUP)], X + EFFECT + NOISE)


@case("unidentified", "collinearity", ALL, b=NAN, c=NAN, tau=FINITE)
def collinear_mixed_regression(t):
    noisy(t, twice(t) + intercepts(t), X + EFFECT + NOISE)


@case("unidentified", "collinearity", OF_X, b=NAN, c=NAN, tau=FINITE)
def collinear_mixed_counts(t):
    y = np.round(np.exp(1.5 + 0.3 * X + 0.6 * EFFECT + 0.3 * NOISE))
    pm.Poisson("y", pt.exp(twice(t) + intercepts(t)), observed=t.rows(y))


@case("unidentified", "flat", UNITS, a=NAN, b=NAN, s=FINITE)
def product_of_two(t):
    noisy(t, pm.Normal("a") * pm.Normal("b") * t.x(DOSE), CONVEX)


@case("unidentified", "flat", UNITS, a=NAN, b=NAN, s=FINITE)
def product_of_two_positives(t):
    noisy(t, pm.HalfNormal("a") * pm.HalfNormal("b") * t.x(DOSE), CONVEX)


@case("unidentified", "flat", OF_Y, a=NAN, b=NAN, mu=FINITE)
def two_scales(t):
    spread = pt.sqrt(pm.HalfNormal("a") ** 2 + pm.HalfNormal("b", 3) ** 2)
    pm.Normal("y", pm.Normal("mu"), spread, observed=t.y(SKEWED))


@case("unidentified", "flat", OF_Y, level=[FINITE, FINITE, NAN], s=FINITE)
def level_with_no_rows(t):
    noisy(t, pm.Normal("level", shape=3)[t.rows(GROUP % 2)], NOISE)


@case("unidentified", "flat", OF_Y, tau=NAN, s=NAN, a=FINITE)
def one_row_in_each_group(t):
    effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=48 * t.copies)
    noisy(t, pm.Normal("a") + effects, NOISE)


@case("unidentified", "singular", UNITS, s=FINITE)
def cubed_slope(t):
    mean = pm.Normal("b", 1) ** 3 * t.x([-1.0, 1, -1, 1])
    noisy(t, mean, [1.0, 1, -2, -2])


# Kinks and steps.


@case("converged", "kink", ALL, b=FINITE, s=FINITE)
def median_regression(t):
    pm.Laplace("y", line(t), pm.HalfNormal("s"), observed=t.y(X + NOISE))


@case("converged", "kink", OF_Y, mu=FINITE, s=FINITE)
def median_of_an_even_count(t):
    pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=t.y(SKEWED[1:]))


@case("converged", "kink", OF_Y, mu=FINITE, kappa=FINITE, b=FINITE)
def asymmetric_laplace(t):
    kappa, b = pm.HalfNormal("kappa"), pm.HalfNormal("b")
    y = t.y(stats.laplace_asymmetric.ppf(EVEN[:-1], 1.3))
    pm.AsymmetricLaplace("y", kappa=kappa, mu=pm.Normal("mu"), b=b, observed=y)


@case("converged", "step", ALL, at=FINITE, s=FINITE)
def switchpoint(t):
    x = t.x(np.arange(48.0))
    mean = pt.switch(x < pm.Uniform("at", x.min(), x.max()), pm.Normal("a"), pm.Normal("b"))
    noisy(t, mean, 3 * (np.arange(48) > 11) + NOISE)


@case("converged", None, ALL, knot=FINITE, b=FINITE)
def hinge(t):
    x = np.arange(20.0)
    knot = pm.Normal("knot", t.x(x)[5])
    mean = pm.Normal("a") + pm.Normal("b") * pt.maximum(t.x(x) - knot, 0)
    noisy(t, mean, np.maximum(x - 12.4, 0) + 0.2 * NOISE[:20])
