"""Finite differences against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppmle.likelihood import differences
from ppmle.likelihood.differences import FIRST_ORDER, FOURTH_ORDER, SECOND_ORDER

ZERO, ONE = np.zeros(1), np.ones(1)


def counting(function):
    def counted(x):
        counted.points.append(tuple(x))
        return function(x)

    counted.points = []
    return counted


def gamma(scale):
    """Σ 3 log y - y + y₀ y₁ / 10 at y = x / scale, with its gradient and Hessian."""
    return (
        lambda x: np.sum(3 * np.log(x / scale) - x / scale) + np.prod(x / scale) / 10,
        lambda x: 3 / x - 1 / scale + x[::-1] / np.prod(scale) / 10,
        lambda x: np.diag(-3 / x**2) + (1 - np.eye(2)) / np.prod(scale) / 10,
    )


@pytest.mark.parametrize(
    ("scheme", "order"), [(FIRST_ORDER, 1), (SECOND_ORDER, 2), (FOURTH_ORDER, 4)]
)
def test_a_scheme_has_its_order_and_costs_as_many_evaluations(scheme, order):
    exp = counting(np.exp)
    coarse, fine = (differences.derivative(exp, ZERO, ONE, h, scheme, ONE) - 1 for h in (0.1, 0.05))
    assert_allclose(coarse / fine, 2**order, rtol=0.02)
    assert len(exp.points) == 2 * order


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("scheme", "error"), [(FIRST_ORDER, 1e-3), (SECOND_ORDER, 1e-7), (FOURTH_ORDER, 1e-7)]
)
def test_at_a_bound_the_difference_is_one_sided(scheme, error, side):
    exp = counting(np.exp)
    bounded = differences.restricted(exp, lambda x: side * x[0] >= 0, 1)
    assert_allclose(differences.derivative(bounded, ZERO, ONE, 1e-3, scheme), 1, rtol=error)
    assert len(set(exp.points)) == len(exp.points) <= 3


def test_between_close_bounds_the_step_shrinks():
    bounded = differences.restricted(np.exp, lambda x: abs(x[0]) < 1e-4, 1)
    assert_allclose(differences.derivative(bounded, ZERO, ONE, 1e-3, SECOND_ORDER), 1, rtol=1e-9)


def test_an_undefined_element_costs_one_evaluation_and_spoils_no_other():
    function = counting(lambda x: np.array([np.nan, x[0] ** 2]))
    assert_allclose(differences.derivative(function, ONE, ONE, 1e-3, SECOND_ORDER), [np.nan, 2])
    assert len(function.points) == 3


def test_what_does_not_move_has_a_derivative_of_exactly_zero():
    basis, steps = np.array([[1.0, 0.0]]), np.array([1e-3, np.inf])
    found = differences.jacobian(lambda x: np.array([0.1, 3 * x[0]]), ONE, basis, steps)
    assert_allclose(found, [[0, 0], [3, 0]], rtol=1e-11, atol=0)


@pytest.mark.parametrize("scale", [[1.0, 1.0], [1e-9, 1e7]])
def test_a_likelihoods_derivatives_are_accurate_in_any_units(scale):
    value, score, hessian = gamma(np.array(scale))
    x = np.array([2.0, 4.0]) * scale
    steps = differences.likelihood_steps(value, x)
    assert_allclose(differences.jacobian(value, x, None, steps), score(x), rtol=1e-7)
    assert_allclose(differences.hessian_from_gradient(value, score, x, None), hessian(x), 1e-7)
    from_values = differences.hessian_from_values(value, x, None, steps, value(x))
    assert_allclose(from_values, hessian(x), rtol=1e-7)


def test_forward_differences_take_one_evaluation_a_coordinate_once_they_know_their_steps():
    _, score, hessian = gamma(scale := np.array([1e-6, 1e5]))
    x, counted = np.array([2.0, 4.0]) * scale, counting(score)
    forward = differences.ForwardDifferences(np.zeros(2), x)
    forward.jacobian(counted, x, score(x))
    counted.points.clear()
    assert_allclose(forward.jacobian(counted, x, score(x)), hessian(x), rtol=1e-5)
    assert len(counted.points) == 2
    assert (np.array(counted.points) <= x).all()
    assert_allclose(forward.standard_errors, x / np.sqrt(3), rtol=1e-3)


@pytest.mark.parametrize("frequency", [1e-3, 1.0, 1e5])
def test_adaptive_steps_find_a_functions_own_scale(frequency):
    found, _ = differences.adaptive_derivative(lambda x: np.sin(frequency * x), 0.3 * ONE, 0, 1.0)
    assert_allclose(found, frequency * np.cos(0.3 * frequency), rtol=1e-8)


def test_an_adaptive_hessian_has_exact_zeros():
    def function(x):
        return np.array([x[0] ** 2 * x[1], 0.1 * x[2]])

    x, units = np.array([3.0, 0.7, 5.0]), dict.fromkeys(range(3), 1.0)
    found = differences.adaptive_hessian(function, np.array([2.0, 1.0]), x, units)
    assert_allclose(found, [[2.8, 12, 0], [12, 0, 0], [0, 0, 0]], rtol=1e-8, atol=0)


def test_an_element_near_a_pole_shortens_no_other_step():
    at = np.array([1.0, 1e-4, 0.0])
    steps = differences.settled_steps(lambda h: np.log(at + h), 1.0, np.ones(3, dtype=bool))
    assert steps[0] > 100 * steps[1]
    assert np.isnan(steps[2])
    nodes = differences.nodes(differences.CENTRAL, steps[1])
    assert_allclose(sum(weight * np.log(at[1] + h) for h, weight in nodes), 1e4, rtol=1e-5)
