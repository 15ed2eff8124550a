"""Which coefficients a separation sends to infinity, against a linear programme for each."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

import ppmle
from tests.support import finding, fit, values


def forced_fates(inequalities):
    """±inf, NaN or 1 (finite) for each coordinate, over the directions d with A d ≥ 0."""
    scaled = inequalities / np.abs(inequalities).max(axis=0)
    zeros, axes = np.zeros(len(scaled)), np.eye(scaled.shape[1])

    def can_go(sense):
        return (
            np.array([linprog(-sense * e, -scaled, zeros, bounds=(-1, 1)).fun for e in axes])
            < -1e-7
        )

    up, down = can_go(1), can_go(-1)
    return np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 1.0)


def assert_fates(model, inequalities):
    result, expected = fit(model, "no_maximum"), forced_fates(inequalities)
    estimates = values(result.estimate)
    assert np.isinf(expected).any()
    assert np.isnan(expected).any()
    assert_array_equal(np.where(np.isfinite(estimates), 1.0, estimates), expected)
    finding(result, "separation")


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (1e6, 2000)])
@pytest.mark.parametrize("link", [pm.math.sigmoid, pm.math.invprobit])
def test_complete_separation_signs_only_the_coefficients_that_must_diverge(link, unit, origin):
    rng = np.random.default_rng(1)
    columns = rng.normal(size=(150, 19))
    y = columns[:, :5] @ [2, -2, 1, -1, 0.5] > 0.3
    design = np.column_stack([np.ones(150), unit * (columns + origin)])
    with pm.Model() as model:
        pm.Bernoulli("y", link(design @ pm.Normal("b", shape=20)), observed=y)
    assert_fates(model, (2 * y - 1)[:, None] * design)


X, Z = np.array([0.0, 1, 2, 3, 4, 5, 1, 2]), np.array([0, 0, 0, 0, 0, 0, 1, 1])
Y = np.array([0, 1, 0, 1, 1, 0, 1, 1])


def logistic(columns, y=Y):
    design = np.column_stack([np.ones(8), *columns])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", shape=design.shape[1]), observed=y)
    return model


@pytest.mark.parametrize(
    ("columns", "rank"),
    [([X, Z, Z], 3), ([X, Z, -2 * Z, Z], 3), ([X, 2 * X, Z, Z], 3), ([X, Z, Z * X], 4)],
)
def test_copies_of_a_separating_predictor_count_once(columns, rank):
    result = fit(logistic(columns), "no_maximum")
    # The rows with Z = 1 are certain in the limit.
    rest = sm.Logit(Y[:6], sm.add_constant(X[:6])).fit(disp=0)
    assert result.n_params == rank
    assert result.aic == pytest.approx(2 * rank - 2 * rest.llf)


def test_copies_count_once_under_complete_separation_and_after_loading(tmp_path):
    model = logistic([X, X], X > 2.5)
    result = fit(model, "no_maximum")
    assert result.n_params == 2
    ppmle.save(result, tmp_path / "fit.nc")
    assert ppmle.load(tmp_path / "fit.nc", model=model).solution.n_unidentified == 1


def test_an_empty_baseline_leaves_the_other_empty_groups_open():
    rng = np.random.default_rng(2)
    group, x = np.arange(210) % 70, rng.normal(size=210)
    y = rng.poisson(0.5, 210) * (group > 0)
    design = np.column_stack([np.ones(210), np.eye(70)[group, 1:], x])
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(design @ pm.Normal("b", shape=71)), observed=y)
    assert_fates(model, np.vstack([-design, design[y > 0]]))


def test_a_multinomial_response_must_beat_every_other_category():
    rng = np.random.default_rng(3)
    design = np.column_stack([np.ones(120), rng.normal(size=(120, 7))])
    y = np.argmax(design[:, 1:4] @ np.eye(3), axis=1)
    with pm.Model() as model:
        eta = design @ pm.Normal("b", shape=(8, 2))
        pm.Categorical("y", logit_p=pt.concatenate([pt.zeros((120, 1)), eta], axis=1), observed=y)
    codes = np.eye(3)[:, 1:]
    pairs = [(row, k, j) for row, k in zip(design, y, strict=True) for j in range(3) if j != k]
    assert_fates(model, np.array([np.kron(row, codes[k] - codes[j]) for row, k, j in pairs]))


def test_a_cutpoint_between_two_that_diverge_can_be_open():
    design = np.random.default_rng(4).normal(size=(120, 13))
    y = np.digitize(design[:, 0] - design[:, 1], [-1, 0, 1])
    with pm.Model() as model:
        eta = design @ pm.Normal("b", shape=13)
        cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", eta, cuts, observed=y, compute_p=False)
    below = np.hstack([-design, np.eye(4)[y, :3]])[y < 3]
    above = np.hstack([design, -np.eye(4)[y, 1:]])[y > 0]
    assert_fates(model, np.vstack([below, above]))


def test_nothing_is_known_inside_the_gap_between_two_classes():
    dose = np.array([1.0, 2, 3, 4, 7, 8, 9])
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("median_dose", -a / b)
        pm.Deterministic("p", pm.math.sigmoid(a + b * np.array([0, 4, 4.1, 6.9, 7, 20])))
        pm.Bernoulli("y", logit_p=a + b * dose, observed=dose > 5)
    table = ppmle.summary(fit(model, "no_maximum"), ["median_dose", "p"])
    assert_array_equal(table["mle"], [np.nan, 0, 0, np.nan, np.nan, 1, 1])
