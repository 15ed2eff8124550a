"""A Gaussian process of 1,000 points with a Matérn 5/2 kernel, beside scikit-learn.

    python tests/benchmarks/gaussian_process.py [points]

Both sides start from 1 for each parameter, on one thread. scikit-learn gives no standard errors,
and looks for no second maximum. Name an interpreter that has it in ``PEER_PYTHON``.
"""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

LEAST_RATIO, ROUNDS, JITTER = 0.33, 2, 1e-6


def with_ppmle(x, y):
    import pymc as pm

    import ppmle

    with pm.Model() as model:
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.Exponential("ell", 1))
        gp = pm.gp.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", X=x, y=y, sigma=pm.HalfNormal("s"), jitter=JITTER)
    return lambda: ppmle.fit(model, progressbar=False).loglik


def with_sklearn(x, y):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(nu=2.5) + kernels.WhiteKernel()
    model = GaussianProcessRegressor(kernel, alpha=JITTER)
    return lambda: model.fit(x, y).log_marginal_likelihood_value_


def timed(declare, points):
    """The least CPU time of a few rounds, and the log-likelihood."""
    rng, seconds = np.random.default_rng(0), []
    x = rng.uniform(0, 10, (points, 1))
    work = declare(x, np.sin(x[:, 0]) + 0.3 * rng.normal(size=points))
    with threadpool_limits(1):
        for _ in range(ROUNDS):
            started = time.process_time()
            loglik = work()
            seconds.append(time.process_time() - started)
    return min(seconds), loglik


def main(points="1000", side=None):
    if side == "peer":
        print(json.dumps(timed(with_sklearn, int(points)) if find_spec("sklearn") else None))
        return 0
    ours, loglik = timed(with_ppmle, int(points))
    print(f"ppmle {ours:.2f} s, log-likelihood {loglik:.5f}")
    command = [os.environ.get("PEER_PYTHON", sys.executable), __file__, points, "peer"]
    if not (peer := json.loads(subprocess.check_output(command))):
        print("scikit-learn is not installed")
        return 0
    print(f"scikit-learn {peer[0]:.2f} s, log-likelihood {peer[1]:.5f}; ratio {peer[0] / ours:.2f}")
    return 0 if loglik > peer[1] - 1e-5 and peer[0] / ours >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
