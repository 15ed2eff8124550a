"""A seeded study of the intervals' coverage and the tests' size, printed as Markdown.

python tests/benchmarks/calibration.py [share of the draws] [words of a case's title]

An interval covers the truth just if the test that agrees with it accepts the truth, so each data set
costs one restricted fit and no limit is sought. Where the outcomes are few, all are enumerated.
"""

import sys
import warnings
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pymc as pm
from scipy import special, stats

import ppmle
from ppmle.fitting.assembly import assemble
from ppmle.optimize.refit import refit

SEED, LEVEL = 1, 0.05
UNLIKELY = 2e-5  # An outcome this improbable is not fitted, and counts as a miss.


@dataclass
class Case:
    """``draw(rng)`` simulates the response. ``outcomes`` are all of them, with their chances."""

    model: pm.Model
    truth: dict
    draw: object = None
    draws: int = 0
    outcomes: list = field(default_factory=list)


def regression():
    X = np.random.default_rng(0).normal(size=(12, 4))
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("b", shape=4), pm.HalfFlat("sigma"), observed=np.arange(12.0))
    return Case(model, {"b[0]": 0, "sigma": 1}, lambda rng: rng.normal(size=12), 2000)


def saturation_curve():
    dose = np.array([0.25, 0.5, 1, 2, 4]).repeat(2)

    def draw(rng):
        return dose / (1 + dose) + 0.05 * rng.normal(size=dose.size)

    with pm.Model() as model:
        mean = pm.HalfFlat("top") * dose / (pm.HalfFlat("half") + dose)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=draw(np.random.default_rng(0)))
    return Case(model, {"half": 1}, draw, 1500)


def unequal_variances():
    arm = np.repeat([0, 1], [4, 8])
    with pm.Model() as model:
        mean, sd = pm.Flat("a") + pm.Flat("gap") * arm, pm.HalfFlat("sigma", shape=2)[arm]
        pm.Normal("y", mean, sd, observed=np.arange(12.0))
    return Case(model, {"gap": 0}, lambda rng: rng.normal(0, 2 - arm), 1000)


def randomised_clusters():
    group = np.repeat(np.arange(8), [3, 4, 5, 6, 6, 7, 8, 9])

    def draw(rng):
        return rng.normal(size=8)[group] + rng.normal(size=group.size)

    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=8)
        mean = pm.Flat("a") + pm.Flat("arm") * (group % 2) + effect[group]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=draw(np.random.default_rng(0)))
    return Case(model, {"arm": 0, "tau": 1}, draw, 600)


def waiting_times():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfFlat("rate"), observed=np.arange(1.0, 4))
    return Case(model, {"rate": 1}, lambda rng: rng.exponential(size=3), 1000)


def gamma_shape():
    X = np.column_stack([np.ones(16), np.random.default_rng(0).normal(size=(16, 2))])
    with pm.Model() as model:
        shape, mean = pm.HalfFlat("shape"), pm.math.exp(X @ pm.Flat("b", shape=3))
        pm.Gamma("y", shape, shape / mean, observed=np.arange(1, 17) / 8)
    return Case(model, {"shape": 2}, lambda rng: rng.gamma(2, 0.5, 16), 800)


def censored_weibull():
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.HalfFlat("shape"), pm.HalfFlat("scale"))
        pm.Censored("y", lifetime, None, 1.2, observed=np.linspace(0.1, 1.2, 12))
    return Case(model, {"shape": 1.5}, lambda rng: rng.weibull(1.5, 12).clip(max=1.2), 800)


def enumerated(*distributions):
    """Independent counts, each over the values that matter."""
    ranges = [range(int(d.ppf(UNLIKELY)), int(d.isf(UNLIKELY)) + 1) for d in distributions]
    values = np.array(list(product(*ranges)))
    chances = np.prod([d.pmf(y) for d, y in zip(distributions, values.T, strict=True)], axis=0)
    return [(y, chance) for y, chance in zip(values, chances, strict=True) if chance > UNLIKELY]


def odds_ratio():
    eta = np.array([-1.0, 0.0])
    with pm.Model() as model:
        pm.Binomial("y", 15, logit_p=pm.Flat("a") + pm.Flat("b") * np.arange(2), observed=[4, 7])
    outcomes = enumerated(*(stats.binom(15, p) for p in special.expit(eta)))
    return Case(model, {"b": 1}, outcomes=outcomes)


