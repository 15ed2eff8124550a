"""Two large mixed models by Laplace's approximation, beside glmmTMB and lme4 where R has them.

python tests/benchmarks/mixed_models.py
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit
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


# Each with its peer, and the least acceptable ratio of the peer's time to ours.
CASES = {
    binary: ("glmmTMB", "glmmTMB(y ~ x0 + x1 + x2 + x3 + x4 + (1 | g), d, family = binomial)", 3),
    lecturers: ("lme4", "lmer(y ~ service + (1 | s) + (1 | d), d, REML = FALSE)", 1),
}


def by_peer(data, package, call):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        return in_r(package, FIT.format(package=package, path=path.as_posix(), call=call))


def main():
    passed = True
    for declare, (package, call, target) in CASES.items():
        model, data = declare()
        if model is None:
            print(f"{declare.__name__}: {package}, which holds the data, is not installed")
            continue
        seconds, fit = timed(lambda model=model: ppmle.fit(model, quadrature=1, progressbar=False))
        print(f"{declare.__name__}: {seconds:.2f} s, loglik {fit.loglik:.4f}")
        if (printed := by_peer(data, package, call)) is None:
            print(f"  {package} is not installed")
            continue
        theirs, loglik, version = printed.split()
        ratio = float(theirs) / seconds
        print(
            f"  {package} {version}: {float(theirs):.2f} s, ratio {ratio:.1f} (target {target}), "
            f"loglik {float(loglik):.4f}"
        )
        passed &= ratio >= target and abs(float(loglik) - fit.loglik) < 1e-2
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
