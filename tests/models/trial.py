"""A simulated trial as a DataFrame, for the fits of formulas."""

from functools import cache

import bambi as bmb
import numpy as np
import pandas as pd

import ppmle


def _trial(n=90):
    rng = np.random.default_rng(4)
    rows = pd.DataFrame({"x": rng.uniform(1, 5, n), "z": rng.normal(size=n)}, range(100, 100 + n))
    rows["arm"] = rng.choice(list("abc"), n, p=[0.45, 0.35, 0.2])
    rows["sex"], rows["site"] = rng.choice(["f", "m"], n, p=[0.35, 0.65]), np.arange(n) % 9
    rows["days"], rows["n"] = rng.uniform(1, 3, n), rng.integers(3, 9, n)
    effect, site = (rows["arm"] == "b") * 1.0, rng.normal(size=9)[rows["site"]]
    rows["y"] = rows["x"] + effect + site + rng.normal(size=n)
    rows["visits"] = rng.poisson(rows["days"] * np.exp(0.2 * rows["x"] + 0.3 * effect + site / 3))
    rows["cured"] = rng.binomial(rows["n"], 0.3 + 0.2 * effect)
    life, end = rng.weibull(1.5, n) * (2 + 2 * effect), rng.uniform(1, 8, n)
    return rows.assign(time=np.minimum(life, end), state=np.where(life > end, "right", "none"))


TRIAL = _trial()


def fit_formula(formula, family="gaussian", data=TRIAL, **options):
    return ppmle.fit(bmb.Model(formula, data, family=family), progressbar=False, **options)


shared_fit = cache(fit_formula)
