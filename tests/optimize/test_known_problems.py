"""The searches and their diagnosis, on plain arrays and against known answers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppmle.likelihood.vector_function import Coordinates
from ppmle.optimize.box import Box
from ppmle.optimize.objective import METHODS, Objective, Settings
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.refit import refit, refit_restricted, refit_steps
from ppmle.optimize.solution import HigherPoint, SearchFailed
from ppmle.optimize.solve import solve, solve_by_gradients
from ppmle.optimize.troubles import CONSEQUENCES, Trouble
from tests.optimize import problems
from tests.optimize.problems import condition, normal, objective, squares

Y = np.array([2.0, 3.0, 5.0, 9.0, 10.0, 14.0, 20.0])
CLASSICAL = {
    "rosenbrock": (problems.rosenbrock, [-1.2, 1], [1, 1]),
    "beale": (problems.beale, [1, 1], [3, 0.5]),
    "wood": (problems.wood, [-3, -1, -3, -1], [1, 1, 1, 1]),
    "brown": (problems.brown_badly_scaled, [1, 1], [1e6, 2e-6]),
}
each_method = pytest.mark.parametrize("method", METHODS)


def solved(task, start, method="newton", **options):
    return solve(replace(task, settings=Settings(method)), np.array(start, dtype=float), **options)


def covariance(solution):
    return solution.cov_factor @ solution.cov_factor.T


def troubles(solution):
    return {trouble: which.tolist() for trouble, which in solution.troubles.items()}


@each_method
@pytest.mark.parametrize("name", CLASSICAL)
def test_a_classical_problem_is_solved_from_its_standard_start(name, method):
    rows, start, answer = CLASSICAL[name]
    solution = solved(objective(rows, len(start)), start, method, starts=1)
    assert solution.is_regular
    assert_allclose(solution.point, answer, rtol=1e-6)
    assert_allclose(solution.loglik, 0, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_maximum_and_its_covariance_follow_the_units(unit):
    task = objective(lambda x: problems.rosenbrock(x / unit), 2)
    solution = solved(task, [-1.2 * unit, unit])
    assert_allclose(solution.point / unit, [1, 1], rtol=1e-7)
    assert_allclose(covariance(solution) / unit**2, [[1, 2], [2, 4.01]], rtol=1e-4)


def test_a_search_by_gradients_needs_fewer_hessians():
    plain, thrifty = normal(Y), normal(Y)
    solved(plain, [0, 1], starts=1)
    solution = solve_by_gradients(thrifty, np.array([0.0, 1.0]), 1, None)
    assert_allclose(solution.point, [Y.mean(), Y.std()], rtol=1e-7)
    assert thrifty.likelihood.n_expansions < plain.likelihood.n_expansions


def test_too_few_iterations_are_a_failure():
    task = objective(problems.rosenbrock, 2, settings=Settings(max_iterations=3))
    with pytest.raises(SearchFailed, match="max_iterations=3"):
        solve(task, np.array([-1.2, 1]))


def test_powells_singular_function_has_one_maximum_with_no_curvature():
    solution = solved(objective(problems.powell_singular, 4), [3, -1, 0, 1], starts=1)
    assert troubles(solution) == {Trouble.SINGULAR: [0, 1, 2, 3]}
    assert_allclose(solution.limit, 0, atol=1e-3)


@each_method
def test_a_bound_that_binds_is_met_exactly(method):
    solution = solved(objective(problems.rosenbrock, 2, upper=[0.5, np.inf]), [-1.2, 1], method)
    assert troubles(solution) == {Trouble.BOUND: [0]}
    assert solution.is_ordinary
    assert solution.point[0] == 0.5
    assert_allclose(solution.point[1], 0.25, rtol=1e-7)
    assert_allclose(covariance(solution), [[0, 0], [0, 0.01]], atol=1e-7)


@each_method
@pytest.mark.parametrize("lower", [1.0, -np.inf], ids=["equality", "inequality"])
def test_the_nearest_point_of_a_circle_has_its_lagrange_multiplier(lower, method):
    circle = condition(lambda x: x @ x, lower, 1.0)
    task = objective(lambda x: squares(x[0] - 3, x[1] - 4), 2, conditions=circle)
    solution = solved(task, [0.5, 0.1], method)
    assert_allclose(solution.point, [0.6, 0.8], rtol=1e-7)
    assert (solution.n_restrictions, solution.binding) == ((1, ()) if lower == 1 else (0, (0,)))
    # The multiplier is 2, so along the tangent the Lagrangian's curvature is 1 + 2 * 2.
    tangent = np.array([-0.8, 0.6])
    assert_allclose(covariance(solution), np.outer(tangent, tangent) / 5, rtol=1e-4)


def test_an_inequality_that_is_slack_changes_nothing():
    task = objective(problems.rosenbrock, 2, conditions=condition(lambda x: x @ x, -np.inf, 9.0))
    solution = solved(task, [-1.2, 1])
    assert solution.is_regular
    assert_allclose(solution.point, [1, 1], rtol=1e-7)


def test_problem_71_of_hock_and_schittkowski_has_its_published_answer():
    both = condition(np.prod, 25.0, np.inf) + condition(lambda x: x @ x, 40.0, 40.0)
    task = objective(lambda x: -x[0] * x[3] * x[:3].sum() - x[2], 4, 1, 5, conditions=both)
    solution = solved(task, [1, 5, 5, 1])
    assert_allclose(solution.point, [1, 4.7429994, 3.8211503, 1.3794082], rtol=1e-6)
    assert_allclose(solution.loglik, -17.0140173, rtol=1e-8)


def two_hills(x):
    return -((x**2 - 1) ** 2) + x / 2


def test_more_starts_find_the_higher_of_two_maxima():
    low, _, high = np.sort(np.roots([-4, 0, 4, 0.5]))
    assert_allclose(solved(objective(two_hills, 1), [-1.2], starts=1).point, low)
    solution = solved(objective(two_hills, 1), [-1.2], starts=9)
    assert_allclose([peak.point[0] for peak in solution.peaks], [high, low])


@pytest.mark.parametrize("unit", [1e-15, 1.0, 1e15])
def test_mirror_images_are_two_maxima_in_any_units(unit):
    task = objective(lambda x: -5 * ((x / unit) ** 2 - 1) ** 2, 1)
    solution = solved(task, [1.2 * unit], starts=9)
    assert_allclose([peak.point[0] / unit for peak in solution.peaks], [1, -1])


@each_method
def test_a_sum_is_level_along_a_line(method):
    task = objective(lambda x: squares(x[0] + x[1] - 2, x[2] - 5), 3)
    solution = solved(task, [0.3, 0.4, 0], method, starts=1)
    assert troubles(solution) == {Trouble.LINE: [0, 1]}
    assert solution.n_unidentified == 1
    assert_allclose(solution.limit, [np.nan, np.nan, 5])


def test_a_product_is_level_along_a_ridge():
    solution = solved(objective(lambda x: squares(x[0] * x[1] - 2), 2, 0), [1, 3], starts=1)
    assert troubles(solution) == {Trouble.RIDGE: [0, 1]}
    assert_allclose(solution.point.prod(), 2)


@each_method
def test_a_runaway_has_an_infinite_limit_and_leaves_the_rest(method):
    task = objective(lambda x: np.array([-np.log(1 + np.exp(-x[0])), -((x[1] - 2) ** 2) / 2]), 2)
    solution = solved(task, [0, 0], method, starts=1)
    assert troubles(solution) == {Trouble.RUNAWAY: [0]}
    assert_allclose(solution.limit, [np.inf, 2], rtol=1e-6)
    assert_allclose(solution.loglik, 0, atol=1e-7)


def test_constant_data_make_a_normal_likelihood_unbounded():
    solution = solved(normal(np.full(3, 2.0)), [0, 1])
    assert solution.is_unbounded
    assert solution.loglik == np.inf
    assert_allclose(solution.limit, [2, 0])


def test_the_median_is_found_at_its_kink():
    solution = solved(Objective(problems.Laplace(Y), Box.unbounded(1)), [4], starts=1)
    assert troubles(solution) == {Trouble.KINK: [0]}
    assert_allclose(solution.point, np.median(Y))


def test_a_whole_number_is_found_by_trying_each():
    task = objective(
        lambda x: squares(x[0] - 3.3, x[1] - x[0]), 2, [0, -np.inf], [9, np.inf], whole_numbers=(0,)
    )
    solution = solved(task, [8, 0])
    assert_array_equal(solution.stepped, [0])
    assert_allclose(solution.point, [3, 3])
    assert [best.point[0] for _, best in refit_steps(task, solution, -1.0)] == [2, 3, 4]


def test_every_trouble_has_its_consequences():
    assert set(CONSEQUENCES) == set(Trouble)


def test_a_warm_refit_takes_a_few_newton_steps():
    y = np.tile(Y, 20)
    warm, other = solved(normal(y), [0, 1]), normal(y := np.append(y, 15.0))
    solution = refit(other, warm)
    assert_allclose(solution.point, [y.mean(), y.std()], rtol=1e-7)
    assert other.likelihood.n_expansions <= 3


def test_a_warm_refit_is_diagnosed_if_the_new_maximum_is_irregular():
    warm = solved(normal(Y), [0, 1])
    assert refit(normal(np.full(3, 2.0)), warm).is_unbounded


def test_a_restricted_refit_has_the_variance_about_the_fixed_mean():
    task = normal(Y)
    fitted = solved(task, [0, 1])
    solution = refit_restricted(task.fixing(0, 4.0), task, fitted, np.array([4.0, 1.0]))
    assert_allclose(solution.point, [4, np.sqrt(np.mean((Y - 4) ** 2))])


@pytest.mark.parametrize("mean", [Coordinates(np.array([0])), problems.Function(lambda x: x[0])])
def test_the_profile_of_a_normal_mean_has_its_closed_form(mean):
    task = normal(Y)
    target = Target("mean", mean, Y.mean(), Y.std() / np.sqrt(Y.size), -np.inf, np.inf)
    profile = Profile(task, solved(task, [0, 1]), [target])
    for value in (10.0, 13.0, 2.0):
        found, variance = profile.at(np.array([value])), np.mean((Y - value) ** 2)
        assert_allclose(found.loglik, -Y.size * (np.log(variance) + 1) / 2, rtol=1e-9)
        assert_allclose(found.slope, Y.size * (Y.mean() - value) / variance, rtol=1e-4)


def test_a_profile_that_passes_a_local_maximum_says_so():
    task = objective(two_hills, 1)
    lower = solved(task, [-1.2], starts=1)
    target = Target("x", Coordinates(np.array([0])), lower.point[0], 0.4, -np.inf, np.inf)
    with pytest.raises(HigherPoint):
        Profile(task, lower, [target]).at(np.array([1.0]))
