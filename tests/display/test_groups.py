from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import ppmle
from ppmle.display.groups import group_effects
from ppmle.display.sources import results_of
from tests.display import models
from tests.models.priors import exact, tree

MEANS = np.array([1.0, -3.0, 4.0, 0.5, -2.0])
SCHOOLS = ["a", "$b$", "c", "d", "e"]
# One observation of unit variance in each group, about a known mean of zero.
KEPT = 1 - 1 / np.mean(MEANS**2)


@pytest.fixture(autouse=True)
def _figures_are_closed():
    yield
    plt.close("all")


def grouped_fit(y, **coords):
    with pm.Model(coords=coords) as model:
        effect = pm.Normal(
            "effect", 0, pm.HalfNormal("tau", 2), shape=y.shape, dims=list(coords) or None
        )
        pm.Normal("y", effect, 1, observed=y)
    return models.quiet_fit(model)


@pytest.fixture(scope="module")
def fit():
    return grouped_fit(MEANS, school=SCHOOLS)


def points(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


@pytest.fixture(scope="module")
def comparison():
    with pm.Model(coords={"school": SCHOOLS}) as model:
        scaled = pm.HalfNormal("tau", 2) * pm.Normal("z", dims="school")
        pm.Normal("y", pm.Deterministic("effect", scaled, dims="school"), 1, observed=MEANS)
    tau = exact(stats.gamma(16, scale=1 / 8), seed=9)
    effects = np.stack([exact(stats.norm(0.8 * y, 0.9), seed=k) for k, y in enumerate(MEANS)], -1)
    draws = {"effect": effects, "z": effects / tau[..., None], "tau": tau}
    dims = {"effect": ["school"], "z": ["school"]}
    posterior = tree(draws, {"y": MEANS}, {"school": SCHOOLS}, dims)
    return ppmle.compare_posterior(models.quiet_fit(model), posterior, ci_kind="wald")


def test_the_modes_are_the_shrunken_means_in_order_beside_the_posterior(comparison):
    [ax] = ppmle.plot_shrinkage(comparison).get_viz("figure").axes
    falling = np.sort(MEANS)[::-1]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["c", "a", "d", "e", "$b$"]
    np.testing.assert_allclose(points(ax, "conditional mode, 95%")[:, 0], KEPT * falling, 1e-5)
    np.testing.assert_allclose(points(ax, "posterior median, 95%")[:, 0], 0.8 * falling, atol=1e-3)
    # An interval is at least as wide as it would be if tau were known.
    widths = np.array([np.ptp(bar[:, 0]) for bar in ax.collections[0].get_segments()])
    assert widths.size == MEANS.size
    assert (widths > 2 * 1.959 * np.sqrt(KEPT)).all()


def test_many_groups_are_drawn_by_rank_with_both_extremes():
    y = np.random.default_rng(0).normal(0, 3, 600)
    [ax] = ppmle.plot_shrinkage(grouped_fit(y)).get_viz("figure").axes
    ends = points(ax, "conditional mode, 95%")[[0, -1], 1]
    np.testing.assert_allclose(ends, (1 - 1 / np.mean(y**2)) * np.sort(y)[[0, -1]], 1e-5)
    assert "400 of 600" in ax.get_xlabel()


def test_each_column_of_effects_has_its_own_panel():
    y = np.column_stack([MEANS, -2 * MEANS])
    plot = ppmle.plot_shrinkage(grouped_fit(y, school=SCHOOLS, term=["level", "slope"]), sort=False)
    level, slope = plot.get_viz("figure").axes
    assert (level.get_title(), slope.get_title()) == ("effect[level]", "effect[slope]")
    expected = (1 - 1 / np.mean(y**2)) * y[:, 1]
    np.testing.assert_allclose(points(slope, "conditional mode, 95%")[:, 0], expected, 1e-5)


def test_the_report_of_a_marginal_fit_shows_what_was_integrated_out(fit, tmp_path):
    page = ppmle.report(fit, path=tmp_path / "r.html", progressbar=False).read_text("utf-8")
    assert f'>c</th><td class="number" data-heading="Data alone"><span>{4 * KEPT:.1f}' in page
    assert '"Role">integrated out' in page
    assert "The conditional modes of 5 effects of effect." in page
    assert 'class="omission"' not in page


SPELLINGS = {
    "mu + tau × z": lambda mu, tau, z, rows: (mu + tau * z)[rows],
    "mu + z × tau": lambda mu, tau, z, rows: mu + z[rows] * tau,
    "theta": lambda mu, tau, z, rows: pm.Deterministic("theta", mu + tau * z, dims="school")[rows],
}


@pytest.mark.parametrize("label", SPELLINGS)
def test_a_group_is_drawn_by_its_own_effect_and_not_by_its_standardised_one(label):
    with pm.Model(coords={"school": SCHOOLS}) as model:
        parts = pm.Flat("mu"), pm.HalfNormal("tau", 2), pm.Normal("z", dims="school")
        pm.Normal("y", SPELLINGS[label](*parts, np.arange(5)), 1, observed=10 + MEANS)
    [ax] = ppmle.plot_shrinkage(models.quiet_fit(model), sort=False).get_viz("figure").axes
    assert ax.get_title() == label
    assert [text.get_text() for text in ax.get_yticklabels()] == SCHOOLS
    expected = 10 + MEANS.mean() + (1 - 1 / MEANS.var()) * (MEANS - MEANS.mean())
    np.testing.assert_allclose(points(ax, "conditional mode, 95%")[:, 0], expected, 1e-5)


def test_an_effect_that_the_posterior_lacks_is_computed_from_its_draws(comparison):
    bare = xr.DataTree.from_dict({"posterior": comparison.idata["posterior"].dataset[["z", "tau"]]})
    [effect] = group_effects(results_of(replace(comparison, idata=bare)))
    expected = stats.norm(0.8 * MEANS[:, None], 0.9).ppf([0.5, 0.025, 0.975])
    np.testing.assert_allclose(effect.posteriors["posterior"], expected, atol=0.15)


def test_correlated_intercepts_and_slopes_add_up_to_each_groups_fitted_line():
    rng, rows, x = np.random.default_rng(0), np.repeat(np.arange(8), 4), np.tile(np.arange(4.0), 8)
    y = rng.normal(5, 3, 8)[rows] + rng.normal(1, 2, 8)[rows] * x + rng.normal(size=32)
    with pm.Model(coords={"group": range(8), "term": ["level", "slope"]}) as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        u = pm.Normal("z", dims=("group", "term")) @ chol.T
        pm.Normal("y", pm.Flat("a") + u[rows, 0] + (pm.Flat("b") + u[:, 1])[rows] * x, observed=y)
    fit = models.quiet_fit(model)
    effects = {each.label: each.modes[:, 0] for each in group_effects(results_of(fit))}
    lines = effects["a + scaled z[level]"][rows] + effects["b + scaled z[slope]"][rows] * x
    np.testing.assert_allclose(lines, ppmle.fitted(fit)["y"], 1e-6)


def test_a_vectors_posterior_is_drawn_against_its_mle():
    y = np.random.default_rng(0).normal(0, 2, 12)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("beta", 0, 1, shape=12), 1, observed=y)
    draws = np.stack([exact(stats.norm(m / 2, 0.5**0.5), seed=k) for k, m in enumerate(y)], -1)
    plot = ppmle.plot_shrinkage(models.quiet_fit(model), tree({"beta": draws}, {"y": y}))
    [ax] = plot.get_viz("figure").axes
    np.testing.assert_allclose(points(ax, "posterior median, 95%").T, [y, y / 2], atol=1e-3)
