"""Groups, weights and times that carry a pandas index are aligned with the data, or refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ppmle
from tests.models.regressions import fit

RNG = np.random.default_rng(7)
ROWS = pd.DataFrame(
    {"y": RNG.normal(size=40), "w": RNG.integers(1, 9, 40), "g": np.arange(40) // 5}
)
NAMED = ROWS.set_axis([f"plot {k}" for k in RNG.permutation(40)])


def model(rows, coords=None):
    with pm.Model(coords=None if coords is None else {"row": coords}) as built:
        pm.Normal(
            "y", pm.Normal("m"), 1, observed=rows["y"], dims=None if coords is None else "row"
        )
    return built


def shuffled(rows):
    return rows.sample(frac=1, random_state=0)


def assert_lined_up(built, rows, given):
    assert_allclose(
        fit(built, weights=given["w"]).estimate["m"], np.average(rows.y, weights=rows.w)
    )
    sums = (rows.y - rows.y.mean()).groupby(rows.g.to_numpy()).sum()
    expected = np.sqrt((sums**2).sum() * len(sums) / (len(sums) - 1)) / len(rows)
    assert_allclose(fit(built).with_cov("cluster", groups=given["g"]).se["m"], expected)


@pytest.mark.parametrize("rows", [NAMED, ROWS[ROWS.y > -1], shuffled(ROWS)])
def test_columns_are_aligned_with_the_coords_of_the_response(rows):
    assert_lined_up(model(rows, rows.index), rows, shuffled(rows))


@pytest.mark.parametrize("rows", [ROWS[ROWS.y > -1], pd.concat([ROWS, ROWS[:7]])])
def test_columns_of_a_filtered_or_concatenated_frame_need_no_coords(rows):
    assert_lined_up(model(rows), rows, rows)


def test_a_sorted_frames_column_is_accepted_if_the_model_holds_it_too():
    rows = ROWS.sort_values("y")
    with pm.Model():
        pm.Normal("y", pm.Normal("m") * rows["w"].to_numpy(), 1, observed=rows["y"])
        expected = (rows.w**2 @ rows.y) / (rows.w**3).sum()
        assert_allclose(fit(weights=rows["w"]).estimate["m"], expected)


@pytest.mark.parametrize(
    ("built", "given"),
    [
        (model(ROWS), shuffled(ROWS)),
        (model(ROWS, range(40)), shuffled(ROWS)),
        (model(ROWS, shuffled(ROWS).index), ROWS),
    ],
)
def test_an_order_that_cannot_be_known_is_refused_wherever_it_is_given(built, given):
    result = fit(built)
    for use in (
        lambda: fit(built, weights=given["w"]),
        lambda: fit(built, weights={"y": given["w"]}),
        lambda: result.with_cov("cluster", groups=given[["g", "w"]]),
        lambda: result.with_cov("hac", time=given["g"]),
        lambda: ppmle.bootstrap(result, 2, groups=given["g"]),
    ):
        with pytest.raises(ppmle.ModelError, match="may be in another order"):
            use()


def test_a_labelled_table_of_weights_is_aligned_along_both_axes():
    coords, y = {"site": list("abc"), "day": list("xyz")}, ROWS.y[:9].to_numpy().reshape(3, 3)
    weights = xr.DataArray(ROWS.w[:9].to_numpy().reshape(3, 3), coords)
    with pm.Model(coords=coords):
        pm.Normal("y", pm.Normal("m"), 1, observed=y, dims=("site", "day"))
        for given in (weights[::-1].T, weights[::-1, ::-1].to_pandas()):
            assert_allclose(fit(weights=given).estimate["m"], np.average(y, weights=weights))


def test_times_go_in_their_own_order_and_not_in_that_of_their_text():
    result, steps = fit(model(ROWS)), np.arange(40) // 2
    expected, names = result.with_cov("hac", time=steps).se["m"], [f"t{k}" for k in steps]
    ordered = pd.Categorical(names, list(dict.fromkeys(names)), ordered=True)
    for time in (ordered, steps.astype(str)):
        assert_allclose(result.with_cov("hac", time=time).se["m"], expected)
    with pytest.raises(ppmle.ModelError, match="alphabetical order"):
        result.with_cov("hac", time=names)


def test_partitions_whose_model_sorts_the_rows_are_refused():
    dd = pytest.importorskip("dask.dataframe")
    result = ppmle.fit_partitions(
        lambda part: model(part.sort_values("y")), dd.from_pandas(ROWS, 2)
    )
    with pytest.raises(ppmle.ModelError, match="in another order"):
        result.with_cov("cluster", groups="g")


def regression(design, y):
    with pm.Model() as built:
        pm.Normal("y", design @ pm.Normal("b", shape=design.shape[1]), 1, observed=y)
    return built


def test_a_predictor_of_the_groups_shows_that_a_sorted_frames_groups_are_in_order():
    rows = ROWS.sort_values("y")
    design = np.column_stack([np.ones(40), rows.g % 2])
    result = fit(regression(design, rows.y))
    expected = result.with_cov("cluster", groups=rows.g.to_numpy()).se
    assert result.with_cov("cluster", groups=rows.g).se.equals(expected)
    with pytest.raises(ppmle.ModelError, match="may be in another order"):
        result.with_cov("cluster", groups=shuffled(rows).g)


def test_a_predictor_that_fits_the_groups_in_both_orders_shows_nothing():
    rows = ROWS.assign(g=np.arange(40) % 4 + 4 * (np.arange(40) >= 20))
    result = fit(regression(np.column_stack([np.ones(40), rows.g >= 4]), rows.y))
    with pytest.raises(ppmle.ModelError, match="may be in another order"):
        result.with_cov("cluster", groups=rows.g.sort_values())


@pytest.mark.parametrize("keys", ["w", ["w", "g"]])
def test_value_counts_are_weights_of_their_own_index(keys):
    counts = ROWS.value_counts(keys)
    table = counts.index.to_frame()
    design = table[["g"]].to_numpy() if "g" in table else np.ones((len(table), 1))
    x = ROWS.g if "g" in table else np.ones(40)
    result = fit(regression(design, table.w), weights=counts)
    assert_allclose(result.estimate["b"], x @ ROWS.w / (x @ x))
    with pytest.raises(ppmle.ModelError, match="may be in another order"):
        fit(regression(design[::-1], table.w[::-1]), weights=counts)


def test_a_whole_column_is_aligned_with_the_rows_that_bambi_kept():
    bmb = pytest.importorskip("bambi")
    rows = shuffled(ROWS.assign(y=ROWS.y.where(ROWS.y > -1)))
    result, kept = ppmle.fit(bmb.Model("y ~ 1", rows, dropna=True), weights=ROWS.w), rows.dropna()
    assert_allclose(result.estimate["Intercept"], np.average(kept.y, weights=kept.w))
