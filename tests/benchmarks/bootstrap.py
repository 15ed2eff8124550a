"""1,000 bootstrap refits of a 1,000-row logit, beside a loop over statsmodels' Logit.

    python tests/benchmarks/bootstrap.py

Both sides fit the same replicates, and statsmodels too starts from the estimate. The run fails
if the answers differ, or if ppmle is not three times as fast.
"""

import sys
import time
from functools import partial

import numpy as np
import pymc as pm
import statsmodels.api as sm
from scipy.special import expit

import ppmle

ROWS, COLUMNS, DRAWS, SEED, ROUNDS = 1000, 5, 1000, 1, 5
TARGET = 3


def timed(*works):
    """The least CPU time of each over a few alternating rounds, and their results."""
    seconds, results = np.zeros((ROUNDS, len(works))), {}
    for round_, k in np.ndindex(seconds.shape):
        started = time.process_time()
        results[k] = works[k]()
        seconds[round_, k] = time.process_time() - started
    return seconds.min(axis=0), results.values()


def main():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, COLUMNS - 1))])
    y = rng.binomial(1, expit(X @ np.linspace(-0.5, 1, COLUMNS)))
    with pm.Model():
        pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", shape=COLUMNS), observed=y)
        fit = ppmle.fit(progressbar=False)
    start = fit.estimate["beta"].to_numpy()

    def cases(rng):
        rows = rng.integers(ROWS, size=ROWS)
        return y[rows], X[rows]

    def responses(rng):
        return rng.spawn(1)[0].binomial(1, expit(X @ start)), X

    def loop(draw):
        replicates = map(draw, np.random.default_rng(SEED).spawn(DRAWS))
        return np.array([sm.Logit(*data).fit(start, disp=False).params for data in replicates])

    passed = True
    for kind, draw in {"case": cases, "parametric": responses}.items():
        options = {"kind": kind, "random_seed": SEED, "progressbar": False}
        refits = partial(ppmle.bootstrap, fit, DRAWS, **options)
        (ours, theirs), (found, expected) = timed(refits, partial(loop, draw))
        gap = np.abs(found.draws["beta"].to_numpy() - expected).max()
        print(
            f"{kind:>10}: ppmle {ours:.2f} s, statsmodels {theirs:.2f} s, "
            f"ratio {theirs / ours:.1f} (target {TARGET}); largest difference {gap:.1e}"
        )
        passed &= gap < 1e-7 and theirs / ours >= TARGET
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
