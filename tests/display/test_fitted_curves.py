import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ppmle
from ppmle.display.fitted_curves import fitted_curves
from ppmle.display.plots.observations import responses
from ppmle.display.sources import results_of
from tests.display import models
from tests.models.priors import exact, tree

RNG = np.random.default_rng(0)
X, W, NOISE = RNG.uniform(1, 5, 30), RNG.normal(size=30), RNG.normal(size=30)
ARM = np.arange(30) % 2
Y = 1 + 2 * X + 0.3 * W + NOISE
LEVELS = [0.5, 0.025, 0.975]


def curves_of(model, posterior=None):
    fit = models.quiet_fit(model)
    return fitted_curves(results_of(fit, posterior, progressbar=False), responses(fit)[0])


def regression(mean, y=Y):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Flat("beta", shape=3)), 1, observed=y)
    return model


def least_squares(design, new):
    """The mean at new rows with its 95% interval, where the noise is known to be 1."""
    se = np.linalg.norm(new @ np.linalg.pinv(design), axis=1)
    return stats.norm((new @ np.linalg.pinv(design) @ Y)[:, None], se[:, None]).ppf(LEVELS)


def _centred(b):
    x = pm.Data("x", X)
    return b[0] + b[1] * (x - x.mean()) + b[2] * (x / x.std()) ** 2


@pytest.mark.parametrize(
    ("mean", "second", "name"),
    [
        (_centred, np.square, "x"),
        (lambda b: b[0] + b[1] * X + b[2] * X**2, np.square, "predictor of beta[1]"),
        (lambda b: np.column_stack([X**0, X, np.log(X)]) @ b, np.log, "predictor of beta[1]"),
    ],
)
def test_the_band_is_that_of_least_squares_however_the_predictor_is_spelled(mean, second, name):
    [curve] = curves_of(regression(mean))
    design, new = (np.column_stack([x**0, x, second(x)]) for x in (X, curve.grid))
    np.testing.assert_allclose(curve.likelihood, least_squares(design, new), rtol=1e-3)
    np.testing.assert_array_equal(curve.observations[:, :2].T, [X, Y])
    assert (curve.predictor, curve.holds_others) == (name, False)


def test_the_strongest_predictor_leads_and_the_others_are_held_at_their_means():
    first, second = curves_of(
        regression(lambda b: b[0] + b[1] * pm.Data("w", W) + b[2] * pm.Data("x", X))
    )
    assert (first.predictor, second.predictor, first.holds_others) == ("x", "w", True)
    new = np.column_stack([first.grid**0, first.grid**0 * W.mean(), first.grid])
    expected = least_squares(np.column_stack([X**0, W, X]), new)
    np.testing.assert_allclose(first.likelihood, expected, 1e-6)


def test_each_arm_has_its_own_curve_and_its_own_points():
    curves = curves_of(regression(lambda b: b[pm.Data("arm", ARM)] + b[2] * pm.Data("x", X)))
    assert [curve.title for curve in curves] == ["arm = 0", "arm = 1"]
    for arm, curve in enumerate(curves):
        new = np.column_stack([curve.grid**0 * (1 - arm), curve.grid**0 * arm, curve.grid])
        expected = least_squares(np.column_stack([1 - ARM, ARM, X]), new)
        np.testing.assert_allclose(curve.likelihood, expected, 1e-6)
        np.testing.assert_array_equal(curve.observations[:, 1], Y[arm == ARM])


def test_the_posteriors_band_is_the_conjugate_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, 0.05) * X, 1, observed=Y)
    precision = X @ X + 0.05**-2
    law = stats.norm(X @ Y / precision, precision**-0.5)
    [curve] = curves_of(model, tree({"b": exact(law)}, {"y": Y}))
    expected = np.outer(curve.grid, law.ppf(LEVELS))
    np.testing.assert_allclose(curve.posteriors["posterior"], expected, 0.005)


def test_a_few_doses_give_a_smooth_share_on_a_logarithmic_axis():
    trials, hits = np.array([10, 20, 10, 5]), np.array([1, 6, 8, 5])
    with pm.Model() as model:
        log_odds = pm.Flat("a") + pm.Flat("b") * pm.math.log(pm.Data("dose", [1, 10, 100, 1000]))
        pm.Binomial("hits", trials, logit_p=log_odds, observed=hits)
    [curve], (a, b) = curves_of(model), models.quiet_fit(model).estimates.value
    assert (curve.scale, curve.grid.size) == ("log", 60)
    np.testing.assert_allclose(curve.likelihood[:, 0], special.expit(a + b * np.log(curve.grid)))
    np.testing.assert_allclose(curve.observations[:, 1], hits / trials)


def test_the_curve_of_a_mixed_model_is_that_of_a_typical_group():
    rows = np.arange(30) % 5
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Flat("a"), pm.HalfFlat("tau"), shape=5)
        pm.Normal("y", effect[rows] + pm.Flat("b") * X, 1, observed=Y + 3 * rows)
    [curve], found = curves_of(model), ppmle.summary(models.quiet_fit(model))["mle"]
    assert curve.is_typical_group and not curve.holds_others
    np.testing.assert_allclose(curve.likelihood[:, 0], found["a"] + found["b"] * curve.grid, 1e-6)


def test_censored_values_are_marked_and_the_curve_is_that_of_the_true_values():
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * X
        pm.Censored("y", pm.Normal.dist(mean, 1), 4, 9, observed=Y.clip(4, 9))
    [curve], fit = curves_of(model), models.quiet_fit(model)
    np.testing.assert_array_equal(curve.observations[:, 2], 1.0 * (Y > 9) - (Y < 4))
    a, b = fit.estimates.value
    np.testing.assert_allclose(curve.likelihood[:, 0], a + b * curve.grid)
    [ax] = ppmle.plot_fitted(fit).get_viz("figure").axes
    marked = {line.get_marker(): line.get_ydata().tolist() for line in ax.lines[:3]}
    assert (marked["^"], marked["v"]) == ([9] * (Y > 9).sum(), [4] * (Y < 4).sum())
    plt.close("all")


def test_no_curve_is_drawn_without_a_predictor_or_where_rows_depend_on_each_other():
    fit = models.poisson_fit()
    assert fitted_curves(results_of(fit), responses(fit)[0]) == []
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b") * pm.Data("x", X).cumsum(), 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="no single curve"):
        curves_of(model)
