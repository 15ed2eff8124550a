"""Posteriors as they come: other layouts, other data, other priors, bad chains."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import ppmle
from tests.models.priors import (
    HEIGHTS,
    SHAPE,
    SIGMA,
    exact,
    normal_law,
    normal_model,
    normal_posterior,
    tree,
)

CELLS = np.arange(6.0).reshape(2, 3)
COORDS = {"site": ["<b>north</b>", "south"], "day": pd.date_range("2020-01-01", periods=3)}


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(normal_model())


@pytest.fixture(scope="module")
def grid():
    with pm.Model(coords=COORDS) as model:
        mu = pm.Normal("mu", 0, 1, dims=("site", "day"))
        pm.Normal("y", mu, 1, observed=CELLS, dims=("site", "day"))
    draws = np.random.default_rng(0).normal(CELLS / 2, np.sqrt(0.5), (2, 400, 2, 3))
    posterior = tree({"mu": draws}, None, COORDS, {"mu": ["site", "day"]})
    posterior["observed_data"] = xr.Dataset({"y": (("site", "day"), CELLS)}, COORDS)
    return ppmle.fit(model), posterior


def test_draws_are_aligned_by_label_however_they_are_laid_out(grid, tmp_path):
    fit, posterior = grid
    wanted = posterior["posterior"]["mu"].mean(["chain", "draw"]).to_numpy().ravel()
    shuffled = posterior.map_over_datasets(
        lambda group: group.isel(site=[1, 0], day=[2, 0, 1]).transpose() if group else group
    )
    shuffled.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    dataset = shuffled["posterior"].to_dataset()
    for source in (shuffled, tmp_path / "draws.nc", dataset.stack(sample=("chain", "draw"))):
        found = ppmle.compare_posterior(fit, source, ci_kind="wald")
        assert list(found.table["mean"]) == pytest.approx(wanted)


def test_other_labels_are_refused(grid):
    fit, posterior = grid
    renamed = posterior["posterior"].to_dataset().assign_coords(site=["east", "south"])
    with pytest.raises(ppmle.ModelError, match="mu lacks <b>north</b> along site"):
        ppmle.compare_posterior(fit, renamed)


def test_both_views_open_with_the_verdict_and_labels_stay_text(grid):
    found = ppmle.compare_posterior(*grid)
    page = found._repr_html_()
    assert repr(found).startswith(found.verdict[:40])
    assert page.index(found.verdict[:30]) < page.index("<table>")
    assert "<b>" not in page and "&lt;b&gt;north" in page


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: normal_posterior(y=HEIGHTS + np.eye(8)[3]), "y differs in 1 of 8 values"),
        (lambda: normal_posterior(y=HEIGHTS[:5]), "its y has 5 values"),
        (lambda: tree({"mu": np.zeros(SHAPE)}, {"z": HEIGHTS}), "it observed z, and not y"),
        (lambda: tree({"nu": np.zeros(SHAPE)}), "no draws of mu"),
        (lambda: tree({"mu": np.zeros((*SHAPE, 2))}), r"shape \(2,\) in the posterior"),
        (lambda: tree({"mu": np.full(SHAPE, np.nan)}), "draws of mu are NaN"),
        (lambda: tree({"mu": np.zeros((2, 3))}), "too few"),
        (lambda: xr.DataTree.from_dict({"prior": xr.Dataset()}), "no posterior group"),
        (lambda: "nowhere.nc", "no posterior file"),
        (lambda: __file__, "cannot be read as netCDF"),
        (lambda: np.zeros(10), "not ndarray"),
        (dict, "idata is empty"),
    ],
)
def test_what_is_no_posterior_of_the_fits_data_is_refused(fit, source, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.compare_posterior(fit, source())


def test_the_fits_own_approximation_is_refused(fit):
    approximation = fit.to_datatree(50)
    for source in (approximation, xr.Dataset({"mu": approximation["posterior"]["mu"]})):
        with pytest.raises(ppmle.ModelError, match="own normal approximation"):
            ppmle.compare_posterior(fit, source)


def model_with_data():
    with pm.Model(coords={"row": range(8)}) as model:
        x, y = pm.Data("x", np.ones(8), dims="row"), pm.Data("response", HEIGHTS, dims="row")
        mu = pm.Normal("mu", 0, pm.Data("tau", 1.0))
        pm.Normal("y", mu * x, SIGMA, observed=y, dims="row")
    return model


def test_other_predictors_are_refused():
    posterior = tree({"mu": exact(normal_law())}, constant_data={"x": ("row", np.arange(8.0))})
    with pytest.raises(ppmle.ModelError, match="x differs in 7 of 8"):
        ppmle.compare_posterior(ppmle.fit(model_with_data()), posterior)


def test_predictions_at_new_data_are_compared_too():
    fit = ppmle.fit(model_with_data())
    found = ppmle.compare_posterior(fit, normal_posterior(), predictions={"x": [2.0, -3.0]})
    rows, law = found.table.loc[["y[0]", "y[1]"]], normal_law()
    assert list(rows["mle"]) == pytest.approx(np.array([2, -3]) * HEIGHTS.mean())
    assert list(rows["map"]) == pytest.approx(np.array([2, -3]) * law.mean())
    assert list(rows["sd"]) == pytest.approx(np.array([2, 3]) * law.std(), rel=1e-3)


@pytest.mark.parametrize("x", [[2.0, -3.0], [0.7, 11.0, -0.3]])
def test_the_verdict_names_the_first_of_several_equal_differences(x):
    # Each prediction is a multiple of mu, so all the rows shrink and shift alike.
    fit = ppmle.fit(model_with_data())
    verdict = ppmle.compare_posterior(fit, normal_posterior(), predictions={"x": x}).verdict
    assert "The prior on mu, Normal(0, 1), shrinks it:" in verdict


def test_a_prior_scale_in_the_posteriors_constant_data_is_the_one_used():
    posterior = tree({"mu": exact(normal_law(0, 0.5))}, constant_data={"tau": 0.5})
    found = ppmle.compare_posterior(ppmle.fit(model_with_data()), posterior)
    assert found.worth.loc["mu", "observations"] == pytest.approx(16)
    assert ppmle.prior_density(found, "mu", [0.3]) == pytest.approx(stats.norm(0, 0.5).pdf(0.3))


def test_sampling_uses_the_data_of_the_fit_and_leaves_the_model_as_it_was():
    model = model_with_data()
    fit = ppmle.fit(model)
    pm.set_data({"x": [1.0, 2.0], "response": [50.0, 90.0]}, model, coords={"row": ["a", "b"]})
    # PyTensor's Python mode is quicker than a compiler for so small a model.
    options = {"chains": 2, "cores": 1, "draws": 300, "tune": 150}
    options |= {"compile_kwargs": {"mode": "FAST_COMPILE"}, "compute_convergence_checks": False}
    found = ppmle.compare_posterior(fit, sample_kwargs=options, random_seed=3, progressbar=False)
    row = found.table.loc["mu"]
    assert row["mean"] == pytest.approx(normal_law().mean(), abs=4 * row["mcse"])
    assert found.random_seed == 3
    assert list(model["response"].get_value()) == [50, 90]
    assert (model.coords["row"], model.dim_lengths["row"].get_value()) == (("a", "b"), 2)


@pytest.mark.parametrize(("centre", "tau"), [(0, 3), (1, 1), (2.25 - 1.125 / 8, 0.35)])
def test_a_posterior_of_other_priors_gets_no_attribution_from_these(fit, centre, tau):
    found = ppmle.compare_posterior(fit, normal_posterior(centre, tau))
    assert "do not follow this model's posterior" in found.warnings[0]
    assert found.attribution.empty and found.worth.empty and found.table["map"].isna().all()
    assert np.isnan(ppmle.prior_density(found, "mu", [0.0])).all()


def test_several_posteriors_are_each_attributed_to_their_own_priors(fit):
    with pm.Model() as positive:
        pm.Normal("y", pm.HalfNormal("mu", 0.5), SIGMA, observed=HEIGHTS)
    law = normal_law(0, 0.5)
    halved = stats.truncnorm(-law.mean() / law.std(), np.inf, law.mean(), law.std())
    several = ppmle.compare_posterior(
        fit,
        {
            "own": normal_posterior(),
            "wide": (normal_posterior(0, 20), normal_model(0, 20)),
            "positive": (tree({"mu": exact(halved)}), positive),
        },
    )
    worth = [several[name].worth.loc["mu", "observations"] for name in several]
    assert worth[:2] == pytest.approx([4, 0.01])
    assert several.table.loc[("positive", "mu"), "map"] == pytest.approx(law.mean())
    assert several.verdict.startswith("Your priors mattered under own and positive, but not under")
    assert "under wide to" in several.verdict
    assert several.warnings == ()
    assert "prior_width" in repr(several)


def test_a_model_with_another_likelihood_is_refused(fit):
    with pytest.raises(ppmle.ModelError, match=r"other: .* other data or another likelihood"):
        ppmle.compare_posterior(fit, {"other": (normal_posterior(), normal_model(y=HEIGHTS * 2))})


def test_chains_that_disagree_get_no_verdict(fit):
    draws = exact(normal_law()) + np.array([[0], [0], [0], [3]])
    found = ppmle.compare_posterior(fit, tree({"mu": draws}))
    assert "R-hat is above 1.01 for mu" in found.warnings[0]
    assert found.verdict.startswith("No verdict")
    assert repr(found).startswith("Warning: R-hat")


def test_divergences_and_few_draws_come_before_the_verdict(fit):
    diverging = np.arange(300).reshape(1, 300) < 3
    stats_ = {"diverging": (("chain", "draw"), diverging)}
    posterior = tree({"mu": exact(normal_law(), (1, 300))}, sample_stats=stats_)
    found = ppmle.compare_posterior(fit, posterior)
    assert "3 divergences in 300 draws" in found.warnings[0]
    assert "effective sample size is under 400" in found.warnings[-1]
    assert found.verdict.endswith("Read this with caution: see the warnings.")


def test_monte_carlo_noise_is_never_called_a_difference():
    # The likelihood's lower limit is barely above zero, so noise puts the posterior's either side.
    y = HEIGHTS - HEIGHTS.mean() + 1.961 * SIGMA / np.sqrt(8)
    fit = ppmle.fit(normal_model(0, 1e4, y))
    for seed in range(12):
        draws = normal_law(0, 1e4, y).rvs((2, 60), random_state=seed)
        found = ppmle.compare_posterior(fit, tree({"mu": draws}), ci_kind="wald")
        assert found.changes == ()
        assert found.impact in ("none", "unknown")
        assert not any("do not follow" in warning for warning in found.warnings)


def test_a_change_of_sign_is_reported():
    found = ppmle.compare_posterior(ppmle.fit(normal_model(-5, 0.5)), normal_posterior(-5, 0.5))
    assert {(c.kind, c.parameter) for c in found.changes} == {("sign", "mu"), ("sign", "double")}
    assert "The data conflict with the prior on mu, Normal(-5, 0.5)" in found.verdict


@pytest.fixture(scope="module")
def mixture():
    y = np.concatenate([exact(stats.norm(centre), (30,)) for centre in (-4, 4)])
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 100, shape=2), 1, observed=y)
    fit = ppmle.fit(model)
    centres = fit.estimate["mu"].to_numpy()
    return fit, np.random.default_rng(0).normal(centres, 30**-0.5, (2, 400, 2))


def test_draws_around_a_mirror_image_are_judged_there(mixture):
    fit, draws = mixture
    found = ppmle.compare_posterior(fit, tree({"mu": draws[..., ::-1]}), ci_kind="wald")
    assert (found.impact, found.warnings) == ("none", ())
    assert found.table["shift"].isna().all()
    assert list(found.table["distance"]) == pytest.approx([0, 0], abs=0.15)


def test_switched_labels_get_no_verdict_even_when_the_chains_agree(mixture):
    fit, draws = mixture
    swapped = np.random.default_rng(1).random((2, 400, 1)) < 0.5
    posterior = tree({"mu": np.where(swapped, draws[..., ::-1], draws)})
    found = ppmle.compare_posterior(fit, posterior, ci_kind="wald")
    assert any("labels switch" in warning for warning in found.warnings)
    assert found.verdict.startswith("No verdict")
    assert found.table["shift"].isna().all() and found.changes == ()


def test_a_mixture_with_the_fits_labels_gets_its_verdict(mixture):
    fit, draws = mixture
    found = ppmle.compare_posterior(fit, tree({"mu": draws}), ci_kind="wald")
    assert found.impact == "none" and found.warnings == ()


def test_a_mean_field_approximation_is_noticed_and_repeated_labels_do_no_harm():
    design = np.column_stack([np.ones(8), np.linspace(2, 4, 8)])
    with pm.Model(coords={"term": ["x", "x"]}) as model:
        pm.Normal("y", design @ pm.Normal("b", 0, 2, dims="term"), 1, observed=HEIGHTS)
    precision = design.T @ design + np.eye(2) / 4
    mean = np.linalg.solve(precision, design.T @ HEIGHTS)
    draws = np.random.default_rng(0).normal(mean, precision.diagonal() ** -0.5, (1, 2000, 2))
    found = ppmle.compare_posterior(ppmle.fit(model), tree({"b": draws}), model=model)
    assert "they are approximate" in found.warnings[0]
    assert list(found.table["map"]) == pytest.approx(mean)
    assert "b[x]" in repr(found)


def test_other_data_are_refused_however_small_their_unit():
    with pm.Model() as model:
        x = pm.Data("x", 1e-16 * np.arange(8.0))
        pm.Normal("y", pm.Normal("mu") + 1e16 * x, SIGMA, observed=HEIGHTS)
    posterior = tree({"mu": exact(normal_law())}, constant_data={"x": ("row", np.zeros(8))})
    with pytest.raises(ppmle.ModelError, match="x differs in 7 of 8"):
        ppmle.compare_posterior(ppmle.fit(model), posterior)


def test_the_posteriors_model_may_hold_the_same_dates_in_another_type(grid):
    fit, posterior = grid
    days = [day.date() for day in COORDS["day"]]
    with pm.Model(coords=COORDS | {"day": days}) as model:
        mu = pm.Normal("mu", 0, 1, dims=("site", "day"))
        pm.Normal("y", mu, 1, observed=CELLS, dims=("site", "day"))
    found = ppmle.compare_posterior(fit, posterior, model=model, ci_kind="wald")
    labels = list(found.table.index)
    assert list(found.table["map"]) == pytest.approx(CELLS.ravel() / 2, abs=1e-6)
    assert list(found.table["main_prior"]) == labels
    assert ppmle.prior_density(found, labels[1], [0.3]) == pytest.approx(stats.norm.pdf(0.3))


def test_draws_outside_a_range_are_doubted_however_small_their_unit():
    with pm.Model() as model:
        pm.Normal("y", 1e8 * pm.HalfNormal("mu", 1e-7), SIGMA, observed=HEIGHTS)
    posterior = tree({"mu": exact(stats.norm(1e-8, 1e-8))})
    found = ppmle.compare_posterior(ppmle.fit(model), posterior, ci_kind="wald")
    assert any("draws of mu do not follow" in warning for warning in found.warnings)
