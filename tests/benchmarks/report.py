"""The time and size of a report without a posterior, beside the time of the fit itself.

Run it as ``python tests/benchmarks/report.py``.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pymc as pm

import ppmle

SIZES = [(100, 4), (2_000, 40), (100_000, 10)]


def logit(rows, columns):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, columns))
    y = design.mean(axis=1) + rng.logistic(size=rows) > 0
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", shape=columns), observed=y)
    return model


def timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options, progressbar=False), time.process_time() - start


def main():
    with TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        ppmle.report(ppmle.fit(logit(50, 2)), path=path, progressbar=False)  # Loads the libraries.
        for rows, columns in SIZES:
            fit, fitting = timed(ppmle.fit, logit(rows, columns))
            _, reporting = timed(ppmle.report, fit, path=path, max_seconds=600)
            size = path.stat().st_size // 1000
            print(
                f"{rows:>7,} rows, {columns:>2} parameters: fit {fitting:.2f} s, report "
                f"{reporting:.1f} s ({reporting / fitting:.0f} fits), {size} kB"
            )


if __name__ == "__main__":
    main()
