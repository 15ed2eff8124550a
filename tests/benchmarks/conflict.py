"""A seeded study of how often a comparison finds conflict, printed as Markdown.

python tests/benchmarks/conflict.py [data sets for each model]

The data sets are drawn with NumPy, so they do not depend on how ppmle reads a prior.
"""

import sys
import warnings

import numpy as np
import pymc as pm
from scipy.special import expit

import ppmle

SEED, DATA_SETS = 1, 100
MOST_FALSE_ALARMS, LEAST_POWER, DISTANCE = 0.07, 0.90, 4
PREDICTIVE_DRAWS = 4000


class Design:
    """``truth`` draws from the priors in ``declare``, and ``estimate`` estimates ``moved``."""

    moved, directions = None, (1, -1)


class Regression(Design):
    title, moved = "Normal regression with a scale, 30 rows", "b"
    x = np.linspace(-1.5, 1.5, 30)

    def truth(self, rng):
        return {"a": rng.normal(0, 2), "b": rng.normal(0, 0.5), "sigma": abs(rng.normal())}

    def simulate(self, rng, a, b, sigma):
        return rng.normal(a + b * self.x, sigma)

    def estimate(self, y):
        return self.x @ y / (self.x @ self.x)

    def declare(self, y):
        mean = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 0.5) * self.x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)


class Logit(Design):
    title, moved = "Logit, 120 rows", "b"
    X = np.column_stack([np.ones(120), np.linspace(-1.5, 1.5, 120), np.resize([-1, 1], 120)])
    scales = (0.7, 0.4, 0.4)

    def truth(self, rng):
        return dict(zip("abc", rng.normal(0, self.scales), strict=True))

    def simulate(self, rng, a, b, c):
        return rng.random(len(self.X)) < expit(self.X @ [a, b, c])

    def estimate(self, y):
        beta = np.zeros(3)
        for _ in range(6):
            p = expit(self.X @ beta)
            beta += np.linalg.solve(self.X.T * (p * (1 - p)) @ self.X, self.X.T @ (y - p))
        return beta[1]

    def declare(self, y):
        terms = zip("abc", self.scales, self.X.T, strict=True)
        eta = sum(pm.Normal(name, 0, scale) * column for name, scale, column in terms)
        pm.Bernoulli("y", logit_p=eta, observed=y)


class SmallLogit(Logit):
    """Its estimate is often infinite, so it has no prior-predictive standard deviation."""

    title, moved = "Logit, 20 rows, often separated", None
    X, scales = Logit.X[::6] * [1, 1, 0] + np.outer(np.resize([-1, 1], 20), [0, 0, 1]), (2, 2, 2)


class Rates(Design):
    title, moved, directions = "Two Poisson rates with gamma priors", "first", (1,)
    exposure = 10

    def truth(self, rng):
        return {"first": rng.gamma(6, 1 / 2), "second": rng.gamma(1.5, 1 / 4)}

    def simulate(self, rng, first, second):
        return rng.poisson(self.exposure * np.array([first, second]))

    def estimate(self, y):
        return y[0] / self.exposure

    def declare(self, y):
        rates = pm.math.stack([pm.Gamma("first", 6, 2), pm.Gamma("second", 1.5, 4)])
        pm.Poisson("y", self.exposure * rates, observed=y)


class Arms(Design):
    title, moved, directions = "Four binomial arms with beta priors", "control", (1,)
    trials = 40

    def truth(self, rng):
        return {"control": rng.beta(4, 16), "treated": rng.beta(2, 8, 3)}

    def simulate(self, rng, control, treated):
        return rng.binomial(self.trials, np.r_[control, treated])

    def estimate(self, y):
        return y[0] / self.trials

    def declare(self, y):
        pm.Binomial("y_control", self.trials, pm.Beta("control", 4, 16), observed=y[0])
        pm.Binomial("y", self.trials, pm.Beta("treated", 2, 8, shape=3), observed=y[1:])


class MetaAnalysis(Design):
    title, moved = "Meta-analysis of 10 studies", "mu"
    se = np.linspace(0.1, 0.4, 10)

    def truth(self, rng):
        return {"mu": rng.normal(0, 0.3), "tau": abs(rng.normal(0, 0.3))}

    def simulate(self, rng, mu, tau):
        return rng.normal(mu, np.hypot(tau, self.se))

    def estimate(self, y):
        return y.mean()

    def declare(self, y):
        mu, tau = pm.Normal("mu", 0, 0.3), pm.HalfNormal("tau", 0.3)
        pm.Normal("y", pm.Normal("theta", mu, tau, shape=y.size), self.se, observed=y)


DESIGNS = (Regression(), Logit(), SmallLogit(), Rates(), Arms(), MetaAnalysis())


def data_sets(design, count, is_moved):
    """From the priors, or with one parameter set far out in its estimate's prior predictive."""
    rng = np.random.default_rng([SEED, DESIGNS.index(design), is_moved])
    changes = [{}]
    if is_moved:
        drawn = (design.simulate(rng, **design.truth(rng)) for _ in range(PREDICTIVE_DRAWS))
        estimates = np.array([design.estimate(y) for y in drawn])
        far = estimates.mean() + DISTANCE * estimates.std() * np.array(design.directions)
        changes = [{design.moved: value} for value in far]
    for k in range(count):
        yield design.simulate(rng, **design.truth(rng) | changes[k % len(changes)])


def compared(design, y):
    with pm.Model() as model:
        design.declare(y)
    fit = ppmle.fit(model, progressbar=False)
    return ppmle.compare_posterior(fit, ci_kind="wald", random_seed=SEED, progressbar=False)


def tally(design, count):
    """False alarms and their data sets, the same for true ones, and the posteriors from NUTS."""
    counts, by_nuts = [], 0
    for is_moved, size in ((False, count), (True, count * 3 // 10 if design.moved else 0)):
        alarms = 0
        for y in data_sets(design, size, is_moved) if size else ():
            comparison = compared(design, y)
            # A true alarm has to name the parameter that was moved.
            alarms += (
                design.moved in comparison.conflicts if is_moved else any(comparison.conflicts)
            )
            by_nuts += comparison.idata["posterior"].attrs["sampling_method"] == "NUTS"
        counts += [alarms, size]
    return np.array([*counts, by_nuts])


def show(title, counts):
    pairs = (counts[:2], counts[2:4])
    shares = (f"{k} of {n} ({k / n:.1%})" if n else "" for k, n in pairs)
    print("|", " | ".join([title, *shares, str(counts[4])]), "|", flush=True)


def main(count=DATA_SETS):
    warnings.simplefilter("ignore", ppmle.FitWarning)
    print("| Model | False alarms | Conflicts found | Posteriors from NUTS |")
    print("|---|---:|---:|---:|")
    total = 0
    for design in DESIGNS:
        show(design.title, counts := tally(design, count))
        total += counts
    show("All", total)
    return total[0] <= MOST_FALSE_ALARMS * total[1] and total[2] >= LEAST_POWER * total[3]


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
