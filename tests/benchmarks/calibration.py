"""A seeded study of the intervals' coverage and the tests' size, printed as Markdown.

python tests/benchmarks/calibration.py [draws]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import ppmle

SEED, LEVEL = 1, 0.05
TESTS = {"LR": ppmle.lr_test, "Wald": ppmle.wald_test, "score": ppmle.score_test}


def normal_scale():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.arange(15.0))
    return model, {"mu": 0, "sigma": 1}, "sigma"


def logit(n):
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * np.linspace(-2, 2, n)
        pm.Bernoulli("y", logit_p=eta, observed=np.arange(n) % 2)
    return model, {"a": 0, "b": 1.5}, "b"


def censored_weibull():
    with pm.Model() as model:
        lifetime = pm.Weibull.dist(pm.HalfNormal("shape"), pm.HalfNormal("scale"))
        pm.Censored("y", lifetime, None, 1.0, observed=np.linspace(0.1, 1, 40))
    return model, {"shape": 1.5, "scale": 1}, "shape"


def variance_on_its_bound():
    noise = np.linspace(0.5, 1.5, 100) ** 2
    with pm.Model() as model:
        sd = pm.math.sqrt(noise + pm.HalfNormal("tau2"))
        pm.Normal("y", pm.Normal("mu"), sd, observed=np.linspace(-2, 2, noise.size))
    return model, {"mu": 0, "tau2": 0}, "tau2"


CASES = {
    "Normal `sigma`, n = 15": normal_scale,
    "Logit slope, n = 25": lambda: logit(25),
    "Logit slope, n = 200": lambda: logit(200),
    "Weibull shape, n = 40, 37% censored": censored_weibull,
    "Variance of 0 between 100 studies": variance_on_its_bound,
}


def run(model, truth, name, draws):
    """Percentages of all the data sets. One that gives no interval has missed."""

    def statistics(fit):
        results = {kind: test(fit, {name: truth[name]}) for kind, test in TESTS.items()}
        lower, upper = ppmle.confint(fit, name, progressbar=False)[name].to_numpy()
        found = {kind: result.pvalue < LEVEL for kind, result in results.items()}
        found["LR as chi2(1)"] = stats.chi2.sf(results["LR"].statistic, 1) < LEVEL
        return {"profile": lower <= truth[name] <= upper, **found}

    study = ppmle.simulation_study(
        model,
        truth,
        draws,
        var_names=name,
        statistics=statistics,
        random_seed=SEED,
        progressbar=False,
    )
    shares = study.statistics.fillna(False).astype(float).mean()
    shares = pd.concat([pd.Series({"Wald interval": study.table["coverage"].item()}), shares])
    others = [
        f"{count} {status}" for status, count in study.counts.items() if status != "converged"
    ]
    return [*(f"{100 * share:.1f}" for share in shares), ", ".join(others) or "none"]


def main():
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    warnings.simplefilter("ignore", ppmle.FitWarning)
    columns = ["Case", "Wald interval", "Profile", *TESTS, "LR as χ²(1)", "Not converged"]
    for row in (columns, ["---"] * len(columns)):
        print("|", " | ".join(row), "|")
    for title, build in CASES.items():
        print("|", " | ".join([title, *run(*build(), draws)]), "|", flush=True)


if __name__ == "__main__":
    main()
