"""Mixed models by Laplace's approximation, on one thread, beside glmmTMB, lme4 and mixedlm-rs.

python tests/benchmarks/mixed_models.py [binary] [lecturers] [slopes] [few_slopes]
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from peers import is_ahead
from scipy.special import expit
from threadpoolctl import threadpool_limits
from timing import timed

import ppmle

FIT = """
suppressMessages(library({package}))
d <- read.csv("{path}")
seconds <- system.time({{m <- {call}; v <- vcov(m)}})[["elapsed"]]
cat(seconds, format(as.numeric(logLik(m)), digits = 12), format(packageVersion("{package}")))
"""


def in_r(package, script):
    """What the script prints, or None if R or the package is not installed."""
    if not shutil.which("Rscript"):
        return None
    guarded = f'if (!requireNamespace("{package}", quietly = TRUE)) quit()\n{script}\n'
    run = subprocess.run(
        ["Rscript", "-"], input=guarded, capture_output=True, text=True, check=True
    )
    return run.stdout or None


def binary(rows=100_000, groups=5_000):
    rng = np.random.default_rng(0)
    g, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 5))
    eta = -0.3 + x @ np.linspace(-0.5, 0.5, 5) + 0.8 * rng.normal(size=groups)[g]
    y = rng.binomial(1, expit(eta))
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=groups)
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=5) + u[g], observed=y)
    return model, pd.DataFrame(x).add_prefix("x").assign(g=g, y=y)


def lecturers():
    """The InstEval ratings, which come with lme4."""
    if (text := in_r("lme4", 'write.csv(lme4::InstEval[c("y", "service", "s", "d")])')) is None:
        return None, None
    data = pd.read_csv(io.StringIO(text), index_col=0)
    (s, students), (d, teachers) = pd.factorize(data["s"]), pd.factorize(data["d"])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau_s"), shape=students.size)
        v = pm.Normal("v", 0, pm.HalfNormal("tau_d"), shape=teachers.size)
        mean = pm.Normal("a", 0, 5) + pm.Normal("b") * data["service"].to_numpy() + u[s] + v[d]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data["y"].to_numpy())
    return model, data


def slopes(groups=10_000, size=10):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    true = rng.multivariate_normal([1, 0.5], [[1, 0.15], [0.15, 0.25]], groups)
    y = true[g, 0] + true[g, 1] * x + rng.normal(size=g.size)
    with pm.Model() as model:
        chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2))[0]
        u = pm.MvNormal("u", pm.Normal("b", shape=2), chol=chol, shape=(groups, 2))
        pm.Normal("y", u[g, 0] + u[g, 1] * x, pm.HalfNormal("sigma"), observed=y)
    return model, pd.DataFrame({"x": x, "y": y, "g": g})


BINARY = "glmmTMB(y ~ x0 + x1 + x2 + x3 + x4 + (1 | g), d, family = binomial)"
SLOPES = "lmer(y ~ x + (x | g), d, REML = FALSE)"
# Each with its peer in R, and the least acceptable ratio of that peer's time to ours.
CASES = {
    "binary": (binary, "glmmTMB", BINARY, 20),
    "lecturers": (lecturers, "lme4", "lmer(y ~ service + (1 | s) + (1 | d), d, REML = FALSE)", 4),
    "slopes": (slopes, "lme4", SLOPES, 2.5),
    "few_slopes": (partial(slopes, groups=200), "lme4", SLOPES, 0),
}
MIXEDLM_TARGET = 0.1


def is_ahead_of_r(data, package, call, target, seconds, loglik):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        printed = in_r(package, FIT.format(package=package, path=path.as_posix(), call=call))
    if printed is None:
        print(f"  {package} is not installed")
        return True
    theirs, their_loglik, version = printed.split()
    ratio = float(theirs) / seconds
    print(
        f"  {package} {version}: {float(theirs):.3f} s, ratio {ratio:.2f} (target {target}), "
        f"loglik {float(their_loglik):.4f}"
    )
    return ratio >= target and abs(float(their_loglik) - loglik) < 1e-2


def main(names):
    threadpool_limits(1)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")
    passed = True
    for name in names or CASES:
        declare, package, call, target = CASES[name]
        model, data = declare()
        if model is None:
            print(f"{name}: {package}, which holds the data, is not installed")
            continue
        seconds, fit = timed(lambda model=model: ppmle.fit(model, quadrature=1, progressbar=False))
        print(f"{name}: {seconds:.3f} s, loglik {fit.loglik:.4f}")
        passed &= is_ahead_of_r(data, package, call, target, seconds, fit.loglik)
        if name == "slopes":
            answer = fit.estimate["b"].to_numpy(), fit.se["b"].to_numpy()
            passed &= is_ahead("mixedlm_rs", name, data, MIXEDLM_TARGET, seconds, *answer)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
