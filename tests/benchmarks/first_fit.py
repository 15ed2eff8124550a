"""The first fit in a new process, standard errors included, against PyMC's own tools.

python tests/benchmarks/first_fit.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

ROWS, COEFFICIENTS, REPEATS = 1000, 8, 3
FAMILIES = ("logit", "negative binomial")


def declare(family):
    import pymc as pm

    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, COEFFICIENTS - 1))])
    eta = design @ rng.normal(0, 0.3, COEFFICIENTS)
    # Flat priors, so that the peer's posterior mode is the same estimate.
    with pm.Model() as model:
        predictor = design @ pm.Flat("beta", shape=COEFFICIENTS)
        if family == "logit":
            pm.Bernoulli("y", logit_p=predictor, observed=rng.logistic(eta) > 0)
        else:
            y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta)))
            alpha = pm.HalfFlat("alpha")
            pm.NegativeBinomial("y", mu=pm.math.exp(predictor), alpha=alpha, observed=y)
    return model


def with_ppmle(model):
    import ppmle

    started = time.perf_counter()
    fit = ppmle.fit(model, progressbar=False)
    answer = fit.estimate["beta"].values, fit.se["beta"].values
    return time.perf_counter() - started, *answer


def with_pymc(model):
    import pymc as pm

    started = time.perf_counter()
    mode = pm.find_MAP(model=model, progressbar=False)
    point = {value.name: np.asarray(mode[value.name]) for value in model.value_vars}
    hessian = pm.find_hessian(point, model=model, negate_output=False)
    se = np.sqrt(np.diag(np.linalg.inv(-hessian)))[:COEFFICIENTS]
    return time.perf_counter() - started, point["beta"], se


def in_new_process(tool, family, cache):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    environment["NUMBA_CACHE_DIR"] = cache
    command = [sys.executable, "-W", "ignore", __file__, tool, family]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def main():
    print(f"{'':18} {'ppmle':>8} {'PyMC cold':>10} {'ratio':>6} {'PyMC warm':>10} {'ratio':>6}")
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as cache:
            ours = [in_new_process("ppmle", family, cache) for _ in range(REPEATS)]
            cold, *warm = (in_new_process("pymc", family, cache) for _ in range(1 + REPEATS))
        _, estimate, se = ours[0]
        np.testing.assert_allclose((np.array(cold[1]) - estimate) / se, 0, atol=0.01)
        np.testing.assert_allclose(cold[2], se, rtol=0.01)
        own, peer = (np.median([run[0] for run in runs]) for runs in (ours, warm))
        print(
            f"{family:18} {own:7.3f}s {cold[0]:9.2f}s {cold[0] / own:6.0f} "
            f"{peer:9.2f}s {peer / own:6.0f}"
        )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        run = with_ppmle if sys.argv[1] == "ppmle" else with_pymc
        print(json.dumps([np.asarray(part).tolist() for part in run(declare(sys.argv[2]))]))
