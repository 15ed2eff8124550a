"""A seeded study of the coverage of 95% intervals in small samples, printed as Markdown.

python tests/benchmarks/calibration.py [data sets] [words of a case's title]

An interval covers the truth just if the test that agrees with it accepts the truth, so no limit is
sought. Where the outcomes are few, all are fitted. Otherwise many data sets are drawn and ranked by
a rough statistic, and a stratified sample of them is fitted, mostly from the two tails.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats

import ppmle
from ppmle.fitting.assembly import assemble
from ppmle.optimize.refit import refit

SEED, LEVEL = 1, 0.05
POOL = 100_000
# The lower tail, the middle and the upper tail: their shares of the pool, and of the fits.
STRATA = (0.08, 0.35), (0.84, 0.3), (0.08, 0.35)
UNLIKELY = 2e-5  # An outcome this improbable is not fitted, and counts as a miss.


class Case(NamedTuple):
    """``sample(count)`` gives responses with their weights. The model's own is a typical one."""

    model: pm.Model
    name: str
    truth: float
    sample: Callable


def stratified(pool, rough, count):
    """Evenly spaced rows of the ranked pool from a random start, so the estimate has no bias."""
    ranked, rng, start, found = pool[np.argsort(rough)], np.random.default_rng(SEED), 0.0, []
    for width, share in STRATA:
        size = max(round(share * count), 1)
        places = start + width * (np.arange(size) + rng.uniform()) / size
        found += [(ranked[int(POOL * place)], width / size) for place in places]
        start += width
    return found


def enumerated(distributions, _count):
    """Independent counts, each over the values that matter."""
    ranges = [range(int(d.ppf(UNLIKELY)), int(d.isf(UNLIKELY)) + 1) for d in distributions]
    values = np.array(list(product(*ranges)))
    chances = np.prod([d.pmf(y) for d, y in zip(distributions, values.T, strict=True)], axis=0)
    return [(y, chance) for y, chance in zip(values, chances, strict=True) if chance > UNLIKELY]


def least_squares(X, responses):
    """For each response, a multiple of its last coefficient's t, and its sum of squares."""
    coefficients, squares, *_ = np.linalg.lstsq(X, responses.T)
    return coefficients[-1] / np.sqrt(squares), squares


def design(rows, slopes):
    return np.column_stack([np.ones(rows), np.random.default_rng(0).normal(size=(rows, slopes))])


def two_arms(rows):
    return np.column_stack([np.ones(rows), np.arange(rows) % 2])


def regression(rng, name):
    X, pool = design(12, 3), rng.normal(size=(POOL, 12))
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("b", shape=4), pm.HalfFlat("sigma"), observed=pool[0])
    rough = least_squares(X, pool)[name == "sigma"]
    return Case(model, name, 1 * (name == "sigma"), partial(stratified, pool, rough))


def saturation_curve(rng):
    dose = np.array([0.25, 0.5, 1, 2, 4]).repeat(2)
    curve, noise = dose / (1 + dose), 0.05 * rng.normal(size=(POOL, dose.size))
    with pm.Model() as model:
        mean = pm.HalfFlat("top") * dose / (pm.HalfFlat("half") + dose)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=curve + noise[0])
    rough, _ = least_squares(np.column_stack([curve, curve / (1 + dose)]), noise)
    return Case(model, "half", 1, partial(stratified, curve + noise, rough))


def unequal_variances(rng):
    arm = np.repeat([0, 1], [4, 8])
    pool = rng.normal(0, 2 - arm, (POOL, arm.size))
    with pm.Model() as model:
        mean, sd = pm.Flat("a") + pm.Flat("gap") * arm, pm.HalfFlat("sigma", shape=2)[arm]
        pm.Normal("y", mean, sd, observed=pool[0])
    rough = stats.ttest_ind(pool[:, :4], pool[:, 4:], axis=1, equal_var=False).statistic
    return Case(model, "gap", 0, partial(stratified, pool, rough))


def randomised_clusters(rng, name):
    sizes = np.array([3, 4, 5, 6, 6, 7, 8, 9])
    group = np.arange(8).repeat(sizes)
    pool = rng.normal(size=(POOL, 8))[:, group] + rng.normal(size=(POOL, group.size))
    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=8)
        mean = pm.Flat("a") + pm.Flat("arm") * (group % 2) + effect[group]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=pool[0])
    rough = least_squares(two_arms(8), pool @ np.eye(8)[group] / sizes)[name == "tau"]
    return Case(model, name, 1 * (name == "tau"), partial(stratified, pool, rough))


def waiting_times(rng):
    pool = rng.exponential(size=(POOL, 3))
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfFlat("rate"), observed=pool[0])
    return Case(model, "rate", 1, partial(stratified, pool, pool.sum(axis=1)))


def gamma_shape(rng):
    X, pool = design(16, 2), rng.gamma(2, 0.5, (POOL, 16))
    with pm.Model() as model:
        shape, mean = pm.HalfFlat("shape"), pm.math.exp(X @ pm.Flat("b", shape=3))
        pm.Gamma("y", shape, shape / mean, observed=pool[0])
    _, rough = least_squares(X, np.cbrt(pool / pool.mean(axis=1, keepdims=True)))
    return Case(model, "shape", 2, partial(stratified, pool, rough))


