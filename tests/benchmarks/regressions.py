"""Regressions of a million rows, beside statsmodels, glum and lifelines, and the logit's floor.

    python tests/benchmarks/regressions.py [logit] [Poisson] ["negative binomial"] ...

The peers run under the interpreter that PEER_PYTHON names, and by default under this one.
"""

import sys
from unittest import mock

import numpy as np
import pymc as pm
from peers import is_ahead
from threadpoolctl import threadpool_limits
from timing import timed

import ppmle
from ppmle.likelihood.rowwise import row_kernel

ROWS, COEFFICIENTS = 1_000_000, 20
# The least acceptable ratio of each peer's time to ours.
TARGETS = {
    "logit": {"statsmodels": 5, "glum": 3},
    "Poisson": {"statsmodels": 5, "glum": 3},
    "negative binomial": {"statsmodels": 3},
    "censored Weibull": {"lifelines": 5},
}


def simulate(family, rows=ROWS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, COEFFICIENTS))
    X[:, 0] = 1
    eta = X @ np.linspace(0.3, -0.3, COEFFICIENTS)
    if family == "logit":
        return {"X": X, "y": (rng.logistic(eta) > 0).astype(int)}
    if family == "Poisson":
        return {"X": X, "y": rng.poisson(np.exp(eta))}
    if family == "negative binomial":
        return {"X": X, "y": rng.negative_binomial(2, 2 / (2 + np.exp(eta)))}
    limit = rng.exponential(3, rows)
    y = np.minimum(np.exp(eta) * rng.weibull(1.5, rows), limit)
    return {"X": X, "y": y, "censored_at": limit}


def declare(family, X, y, censored_at=None):
    with pm.Model() as model:
        eta = X @ pm.Normal("beta", shape=X.shape[1])
        if family == "logit":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        elif family == "Poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        elif family == "negative binomial":
            pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.HalfNormal("alpha"), observed=y)
        else:
            lifetime = pm.Weibull.dist(pm.HalfNormal("shape"), pm.math.exp(eta))
            pm.Censored("y", lifetime, lower=None, upper=censored_at, observed=y)
    return model


def fitted(model, **options):
    fit = ppmle.fit(model, progressbar=False, **options)
    assert fit.status == "converged"
    return fit.estimate["beta"].to_numpy(), fit.se["beta"].to_numpy()


def print_floor(model, X, seconds):
    with mock.patch.object(row_kernel, "fold", wraps=row_kernel.fold) as fold:
        fitted(model)
    passes = sum(call.args[2][-1].stop for call in fold.call_args_list) / len(X)
    weighted = X * np.linspace(0.1, 0.25, len(X))[:, None]
    product = timed(lambda: X.T @ weighted)[0]
    print(
        f"  floor: {passes:.1f} passes × {product:.3f} s for one XᵀWX = {passes * product:.2f} s; "
        f"the fit takes {seconds / (passes * product):.2f} times that"
    )


def main(families):
    passed = True
    for family in families or TARGETS:
        data = simulate(family)
        model = declare(family, **data)
        seconds, answer = timed(lambda model=model: fitted(model))
        with threadpool_limits(1):
            alone = timed(lambda model=model: fitted(model))[0]
        print(f"{family}: {seconds:.3f} s, and {alone:.3f} s on one thread")
        if family == "logit":
            print_floor(model, data["X"], seconds)
        for peer, target in TARGETS[family].items():
            passed &= is_ahead(peer, family, data, target, seconds, *answer)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
