"""A new row's prediction depends on the fitted data, and not on the other new rows."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ppmle
from tests.models.regressions import fit

RNG = np.random.default_rng(5)
N = 40
YEAR, GROUP = RNG.integers(1950, 2000, N), np.arange(N) % 4
X = RNG.normal(3, 1, (N, 2))
Y = 0.05 * (YEAR - 1950) + X @ [1.0, -0.5] + RNG.normal(0, 0.4, N)
SOME = [17, 3, 30]


def means(result, data, name="y", **options):
    found = ppmle.predict(result, data, var_names=name, pi_prob=None, **options)
    return found[name].sel(statistic="mean").to_numpy()


def line(predictor, x=YEAR):
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * predictor(pm.Data("x", x))
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)
        return fit()


AFFINE = {
    "range": lambda x: (x - x.min()) / (x.max() - x.min()),
    "median": lambda x: x - pt.median(x),
    "last row": lambda x: x - x[-1],
    "quartiles": lambda x: (x - 1950) / pt.diff(pt.sort(x)[[10, 30]])[0],
    "norm": lambda x: (x - x.mean()) / pt.linalg.norm(x - x.mean()),
    "count": lambda x: (x - 1950) / x.shape[0],
    "count of some": lambda x: (x - x[x > 1970].mean()) / (x > 1970).sum(),
    "broadcast": lambda x: x - pt.full(x.shape, x[pt.argmax(x)]),
}


@pytest.mark.parametrize("kind", AFFINE)
def test_a_line_is_the_same_however_its_predictor_is_centred(kind):
    result, (slope, origin) = line(AFFINE[kind]), np.polyfit(YEAR, Y, 1)
    for new in ([2010.5], YEAR + 7):
        assert_allclose(means(result, {"x": new}), origin + slope * np.array(new), rtol=1e-6)
    assert_allclose(ppmle.marginal_effects(result)["effect"], slope, rtol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        lambda x: pt.linalg.qr(x - x.mean(0), mode="economic")[0] * pt.sqrt(x.shape[0] - 1),
        lambda x: pt.linalg.svd(x - x.mean(0), full_matrices=False)[0],
        lambda x: x - x[:1],
        lambda x: x - x.sum(axis=1, keepdims=True) / 3,
    ],
    ids=["QR", "SVD", "first row", "within rows"],
)
def test_a_transformed_matrix_predicts_as_least_squares_does(columns):
    with pm.Model():
        mean = pm.Normal("a") + columns(pm.Data("X", X)) @ pm.Normal("b", shape=2)
        pm.Normal("y", mean, 1, observed=Y)
        result = fit()
    origin, *slopes = np.linalg.lstsq(np.c_[np.ones(N), X], Y)[0]
    new = np.array([[0.0, 9.0], [4.0, 1.0]])
    assert_allclose(means(result, {"X": new}), origin + new @ slopes, rtol=1e-6)
    assert_allclose(ppmle.marginal_effects(result)["effect"], slopes, rtol=1e-6)


def test_predictors_may_be_stored_in_rows():
    with pm.Model():
        x, b = pm.Data("X", X.T), pm.Normal("b", shape=2)
        pm.Normal("y", b[0] * x[0] + b[1] * (x[1] - x[1].min()), 1, observed=Y)
        result = fit()
    fitted = ppmle.fitted(result)["y"].to_numpy()
    assert_allclose(means(result, {"X": X[SOME].T}), fitted[SOME])
    assert_allclose(means(result, {"X": X[::-1].T}), fitted[::-1])
    assert_allclose(ppmle.marginal_effects(result)["effect"], result.estimate["b"])


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, g, b: (f := pt.exp(b * x)) - f.mean(),
        lambda x, g, b: 50 * pt.special.softmax(b * x, axis=0),
        lambda x, g, b: b * (x - (pt.zeros(4)[g].inc(x) / pt.zeros(4)[g].inc(1))[g]),
        lambda x, g, b: b * (x - x[np.arange(4)][g]),
    ],
    ids=["with a parameter", "softmax", "group means", "baselines"],
)
def test_some_fitted_rows_get_their_fitted_values(mean):
    with pm.Model():
        eta = mean(pm.Data("x", X[:, 0]), pm.Data("g", GROUP), pm.Normal("b"))
        pm.Normal("y", pm.Normal("a") + eta, 1, observed=Y)
        result = fit(starts=1)
    whole = ppmle.predict(result)["y"].to_numpy()
    for rows in (SOME, SOME[:1], np.resize(SOME, N)):
        found = ppmle.predict(result, {"x": X[rows, 0], "g": GROUP[rows]})["y"]
        assert_allclose(found, whole[rows], rtol=1e-6)


def test_the_centre_of_a_predictor_of_groups_is_kept_but_a_setting_is_not():
    size = np.array([1.0, 4.0, 2.0, 9.0])
    with pm.Model():
        w, shifts = pm.Data("w", size), pm.Data("shifts", [0.0, 1.0])
        mean = pm.Normal("a") + pm.Normal("b") * (w[GROUP] - w.max()) + shifts[0]
        pm.Normal("y", mean, 1, observed=Y)
        result = fit()
    expected = np.polyval(np.polyfit(size[GROUP], Y, 1), 2 * size[GROUP])
    assert_allclose(means(result, {"w": 2 * size, "shifts": [5.0, 1.0]}), expected + 5, rtol=1e-6)


def test_a_response_that_sums_rows_and_an_average_prediction_follow_the_new_data():
    totals = np.bincount(GROUP, Y)
    with pm.Model():
        x = pm.Data("x", X[:, 0])
        each = pm.Normal("b") * (x - x.min())
        pm.Deterministic("average", each.mean())
        pm.Normal("y", pt.zeros(4)[GROUP].inc(each), 1, observed=totals)
        result = fit()
    b, new = float(result.estimate["b"]), X[:, 0] + 2 - X[:, 0].min()
    assert_allclose(means(result, {"x": X[:, 0] + 2}), b * np.bincount(GROUP, new))
    assert_allclose(means(result, {"x": X[SOME, 0] + 2}, "average"), b * new[SOME].mean())


def decaying(x):
    return pytensor.scan(lambda a, s: a + s / 2, [x], [pt.zeros((), x.dtype)], return_updates=False)


@pytest.mark.parametrize(
    "predictor",
    [
        pt.cumsum,
        lambda x: pt.concatenate([x[:1], x[:-1]]),
        lambda x: pt.argsort(pt.argsort(x)),
        decaying,
        lambda x: pt.signal.convolve1d(x, np.array([0.5, 0.3, 0.2]))[:N],
    ],
    ids=["running sum", "lag", "rank", "recursion", "convolution"],
)
def test_rows_that_depend_on_each_other_are_refused(predictor):
    result = line(predictor, X[:, 0])
    for new in (np.r_[X[:, 0], 1.0], X[:, 1]):
        with pytest.raises(ppmle.ModelError, match="other rows of x"):
            ppmle.predict(result, {"x": new})
    assert_allclose(means(result, {"x": X[:, 0]}), ppmle.fitted(result)["y"])


def test_a_series_is_computed_afresh_on_request():
    result = line(lambda x: pt.cumsum(x - x.min()), X[:, 0])
    a, b = result.estimate["a"].item(), result.estimate["b"].item()
    expected = a + b * np.cumsum(X[:5, 1] - X[:, 0].min())
    assert_allclose(means(result, {"x": X[:5, 1]}, series=True), expected)
    assert_allclose(ppmle.marginal_effects(result, series=True)["effect"], b * (N + 1) / 2)
    with pytest.raises(ppmle.ModelError, match="series=True"):
        ppmle.marginal_effects(result)


def test_a_trend_in_the_position_is_refused_for_other_rows():
    result = line(lambda x: x + pt.arange(x.shape[0]), X[:, 0])
    with pytest.raises(ppmle.ModelError, match="its position"):
        ppmle.simulate(result, data={"x": X[SOME, 0]})


def test_a_prediction_interval_does_not_depend_on_the_number_of_new_rows():
    with pm.Model():
        sd = pm.math.exp(pm.Normal("c") * pm.Data("x", X[:, 0]))
        pm.Normal("y", pm.Normal("m"), sd, observed=Y)
        result = fit()
    one, two = (ppmle.predict(result, {"x": new})["y"][0] for new in ([2.0], [2.0, 3.0]))
    assert_allclose(one, two)


def test_integer_data_take_fractions_and_large_numbers():
    with pm.Model():
        stacked = pt.stack([pm.Data("age", YEAR - 1940), pm.Data("kids", GROUP)], axis=1)
        pm.Normal("y", stacked @ pm.Normal("b", shape=2), 1, observed=Y)
        result = fit()
    b = result.estimate["b"].to_numpy()
    for age in (30.5, 5e9):
        assert_allclose(means(result, {"age": [age], "kids": [1]}), b @ [age, 1])
    assert_allclose(ppmle.marginal_effects(result)["effect"], b)


def test_draws_of_a_custom_distribution_keep_the_fitted_centre():
    def narrow(mean, size):
        return pm.Normal.dist(mean, 1e-3, size=size)

    with pm.Model():
        x = pm.Data("x", YEAR)
        pm.CustomDist("y", pm.Normal("b") * (x - x.min()), dist=narrow, observed=YEAR - YEAR.min())
        result = fit()
    drawn = ppmle.simulate(result, data={"x": [2020, 2030]}, random_seed=0)["y"][0]
    assert_allclose(drawn, np.array([2020, 2030]) - YEAR.min(), atol=5e-3)


def test_a_summary_inside_a_custom_density_is_refused():
    def logp(value, x, b):
        return pm.logp(pm.Normal.dist(b * (x - x.min()), 1), value)

    with pm.Model():
        pm.CustomDist("y", pm.Data("x", X[:, 0]), pm.Normal("b"), logp=logp, observed=Y)
        with pytest.raises(ppmle.ModelError, match="before the CustomDist"):
            ppmle.predict(fit(), {"x": [1.0, 2.0]})


def test_effects_are_drawn_around_the_fitted_centre_of_their_predictor():
    size = np.arange(8.0)
    with pm.Model():
        w = pm.Data("w", size)
        u = pm.Normal("u", pm.Normal("b") * (w - w.mean()), pm.HalfNormal("tau"))
        pm.Normal("y", u, 0.01, observed=size - 3.5 + 0.1 * np.cos(3 * size))
        result = fit()
    drawn = ppmle.simulate(result, data={"w": size + 10}, random_seed=0)["y"][0]
    assert_allclose(drawn, result.estimate["b"].item() * (size + 6.5), atol=0.4)


def test_one_number_sets_every_new_row():
    with pm.Model():
        b = pm.Normal("b", shape=2)
        pm.Normal("y", b[0] * pm.Data("u", X[:, 0]) + b[1] * pm.Data("v", X[:, 1]), 1, observed=Y)
        found = means(fit(), {"u": 2, "v": [0, 1, 5]})
    assert_allclose(found, np.array([[2, 0], [2, 1], [2, 5]]) @ np.linalg.lstsq(X, Y)[0])


def test_a_labelled_array_goes_by_its_dims_and_columns():
    with pm.Model(coords={"term": ["u", "v"]}):
        mean = pm.Data("X", X, dims=("row", "term")) @ pm.Normal("b", dims="term")
        pm.Normal("y", mean, 1, observed=Y)
        result = fit()
    new = xr.DataArray(X[:2], {"term": ["u", "v"]}, ("row", "term"))
    for given in (new.T, new[:, ::-1], new[:, ::-1].T):
        assert_allclose(means(result, {"X": given}), X[:2] @ np.linalg.lstsq(X, Y)[0])


def test_a_square_response_grows_along_the_axis_of_its_predictor():
    y, x = Y[:9].reshape(3, 3), np.array([-1.0, 0.0, 1.0])
    with pm.Model():
        pm.Normal("y", pm.Normal("a", shape=(3, 1)) + pm.Normal("b") * pm.Data("x", x), observed=y)
        found = means(fit(), {"x": [0, 2]})
    assert_allclose(found, y.mean(axis=1)[:, None] + [0, (y @ x).mean()])
