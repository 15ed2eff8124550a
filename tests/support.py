"""Shorthands for the tests of fit()."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from statsmodels.tools.numdiff import approx_hess3

import ppmle


def fit(model=None, status="converged", **options):
    """A quiet fit that must have this status, and warn exactly once unless it converged."""
    if status == "converged":
        result = ppmle.fit(model, progressbar=False, **options)
    else:
        with pytest.warns(ppmle.FitWarning) as caught:
            result = ppmle.fit(model, progressbar=False, **options)
        assert sum(w.category is ppmle.FitWarning for w in caught) == 1
    assert result.status == status, result
    return result


def finding(result, kind):
    found = [f for f in result.findings if f.kind == kind]
    assert found, result
    return found[0]


def values(dataset):
    return np.concatenate([np.ravel(dataset[name]) for name in dataset])


def agree(dataset, rtol=1e-6, atol=1e-9, **expected):
    for name, value in expected.items():
        assert_allclose(dataset[name], value, rtol=rtol, atol=atol, err_msg=name)


def independent_optimum(loglik, start):
    """Estimates, errors and the maximum of a plain function, by SciPy and statsmodels alone."""

    def loss(x):
        with np.errstate(all="ignore"):
            value = loglik(*x)
        return -value if np.isfinite(value) else 1e100

    x = np.array(start, dtype=float)
    for _ in range(2):
        options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 20_000, "adaptive": len(x) > 3}
        x = optimize.minimize(loss, x, method="Nelder-Mead", options=options).x
    with np.errstate(all="ignore"):
        steps = 0.01 / np.sqrt(np.abs(np.diag(approx_hess3(x, loss))))
        coarse, fine = (approx_hess3(x, loss, epsilon=steps * k) for k in (1, 0.5))
        se = np.sqrt(np.diag(np.linalg.pinv((4 * fine - coarse) / 3)))
    return x, se, -loss(x)


def matches_optimum(result, loglik, start, rtol=1e-5):
    x, se, top = independent_optimum(loglik, start)
    assert result.loglik == pytest.approx(top, abs=1e-7)
    assert_allclose((values(result.estimate) - x) / se, 0, atol=1e-4)
    assert_allclose(values(result.se), se, rtol=rtol)
