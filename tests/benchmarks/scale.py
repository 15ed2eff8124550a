"""CPU time and peak memory at ten million rows, and with 5,000 indexed effects.

python tests/benchmarks/scale.py
"""

import resource
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pymc as pm
from regressions import TARGETS, declare, fitted, simulate

import ppmle

MEGABYTE = 1e6


def many_rows(family, rows):
    """Memory is the peak of what the fit allocates."""
    data = simulate(family, rows)
    model, size = declare(family, **data), sum(array.nbytes for array in data.values())
    tracemalloc.start()
    started = time.process_time()
    fitted(model)
    seconds = time.process_time() - started
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{family}, {rows:,} rows: {seconds:.2f} s, "
        f"{peak / MEGABYTE:.0f} MB beyond the data's {size / MEGABYTE:.0f} MB"
    )
    return peak < size


def many_effects(rows=1_000_000, groups=5_000):
    """Memory is that of the whole process, interpreter and data included."""
    rng = np.random.default_rng(0)
    g, X = rng.integers(groups, size=rows), rng.normal(size=(rows, 5))
    y = rng.poisson(np.exp(rng.normal(0, 0.5, groups)[g] + X @ np.linspace(-0.3, 0.3, 5)))
    with pm.Model():
        eta = pm.Normal("effect", shape=groups)[g] + X @ pm.Normal("beta", shape=5)
        pm.Poisson("y", pm.math.exp(eta), observed=y)
        started = time.process_time()
        fit = ppmle.fit(progressbar=False)
        estimate, _ = fit.estimate, fit.se
        seconds = time.process_time() - started
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"Poisson with {groups:,} effects: {seconds:.1f} s, {peak / MEGABYTE:.0f} MB in all")
    # At the maximum, each group's fitted counts add up to its observed ones.
    mean = np.exp(estimate["effect"].to_numpy()[g] + X @ estimate["beta"].to_numpy())
    np.testing.assert_allclose(np.bincount(g, mean), np.bincount(g, y), rtol=1e-8)
    return peak < 2000 * MEGABYTE


def main():
    passed = not subprocess.run([sys.executable, __file__, "effects"], check=False).returncode
    for family in TARGETS:
        passed &= many_rows(family, 10**7)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(not many_effects() if sys.argv[1:] else main())