def censored_weibull(rng):
    pool = rng.weibull(1.5, (POOL, 12)).clip(max=1.2)
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.HalfFlat("shape"), pm.HalfFlat("scale"))
        pm.Censored("y", lifetime, None, 1.2, observed=pool[0])
    # The shape's score, with the scale profiled out.
    died, logs = pool < 1.2, 1.5 * np.log(pool)
    score = 1 + logs - np.average(logs, axis=1, weights=pool**1.5, keepdims=True)
    rough = (score * died).sum(axis=1) / np.sqrt(died.sum(axis=1).clip(1))
    return Case(model, "shape", 1.5, partial(stratified, pool, rough))


def odds_ratio(_rng):
    with pm.Model() as model:
        pm.Binomial("y", 15, logit_p=pm.Flat("a") + pm.Flat("b") * np.arange(2), observed=[4, 7])
    arms = [stats.binom(15, special.expit(eta)) for eta in (-1, 0)]
    return Case(model, "b", 1, partial(enumerated, arms))


def rate_ratio(_rng):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * np.arange(2)), observed=[4, 8])
    return Case(model, "b", np.log(2), partial(enumerated, [stats.poisson(4), stats.poisson(8)]))


def logit(rng):
    X = design(30, 3)
    chance = special.expit(X[:, -1])
    pool, sd = rng.binomial(1, chance, (POOL, 30)), np.sqrt(chance * (1 - chance))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Flat("b", shape=4), observed=np.arange(30) % 2)
    rough, _ = least_squares(X * sd[:, None], (pool - chance) / sd)
    return Case(model, "b[3]", 1, partial(stratified, pool, rough))


def overdispersed_counts(rng):
    X = np.column_stack([np.ones(15), np.linspace(-1, 1, 15)])
    true_mean = np.exp(X @ [2, 0.5])
    pool = rng.poisson(rng.gamma(2, true_mean / 2, (POOL, 15)))
    with pm.Model() as model:
        mean = pm.math.exp(X @ pm.Flat("b", shape=2))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfFlat("alpha"), observed=pool[0])
    rough, _ = least_squares(X, pool / true_mean)
    return Case(model, "b[1]", 0.5, partial(stratified, pool, rough))


def clustered_counts(rng):
    group = np.arange(10).repeat(4)
    pool = rng.poisson(np.exp(2 + 0.6 * rng.normal(size=(POOL, 10))[:, group]))
    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=10)
        mean = pm.math.exp(pm.Flat("a") + pm.Flat("arm") * (group % 2) + effect[group])
        pm.Poisson("y", mean, observed=pool[0])
    rough, _ = least_squares(two_arms(10), np.log(pool @ np.eye(10)[group] + 0.5))
    return Case(model, "arm", 0, partial(stratified, pool, rough))


CASES = {
    "Regression slope, 12 rows, 4 coefficients": partial(regression, name="b[3]"),
    "Its residual deviation": partial(regression, name="sigma"),
    "Half-saturation dose of a curve, 10 rows": saturation_curve,
    "Difference of means with unequal variances, 4 and 8 rows": unequal_variances,
    "Treatment of 8 clusters of 3 to 9 normal rows": partial(randomised_clusters, name="arm"),
    "The deviation between those clusters": partial(randomised_clusters, name="tau"),
    "Exponential rate, 3 rows": waiting_times,
    "Gamma shape, 16 rows, 3 coefficients": gamma_shape,
    "Weibull shape, 12 rows, 27% censored": censored_weibull,
    "Odds ratio, 15 trials in each arm": odds_ratio,
    "Ratio of two counts with means 4 and 8": rate_ratio,
    "Logit slope, 30 rows, 4 coefficients": logit,
    "Negative binomial slope, 15 rows": overdispersed_counts,
    "Treatment of 10 clusters of 4 Poisson rows": clustered_counts,
}


def covered(fit, name, truth):
    """By the default of confint, the profile and Wald's interval. One that is NaN has missed."""
    test = ppmle.lr_test(fit, {name: truth})
    lower, upper = ppmle.summary(fit, name, ci_kind="wald").iloc[0, 2:4]
    return test.pvalue > LEVEL, stats.chi2.sf(test.statistic, 1) > LEVEL, lower <= truth <= upper


def coverage(case, count):
    """That of each kind of interval. A data set that cannot be fitted has missed."""
    first, total = ppmle.fit(case.model, progressbar=False), np.zeros(3)
    [term] = (term for term in first.problem.graph.terms if term.name == "y")
    for y, weight in case.sample(count):
        # As in a bootstrap, the graphs are built once and each search starts warm.
        problem = first.problem.with_data({term.observed: y})
        if solution := refit(problem.objective, first.solution):
            total += weight * np.array(covered(assemble(problem, solution), case.name, case.truth))
    return total


def main(count="300", words=""):
    warnings.simplefilter("ignore", ppmle.FitWarning)
    print("| Case | Default | Profile | Wald |\n|---|---|---|---|")
    for title, build in CASES.items():
        if words in title:
            shares = coverage(build(np.random.default_rng(SEED)), int(count))
            print("|", " | ".join([title, *(f"{100 * s:.1f}" for s in shares)]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
