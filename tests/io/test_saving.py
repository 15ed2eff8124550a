import dataclasses
import datetime as dt
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppmle
from ppmle.io import schema, search_state
from ppmle.optimize.troubles import Trouble
from tests.models.priors import HEIGHTS, logit_model, normal_model, normal_posterior, separated_data

X = np.linspace(-1, 1, 8)
FIXTURE = Path(__file__).with_name("format_1.nc")


def regression(x=X, y=HEIGHTS, scale_prior=pm.HalfNormal, terms=("one", "x")):
    with pm.Model(coords={"term": terms}) as model:
        beta, sigma = pm.Normal("beta", dims="term"), scale_prior("sigma", 1)
        pm.Deterministic("variance", sigma**2)
        pm.Normal("y", beta[0] + beta[1] * x, sigma, observed=y)
    return model


def mixture():
    with pm.Model() as model:
        y = [-2.3, -1.9, -2.1, -1.6, 1.7, 2.2, 2, 2.5]
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", shape=2), 1, observed=y)
    return model


def collinear():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), 1, observed=HEIGHTS)
    return model


def switchpoint():
    with pm.Model() as model:
        late = np.arange(8) >= pm.DiscreteUniform("change", 1, 7)
        rate = pm.math.switch(late, pm.Exponential("after", 1), pm.Exponential("before", 1))
        pm.Poisson("y", rate, observed=[1, 0, 2, 1, 7, 9, 6, 8])
    return model


