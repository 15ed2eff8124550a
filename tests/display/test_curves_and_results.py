"""Plots against a predictor or a time, and results as tables."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from ppmle.display.plots.survival import kaplan_meier
from tests.models.trial import TRIAL, shared_fit

FACTORIAL = "y ~ arm * sex + x"


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_a_formulas_curve_has_the_band_of_least_squares_at_each_level():
    formula = "y ~ bs(x, df=4) + arm:np.sin(x)"
    drawn = ppmle.plot_curve(shared_fit(formula), "x", by="arm")
    found = drawn.data.sel(panel=1).to_dataframe()
    wanted = smf.ols(formula, TRIAL).fit().get_prediction(found.assign(arm="b"))
    assert_allclose(found[["lower", "upper"]], wanted.conf_int(), rtol=1e-5)
    assert [ax.get_title() for ax in drawn.get_viz("figure").axes] == [f"arm = {x}" for x in "abc"]


def test_a_factor_has_its_levels_on_the_axis():
    [ax] = ppmle.plot_curve(shared_fit(FACTORIAL), "sex").get_viz("figure").axes
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["f", "m"]
    with pytest.raises(ppmle.ModelError, match="Did you mean 'sex'"):
        ppmle.plot_curve(shared_fit(FACTORIAL), "sx")


def test_residuals_go_against_a_predictor_or_any_column():
    against = ["x", TRIAL["z"][::-1], "arm"]
    axes = ppmle.plot_residuals(shared_fit(FACTORIAL), against=against).get_viz("figure").axes
    residuals = smf.ols(FACTORIAL, TRIAL).fit().resid
    assert [ax.get_xlabel() for ax in axes] == ["x", "z", "arm"]
    for ax in axes[:2]:
        wanted = [TRIAL[ax.get_xlabel()], residuals / residuals.std(ddof=0)]
        assert_allclose(ax.lines[0].get_data(), wanted, atol=1e-6)


@pytest.mark.parametrize("side", [1, -1])
def test_kaplan_meier_is_scipys_on_either_side(side):
    times, is_censored = TRIAL["time"].round(1).to_numpy(), (TRIAL["state"] == "right").to_numpy()
    at, found = kaplan_meier(times, side * is_censored, np.ones(times.size))
    theirs = stats.ecdf(stats.CensoredData.right_censored(side * times, is_censored))
    wanted = theirs.sf.evaluate(at) if side == 1 else theirs.cdf.evaluate(-at - 0.01)
    assert_allclose(found, wanted, atol=1e-12)


def test_each_survival_curve_lies_over_the_kaplan_meier_estimate_of_its_rows():
    drawn = ppmle.plot_survival(
        shared_fit("censored(time, state) ~ arm + x", "lognormal"), by="arm"
    )
    rows = TRIAL[TRIAL["arm"] == "b"]
    censored = stats.CensoredData.right_censored(rows["time"], rows["state"] == "right")
    times, steps = drawn.get_viz("figure").axes[0].lines[4].get_data()
    assert_allclose(steps[2::2], stats.ecdf(censored).sf.evaluate(times[2::2]), atol=1e-12)
    assert drawn.get_viz("figure").axes[0].get_xlabel() == "time"
    own = drawn.data.sel(curve="b")
    assert ((own["lower"] >= 0) & (own["lower"] <= own["upper"]) & (own["upper"] <= 1)).all()


def test_intervals_print_as_a_table_and_stay_a_dataset(tmp_path):
    found = ppmle.confint(shared_fit(FACTORIAL), ["arm", "x"])
    lower, upper = smf.ols(FACTORIAL, TRIAL).fit().conf_int().loc["x"]
    assert ["x", f"{lower:.3f}", f"{upper:.3f}", "t"] in [
        x.split() for x in repr(found).splitlines()
    ]
    assert '<th scope="row">arm[b]</th>' in found._repr_html_()
    assert isinstance(found, xr.Dataset) and pickle.loads(pickle.dumps(found)).identical(found)
    assert "Dimensions:" in repr(found.sel(ci_bound="lower"))
    found.to_netcdf(tmp_path / "limits.nc", engine="h5netcdf")
    written = pd.read_csv(io.StringIO(ppmle.export_table(found, format="csv")), index_col=0)
    assert_allclose(written.loc["x", ["lower", "upper"]].astype(float), [lower, upper])


def test_results_are_exported_with_their_notes_and_rounded_by_their_errors():
    fit = shared_fit(FACTORIAL)
    means = ppmle.marginal_means(fit, "arm")
    text, row = ppmle.export_table(means), means.table.loc["a"]
    assert f" {row['mean']:.3f} | {row['se']:.3f} |" in text
    assert "Averaged over sex." in text and "| a - b " in text and "Tukey" in repr(means)
    assert "<0.0001" in ppmle.export_table(ppmle.anova(fit), format="latex")
    assert "y\\[100\\]" in ppmle.export_table(ppmle.predict(fit, TRIAL[:1]))
    assert "| twice " in ppmle.export_table(ppmle.delta_method(fit, {"twice": lambda x: 2 * x}))


@pytest.mark.parametrize(
    ("function", "labels"),
    [
        (lambda arm: np.exp(arm), ["b", "c"]),
        (lambda arm: pm.math.exp(arm), ["b", "c"]),
        (lambda p: p["arm"][::-1] / p["sigma"], ["c", "b"]),
        (lambda arm, x: {"gap": arm[1] - arm[0], "twice": 2 * x}, ["gap", "twice"]),
        (lambda arm: pd.Series(arm, ["u", "v"]), ["u", "v"]),
        (lambda arm: arm[1:] - arm[:-1], [0]),
        (lambda arm: np.array([arm[1], arm[0]]), [0, 1]),
    ],
)
def test_a_functions_results_keep_their_labels(function, labels):
    found = ppmle.summary(shared_fit(FACTORIAL), {"f": function})
    assert list(found.index) == [f"f[{label}]" for label in labels]