def rate_ratio():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * np.arange(2)), observed=[4, 8])
    outcomes = enumerated(stats.poisson(4), stats.poisson(8))
    return Case(model, {"b": np.log(2)}, outcomes=outcomes)


def logit():
    X = np.column_stack([np.ones(30), np.random.default_rng(0).normal(size=(30, 3))])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Flat("b", shape=4), observed=np.arange(30) % 2)
    return Case(model, {"b[1]": 1}, lambda rng: rng.binomial(1, special.expit(X[:, 1])), 1000)


def overdispersed_counts():
    X = np.column_stack([np.ones(15), np.linspace(-1, 1, 15)])

    def draw(rng):
        return rng.poisson(rng.gamma(2, np.exp(X @ [2, 0.5]) / 2))

    with pm.Model() as model:
        mean = pm.math.exp(X @ pm.Flat("b", shape=2))
        y = draw(np.random.default_rng(0))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfFlat("alpha"), observed=y)
    return Case(model, {"b[1]": 0.5}, draw, 600)


def clustered_counts():
    group = np.arange(10).repeat(4)

    def draw(rng):
        return rng.poisson(np.exp(2 + 0.6 * rng.normal(size=10)[group]))

    with pm.Model() as model:
        effect = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=10)
        mean = pm.math.exp(pm.Flat("a") + pm.Flat("arm") * (group % 2) + effect[group])
        pm.Poisson("y", mean, observed=draw(np.random.default_rng(0)))
    return Case(model, {"arm": 0}, draw, 500)


CASES = {
    "Linear regression, 12 rows, 4 slopes": regression,
    "Saturation curve, 10 rows": saturation_curve,
    "Unequal variances, 4 and 8 rows": unequal_variances,
    "8 randomised clusters of 3 to 9 rows": randomised_clusters,
    "Exponential, 3 rows": waiting_times,
    "Gamma regression, 16 rows": gamma_shape,
    "Weibull, 12 rows, 27% censored": censored_weibull,
    "Odds ratio, 15 trials in each arm": odds_ratio,
    "Ratio of two counts with means 4 and 8": rate_ratio,
    "Logit, 30 rows, 4 coefficients": logit,
    "Negative binomial, 15 rows": overdispersed_counts,
    "Poisson, 10 randomised clusters of 4": clustered_counts,
}


def covered(fit, name, value):
    """By the default of confint, the profile and Wald's interval. One that is NaN has missed."""
    test = ppmle.lr_test(fit, {name: value})
    wald = ppmle.confint(fit, name, ci_kind="wald", progressbar=False).to_dataarray().values.ravel()
    return (
        test.pvalue > LEVEL,
        stats.chi2.sf(test.statistic, 1) > LEVEL,
        wald[0] <= value <= wald[1],
    )


def run(case, share):
    """The coverage of each true value by each kind of interval, and the number of data sets."""
    first, rng = ppmle.fit(case.model, progressbar=False), np.random.default_rng(SEED)
    count = round(share * case.draws)
    outcomes = case.outcomes or [(case.draw(rng), 1 / count) for _ in range(count)]
    [term] = (term for term in first.problem.graph.terms if term.name == "y")
    total = np.zeros((len(case.truth), 3))
    for y, chance in outcomes:
        # As in a bootstrap, the graphs are built once and each search starts warm.
        problem = first.problem.with_data({term.observed: y})
        if solution := refit(problem.objective, first.solution):
            fit = assemble(problem, solution)
            total += chance * np.array([covered(fit, *pair) for pair in case.truth.items()])
    return total, count


def main(share="1", words=""):
    warnings.simplefilter("ignore", ppmle.FitWarning)
    columns = ["Case", "Of", "Default", "Profile", "Wald", "Data sets"]
    for row in (columns, ["---"] * len(columns)):
        print("|", " | ".join(row), "|")
    for title, build in CASES.items():
        if words in title:
            coverage, count = run(case := build(), float(share))
            for name, shares in zip(case.truth, coverage, strict=True):
                cells = [
                    title,
                    f"`{name}`",
                    *(f"{100 * s:.1f}" for s in shares),
                    str(count or "all"),
                ]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
