"""Times two large mixed models, beside lme4 and glmmTMB where R has them."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import ppmle

SCRIPT = """
if (!requireNamespace("{package}", quietly = TRUE)) quit()
d <- read.csv("{path}")
seconds <- system.time(m <- {package}::{call})[["elapsed"]]
cat(seconds, format(as.numeric(logLik(m)), digits = 12))
"""


def binary(rng, rows=100_000, groups=5_000):
    g, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 5))
    eta = -0.3 + x @ np.linspace(-0.5, 0.5, 5) + 0.8 * rng.normal(size=groups)[g]
    y = rng.binomial(1, expit(eta))
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=groups)
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=5) + u[g], observed=y)
    data = pd.DataFrame(x).add_prefix("x").assign(g=g, y=y)
    call = "glmmTMB(y ~ x0 + x1 + x2 + x3 + x4 + (1 | g), d, family = binomial)"
    return model, data, "glmmTMB", call


def crossed(rng, rows=73_421, students=2_972, lecturers=1_128):
    popularity = rng.gamma(1, size=lecturers)
    s = rng.integers(students, size=rows)
    d = rng.choice(lecturers, rows, p=popularity / popularity.sum())
    x = rng.binomial(1, 0.4, rows)
    effects = 0.33 * rng.normal(size=students)[s] + 0.52 * rng.normal(size=lecturers)[d]
    y = 3.2 - 0.1 * x + effects + 1.18 * rng.normal(size=rows)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a", 0, 5), pm.HalfNormal("tau_s"), shape=students)
        v = pm.Normal("v", 0, pm.HalfNormal("tau_d"), shape=lecturers)
        pm.Normal("y", pm.Normal("b") * x + u[s] + v[d], pm.HalfNormal("sigma"), observed=y)
    data = pd.DataFrame({"y": y, "x": x, "s": s, "d": d})
    return model, data, "lme4", "lmer(y ~ x + (1 | s) + (1 | d), d, REML = FALSE)"


def peer(data, package, call):
    """The peer's seconds and log-likelihood, or nothing if it is not installed."""
    if not shutil.which("Rscript"):
        return []
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        script = SCRIPT.format(package=package, path=path.as_posix(), call=call)
        run = subprocess.run(
            ["Rscript", "-"], input=script, capture_output=True, text=True, check=True
        )
    return [float(word) for word in run.stdout.split()]


def main():
    for declare in (binary, crossed):
        model, data, package, call = declare(np.random.default_rng(0))
        started = time.perf_counter()
        fit = ppmle.fit(model, quadrature=1, progressbar=False)
        seconds = time.perf_counter() - started
        line = f"{declare.__name__}: {seconds:.2f} s, loglik {fit.loglik:.4f}"
        if theirs := peer(data, package, call):
            print(f"{line}; {theirs[0] / seconds:.1f} times {package}, loglik {theirs[1]:.4f}")
        else:
            print(f"{line}; {package} is not installed")


if __name__ == "__main__":
    main()
