"""The shapes of incomplete gamma and beta functions have accurate first and second derivatives."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.incomplete import TailDerivative
from ppmle.graph.rewrites.stabilise import stabilise


def derivatives(function, at):
    point = pt.vector(shape=(len(at),))
    [value] = stabilise([function(*(point[k] for k in range(len(at))))])
    gradient = pt.grad(value, point)
    rows = [pt.grad(gradient[k], point) for k in range(len(at))]
    return evaluate([gradient, pt.stack(rows)], {point: np.array(at, dtype=float)})


def integrals(law, statistics, x, *, is_upper=False):
    """In an exponential family, they are moments of the centred statistics over the tail."""
    options = {"lb" if is_upper else "ub": x, "epsabs": 0, "epsrel": 1e-12}
    return law.expect(statistics, **options)


@pytest.mark.parametrize(("k", "x"), [(0.6, 0.2), (3, 4), (3, 60), (400, 430)])
def test_the_upper_gamma(k, x):
    gradient, hessian = derivatives(pt.gammaincc, [k, x])
    law, mean, variance = stats.gamma(k), special.psi(k), special.polygamma(1, k)
    first = integrals(law, lambda t: np.log(t) - mean, x, is_upper=True)
    second = integrals(law, lambda t: (np.log(t) - mean) ** 2 - variance, x, is_upper=True)
    assert_allclose(gradient, [first, -law.pdf(x)], rtol=1e-9)
    assert_allclose(hessian[0], [second, -law.pdf(x) * (np.log(x) - mean)], rtol=1e-7)


@pytest.mark.parametrize(("a", "b", "x"), [(2, 3, 0.3), (40, 1.5, 0.99), (5, 8, 1e-4)])
def test_the_beta(a, b, x):
    gradient, hessian = derivatives(pt.betainc, [a, b, x])
    law, (in_a, in_b) = stats.beta(a, b), special.psi([a, b]) - special.psi(a + b)
    first = integrals(law, lambda t: np.log1p(-t) - in_b, x)
    shared = special.polygamma(1, a + b)
    mixed = integrals(law, lambda t: (np.log(t) - in_a) * (np.log1p(-t) - in_b) + shared, x)
    assert_allclose(gradient[1:], [first, law.pdf(x)], rtol=1e-9)
    assert_allclose([hessian[0, 1], hessian[1, 0]], mixed, rtol=1e-7)


def student_log_cdf(nu, t):
    return pm.logcdf(pm.StudentT.dist(nu), t, warn_rvs=False)


@pytest.mark.parametrize(("nu", "t"), [(0.7, -3), (4, 0), (4, 1.5), (30, -9), (900, -2)])
def test_students_t(nu, t):
    gradient, hessian = derivatives(lambda *x: pt.exp(student_log_cdf(*x)), [nu, t])
    law, shapes = stats.t(nu), np.array([nu + 1, nu]) / 2

    def score(x):
        constant = np.subtract(*special.psi(shapes)) - 1 / nu
        return (constant - np.log1p(x**2 / nu) + (1 + 1 / nu) * x**2 / (nu + x**2)) / 2

    in_nu = law.expect(score, ub=-abs(t), epsabs=1e-15) * -np.sign(t)
    assert_allclose(gradient, [in_nu, law.pdf(t)], rtol=1e-6, atol=1e-13 * law.cdf(-abs(t)))
    assert_allclose(hessian[1], law.pdf(t) * np.array([score(t), -t * (nu + 1) / (nu + t**2)]))


def test_the_far_tail_of_students_t_does_not_cancel():
    t = pt.scalar()
    [found] = evaluate(stabilise([student_log_cdf(1.0, t)]), {t: np.array(-1e12)})
    assert_allclose(found, np.log(1e-12 / np.pi))


def test_rows_that_share_a_bound_are_differenced_once(monkeypatch):
    sizes, betainc = [], special.betainc
    monkeypatch.setattr(special, "betainc", lambda *x: sizes.append(x[2].size) or betainc(*x))
    bounds = np.tile([0.6, 0.1, 0.6], (40, 1))
    slopes = TailDerivative((1, 0)).impl(2.0, 1.0, bounds)
    assert_allclose(slopes, bounds**2 * np.log(bounds), rtol=1e-9)
    assert max(sizes) == 2