def assert_same(got, wanted):
    """Every field of every record, so that a new one which saving ignores fails here."""
    if dataclasses.is_dataclass(wanted):
        assert type(got) is type(wanted)
        for field in dataclasses.fields(wanted):
            if field.name not in ("problem", "stored"):
                assert_same(getattr(got, field.name), getattr(wanted, field.name))
    elif isinstance(wanted, xr.Dataset | xr.DataArray):
        xr.testing.assert_identical(got, wanted)
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(got, wanted, check_exact=True)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(got, wanted, check_exact=True)
    elif isinstance(wanted, pd.Index):
        pd.testing.assert_index_equal(got, wanted)
    elif isinstance(wanted, Mapping):
        assert list(got) == list(wanted)
        assert_same(list(got.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, wanted, strict=isinstance(wanted, np.ndarray))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    ppmle.save(fit := ppmle.fit(regression()), path)
    return fit, path


@pytest.mark.parametrize(
    ("build", "options", "cov"),
    [
        (regression, {"random_seed": 7, "method": "l-bfgs"}, {}),
        (
            regression,
            {},
            {"kind": "cluster", "groups": pd.Series(list("aabbccdd"), dtype="category")},
        ),
        (
            regression,
            {"fixed": {"beta": pd.Series({"x": 0.0, "one": 3.0})}, "weights": range(1, 9)},
            {},
        ),
        (regression, {"bounds": {"beta[one]": (None, 3)}, "likelihood": ["y"]}, {}),
        (regression, {"constraints": ppmle.AtLeast({"beta[x]": 2, "sigma": 1}, 4)}, {}),
        (lambda: logit_model(*separated_data()), {}, {}),
        (lambda: logit_model(*separated_data()), {"penalty": "firth"}, {}),
        (mixture, {}, {}),
        (collinear, {}, {}),
        (switchpoint, {}, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_every_field_of_the_fit_and_its_solution_survives(build, options, cov, tmp_path):
    fit = ppmle.fit(build(), **options)
    fit = fit.with_cov(**cov) if cov else fit
    ppmle.save(fit, tmp_path / "first.nc")
    alone = ppmle.load(tmp_path / "first.nc")
    assert_same(alone, dataclasses.replace(fit, solution=None))
    assert repr(alone) == repr(fit)
    ppmle.save(alone, tmp_path / "second.nc")
    joined = ppmle.load(tmp_path / "second.nc", build())
    assert_same(joined, fit)
    assert_same(joined.problem.settings, fit.problem.settings)


def test_every_trouble_has_a_name_in_the_format():
    assert set(search_state.TROUBLE_NAMES) == set(Trouble)


def test_the_manual_describes_every_group_and_variable():
    page = (Path(__file__).parents[2] / "docs/saving.md").read_text()
    for group, names in schema.SCHEMA.items():
        [row] = [line for line in page.splitlines() if line.startswith(f"| `{group}` |")]
        assert not [name for name in names if f"`{name}`" not in row]


def test_a_file_of_format_1_still_loads():
    fit = ppmle.load(FIXTURE, regression())
    slope, intercept = np.polyfit(X, HEIGHTS, 1)
    assert list(fit.estimate["beta"].to_numpy()) == pytest.approx([intercept, slope])
    assert fit.cov_kind == "sandwich"


@pytest.mark.parametrize(
    "labels",
    [
        ["a/b", "ü\n∑ <|>"],
        [3, 2**40],
        [0.5, np.inf],
        [True, False],
        [("a", 1), ("b", 2)],
        ["a", 1],
        [None, b"raw"],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        pd.date_range("2020-03-28", periods=2),
        pd.date_range("2020-03-28", periods=2, tz="Europe/Paris"),
        pd.to_datetime(["1700-01-01", "2020-01-01 00:00:00.000000001"], format="ISO8601"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.to_timedelta([1, 2], unit="h"),
        pd.Categorical(["low", "high"]),
        pd.cut([1, 9], 2).categories,
    ],
    ids=str,
)
def test_any_names_and_coords_survive(labels, tmp_path):
    with pm.Model("outer", coords={"dím|1": labels}) as model:
        pm.Normal("y", pm.Normal("1|σ::x", dims="dím|1"), 1, observed=[1.0, 2.0])
    ppmle.save(fit := ppmle.fit(model), tmp_path / "fit.nc")
    loaded = ppmle.load(tmp_path / "fit.nc")
    assert_same(loaded.layout, fit.layout)
    assert_same(loaded.estimate, fit.estimate)


def test_without_the_model_it_gives_tables_deterministics_and_draws(saved):
    fit, path = saved
    loaded, names = ppmle.load(path), ["beta", "variance"]
    assert_same(ppmle.summary(loaded, names), ppmle.summary(fit, names))
    draws = [each.to_datatree(5, random_seed=0)["posterior"]["sigma"] for each in (loaded, fit)]
    assert_same(*draws)
    with pytest.raises(ppmle.ModelError, match=r"load\(path, model=model\)"):
        ppmle.confint(loaded, ci_kind="profile")


def test_without_the_model_it_is_compared_with_a_posterior_of_its_data_only(tmp_path):
    ppmle.save(fit := ppmle.fit(normal_model()), tmp_path / "fit.nc")
    loaded = ppmle.load(tmp_path / "fit.nc")
    found, wanted = (ppmle.compare_posterior(f, normal_posterior()) for f in (loaded, fit))
    assert found.table["shift"].to_dict() == pytest.approx({"mu": wanted.table["shift"]["mu"]})
    assert found.attribution.empty and found.ci_kind == "wald"
    with pytest.raises(ppmle.ModelError, match="other data"):
        ppmle.compare_posterior(loaded, normal_posterior(y=HEIGHTS + 1))


def test_with_the_model_it_gives_profiles_even_if_a_prior_has_changed(saved):
    fit, path = saved
    loaded = ppmle.load(path, regression(scale_prior=pm.Exponential))
    xr.testing.assert_allclose(ppmle.confint(loaded), ppmle.confint(fit))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": HEIGHTS + np.eye(8)[2] / 1000}, "the data in y differ"),
        ({"y": HEIGHTS[::-1]}, "the data in y differ"),
        ({"x": X * 1.01}, "its predictors or its form differ"),
        ({"terms": ["one", "z"]}, r"it lacks beta\[x\], and it adds beta\[z\]"),
        ({"scale_prior": lambda name, _: pm.Uniform(name, 0, 9)}, "the range of sigma"),
    ],
)
def test_another_model_is_refused(saved, change, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.load(saved[1], regression(**change))


def test_constraints_that_are_functions_must_be_given_again(tmp_path):
    fit = ppmle.fit(regression(), constraints=lambda beta, sigma: beta[0] - 3 * sigma)
    ppmle.save(fit, path := tmp_path / "fit.nc")
    assert ppmle.load(path).n_params == 2
    with pytest.raises(ppmle.ModelError, match="a file cannot store"):
        ppmle.load(path, regression())
    with pytest.raises(ppmle.ModelError, match="not those of the saved fit"):
        ppmle.load(path, regression(), constraints=lambda beta, sigma: beta[0] - 2 * sigma)
    again = ppmle.load(path, regression(), constraints=lambda beta, sigma: beta[0] - 3 * sigma)
    assert_same(again, fit)


@pytest.mark.parametrize("share", [0, 0.0001, 0.3, 0.99])
def test_a_truncated_file_gets_a_clear_error(saved, tmp_path, share):
    whole = saved[1].read_bytes()
    (path := tmp_path / "cut.nc").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ppmle.ModelError, match="truncated or damaged"):
        ppmle.load(path)


@pytest.mark.parametrize("variable", ["mle", "search/point", "variables/term_0"])
def test_a_damaged_number_or_label_is_noticed(saved, tmp_path, variable):
    with h5py.File(saved[1]) as file:
        position = file[variable].id.get_chunk_info(0).byte_offset + 10
    content = bytearray(saved[1].read_bytes())
    content[position] ^= 1
    (path := tmp_path / "flipped.nc").write_bytes(content)
    with pytest.raises(ppmle.ModelError, match="truncated or damaged"):
        ppmle.load(path)


def test_a_trouble_that_this_version_does_not_know_gets_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setitem(search_state.TROUBLE_NAMES, Trouble.STEP, "novel")
    ppmle.save(ppmle.fit(switchpoint()), tmp_path / "fit.nc")
    with pytest.raises(ppmle.ModelError, match="written by a newer ppmle"):
        ppmle.load(tmp_path / "fit.nc", switchpoint())


def test_newer_foreign_and_missing_files_get_clear_errors(saved, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT", 3)
        ppmle.save(saved[0], tmp_path / "newer.nc")
    normal_posterior().to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    (tmp_path / "table.csv").write_text("mle,se\n")
    messages = {
        "newer.nc": "format 3, from a newer ppmle",
        "draws.nc": "It holds a posterior",
        "table.csv": "not a netCDF-4 file",
        "absent.nc": "No such file",
    }
    for name, message in messages.items():
        with pytest.raises(ppmle.ModelError, match=message):
            ppmle.load(tmp_path / name)


def test_other_netcdf_tools_can_read_the_estimates(saved):
    fit, path = saved
    with xr.open_dataset(path, engine="h5netcdf") as file:
        assert file["mle"].sel(parameter="sigma").item() == fit.estimate["sigma"].item()


def test_a_loaded_fit_still_averages_angles_across_the_seam(tmp_path):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 0.01), 4, observed=np.tile([2.9, -2.98], 10))
    fit = ppmle.fit(model, progressbar=False)
    around = rng.normal(np.pi - 0.04, 0.11, (4, 1000))
    draws = xr.Dataset({"mu": (("chain", "draw"), np.angle(np.exp(1j * around)))})
    ppmle.save(fit, tmp_path / "fit.nc")
    table = ppmle.compare_posterior(ppmle.load(tmp_path / "fit.nc"), draws).table
    assert table.loc["mu", "mean"] == pytest.approx(around.mean())


def test_a_loaded_fit_still_tests_a_ratio_against_one(tmp_path):
    with pm.Model() as model:
        pm.Deterministic("odds_ratio", pm.math.exp(b := pm.Normal("b")))
        pm.Binomial("y", 100, logit_p=pm.Normal("a") + b * np.array([0, 1]), observed=[20, 20])
    ppmle.save(ppmle.fit(model), tmp_path / "fit.nc")
    table = ppmle.summary(ppmle.load(tmp_path / "fit.nc"), "odds_ratio")
    assert table.loc["odds_ratio", "p"] == pytest.approx(1)


@pytest.mark.parametrize("upper", [1e3, 1e-3])
def test_an_early_file_takes_a_narrower_range_only_if_it_holds_the_estimate(upper):
    model = regression(scale_prior=lambda name, _: pm.Uniform(name, 0, upper))
    spread = np.std(HEIGHTS - np.polyval(np.polyfit(X, HEIGHTS, 1), X))
    if spread < upper:
        assert ppmle.load(FIXTURE, model).estimate["sigma"].item() == pytest.approx(spread)
    else:
        with pytest.raises(ppmle.ModelError, match="the range of sigma"):
            ppmle.load(FIXTURE, model)


def test_a_deterministic_with_no_elements_is_saved(tmp_path):
    with normal_model() as model:
        pm.Deterministic("nothing", model["mu"] * np.zeros(0))
        pm.Deterministic("twice", 2 * model["mu"])
    ppmle.save(ppmle.fit(model), tmp_path / "fit.nc")
    table = ppmle.summary(ppmle.load(tmp_path / "fit.nc"), var_names=["nothing", "twice"])
    assert table["mle"].to_dict() == pytest.approx({"twice": 2 * HEIGHTS.mean()})
