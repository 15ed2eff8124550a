"""CPU seconds of each backend on a short and a long recurrence, with nothing compiled before.

python tests/benchmarks/backends.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pymc as pm

import ppmle

BACKENDS = ("numpy", "numba", "auto")


def garch(length):
    rng, y, variance = np.random.default_rng(0), np.zeros(length), 1.0
    for t in range(1, length):
        variance = 0.1 + 0.15 * y[t - 1] ** 2 + 0.75 * variance
        y[t] = rng.normal(0, np.sqrt(variance))
    with pm.Model() as model:
        omega, alpha, beta = pm.HalfNormal("omega"), pm.Beta("alpha", 1, 4), pm.Beta("beta", 1, 1)
        pm.GARCH11("y", omega, alpha, beta, initial_vol=1.0, observed=y)
    return model


LENGTHS = (200, 2_000)


def once(length, backend):
    model = garch(int(length))
    started = time.process_time()
    fit = ppmle.fit(model, backend=backend, progressbar=False)
    return time.process_time() - started, fit.loglik


def in_new_process(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        command = [sys.executable, __file__, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, env=environment))


def main():
    for length in LENGTHS:
        seconds, logliks = zip(*(in_new_process(length, b) for b in BACKENDS), strict=True)
        np.testing.assert_allclose(logliks, logliks[0], rtol=1e-10)
        times = (f"{backend} {t:.2f} s" for backend, t in zip(BACKENDS, seconds, strict=True))
        print(f"GARCH(1, 1), {length:,} steps: {', '.join(times)}")


if __name__ == "__main__":
    print(json.dumps(once(*sys.argv[1:]))) if sys.argv[1:] else main()
