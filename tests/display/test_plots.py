import io
import sys
from types import SimpleNamespace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from matplotlib.colors import same_color
from matplotlib.text import Text
from scipy import optimize, stats

import ppmle
from ppmle.display.plots.canvas import wrapped
from tests.display import models
from tests.models.priors import HEIGHTS, SIGMA, normal_law, normal_model, normal_posterior


@pytest.fixture(autouse=True)
def _figures_are_closed():
    yield
    plt.close("all")


def axes(plot):
    return plot.get_viz("figure").axes


def line(ax, label):
    [found] = [each for each in ax.lines if each.get_label() == label]
    return found.get_xydata().T


def texts(plot):
    figure = plot.get_viz("figure")
    figure.savefig(io.BytesIO(), dpi=20)
    return [text.get_text().replace("\n", "") for text in figure.findobj(Text)]


@pytest.mark.parametrize(("hits", "n"), [(6, 9), (1, 10), (2, 2000)])
def test_the_score_is_right_where_it_plunges_beside_a_bound(hits, n):
    with pm.Model() as model:
        pm.Binomial("hits", n, pm.Uniform("p"), observed=hits)
    plot = ppmle.plot_likelihood(ppmle.fit(model), kind="score")
    p, score = line(axes(plot)[0], "profile likelihood")
    exact = hits / p - (n - hits) / (1 - p)
    np.testing.assert_allclose(score, exact, atol=0.02 * np.abs(exact).max())


def test_the_three_curves_are_those_of_the_poisson_likelihood():
    plot = ppmle.plot_likelihood(models.poisson_fit())
    rate, likelihood = line(plot.get_viz("plot", "rate", kind="likelihood"), "profile likelihood")
    np.testing.assert_allclose(likelihood, np.exp(-models.poisson_deviance(rate) / 2), atol=1e-4)
    rate, loglik = line(axes(plot)[1], "profile likelihood")
    np.testing.assert_allclose(loglik, -models.poisson_deviance(rate) / 2, atol=1e-3)
    rate, parabola = line(axes(plot)[1], "quadratic approximation")
    np.testing.assert_allclose(parabola, -2 * (rate - 2) ** 2, atol=1e-6)
    rate, score = line(axes(plot)[2], "profile likelihood")
    np.testing.assert_allclose(score, 16 / rate - 8, atol=0.2)


def test_the_shaded_band_is_the_profile_interval():
    [band] = axes(ppmle.plot_likelihood(models.poisson_fit(), kind="loglik", ci_prob=0.9))[
        0
    ].patches

    def excess(rate):
        return models.poisson_deviance(rate) - stats.chi2.ppf(0.9, 1)

    ends = optimize.brentq(excess, 0.1, 2), optimize.brentq(excess, 2, 9)
    assert (band.get_x(), band.get_x() + band.get_width()) == pytest.approx(ends, abs=0.005)


def test_a_function_of_the_parameters_has_a_curve():
    plot = ppmle.plot_likelihood(
        models.poisson_fit(), {"wait": lambda rate: 1 / rate}, kind="loglik"
    )
    wait, loglik = line(axes(plot)[0], "profile likelihood")
    np.testing.assert_allclose(loglik, -models.poisson_deviance(1 / wait) / 2, atol=1e-2)


def test_a_robust_curve_has_the_robust_width():
    fit = models.line_fit().with_cov("sandwich")
    design, y = models.line_data()
    influence = np.linalg.pinv(design) * (y - design @ np.linalg.pinv(design) @ y)
    [ax] = axes(ppmle.plot_likelihood(fit, "beta[b]", kind="loglik"))
    slope, loglik = line(ax, "profile likelihood (sandwich)")
    gap = slope - (np.linalg.pinv(design) @ y)[1]
    np.testing.assert_allclose(loglik, -(gap**2) / (2 * influence[1] @ influence[1]), atol=1e-5)


def test_the_overlay_shows_the_three_conjugate_densities():
    [ax] = axes(ppmle.plot_overlay(models.normal_comparison()))
    mu, prior = line(ax, "prior")
    np.testing.assert_allclose(prior, stats.norm.pdf(mu), atol=1e-9)
    mu, likelihood = line(ax, "profile likelihood")
    expected = stats.norm.pdf(mu, HEIGHTS.mean(), SIGMA / np.sqrt(HEIGHTS.size))
    np.testing.assert_allclose(likelihood, expected, rtol=0.005)
    mu, posterior = ax.collections[0].get_paths()[0].vertices.T
    drawn = posterior > 0
    np.testing.assert_allclose(posterior[drawn], normal_law().pdf(mu[drawn]), atol=0.03)


def test_several_posteriors_each_bring_their_prior():
    posteriors = {
        "tight": (normal_posterior(0, 0.3), normal_model(0, 0.3)),
        "own": normal_posterior(),
    }
    [ax] = axes(ppmle.plot_overlay(models.normal_comparison().fit, posteriors))
    for name, scale in (("tight", 0.3), ("own", 1.0)):
        mu, prior = line(ax, f"prior: {name}")
        np.testing.assert_allclose(prior, stats.norm.pdf(mu, 0, scale), atol=1e-9)


def test_arviz_can_draw_on_a_plot_by_variable_and_coords():
    plot = az.add_lines(ppmle.plot_overlay(models.line_fit()), {"beta": 0.75})
    ax = plot.get_viz("plot", "beta", term="b")
    assert ax.get_title() == "beta[b]"
    assert np.ravel(ax.lines[-1].get_xdata())[0] == 0.75


def test_a_plot_keeps_the_colours_of_the_style_that_it_was_made_in():
    with plt.style.context("arviz-variat"):
        [ax] = axes(ppmle.plot_likelihood(models.poisson_fit(), kind="loglik"))
        second = plt.rcParams["axes.prop_cycle"].by_key()["color"][1]
    assert same_color(ax.lines[0].get_color(), second)


def test_the_forest_has_both_intervals():
    data = ppmle.plot_forest(models.normal_comparison()).data
    likelihood, posterior = (data[name].to_numpy()[0] for name in data)
    law = stats.norm(HEIGHTS.mean(), SIGMA / np.sqrt(HEIGHTS.size))
    np.testing.assert_allclose(likelihood, law.ppf([0.5, 0.025, 0.975]), atol=1e-4)
    np.testing.assert_allclose(posterior, normal_law().ppf([0.5, 0.025, 0.975]), atol=5e-3)


def test_the_forest_can_be_measured_in_standard_errors():
    data = ppmle.plot_forest(models.poisson_fit(), scale="se").data
    ends = (2 * np.exp(stats.norm.ppf([0.5, 0.025, 0.975]) / 4) - 2) / 0.5
    np.testing.assert_allclose(data.to_dataarray().to_numpy().ravel(), ends, atol=1e-6)


def test_rows_of_very_different_size_get_their_own_axes():
    design, y = models.line_data(p=3)
    fit = models.quiet_fit(models.line_model(design * [1, 1e6, 1], y, "abc"))
    rows = [[t.get_text() for t in ax.get_yticklabels()] for ax in axes(ppmle.plot_forest(fit))]
    assert rows == [["beta[a]", "beta[c]"], ["beta[b]"]]
    assert len(axes(ppmle.plot_forest(fit, scale="shared"))) == 1


def test_a_narrow_interval_far_from_the_others_gets_its_own_axis():
    design, y = models.line_data(p=3)
    fit = models.quiet_fit(models.line_model(design, y + 20, "abc"))
    rows = [[t.get_text() for t in ax.get_yticklabels()] for ax in axes(ppmle.plot_forest(fit))]
    assert rows == [["beta[a]"], ["beta[b]", "beta[c]"]]


def test_a_sweep_shows_the_conjugate_posteriors_the_tipping_point_and_the_own_prior():
    scales, family = np.geomspace(0.05, 5, 9), lambda scale: pm.Normal.dist(0, scale)
    sweep = ppmle.prior_sweep(models.normal_comparison(), "mu", family, scales, random_seed=1)
    estimates, chances = axes(ppmle.plot_sweep(sweep))
    laws = [normal_law(0, scale) for scale in scales]
    drawn = line(estimates, "posterior median, 95%")
    np.testing.assert_allclose(drawn, [scales, [law.median() for law in laws]], atol=0.03)
    drawn = next(each for each in chances.lines if each.get_marker() == ".").get_ydata()
    np.testing.assert_allclose(drawn, [law.sf(0) for law in laws], atol=0.02)
    own = line(estimates, "your prior: Normal(0, 1)").ravel()
    np.testing.assert_allclose(own, [1, normal_law().median()], atol=0.03)
    assert line(estimates, "maximum likelihood")[1, 0] == pytest.approx(HEIGHTS.mean())
    tipping = optimize.brentq(lambda scale: normal_law(0, scale).ppf(0.025), 0.05, 5)
    [mark] = [each for each in estimates.lines if each.get_label().startswith("tipping point")]
    assert mark.get_xdata()[0] == pytest.approx(tipping, rel=0.03)
    assert estimates.get_xscale() == "log"


@pytest.mark.parametrize("is_shown_anyway", [True, False])
def test_a_notebook_shows_a_plot_once_and_no_repr(monkeypatch, is_shown_anyway):
    shown, plot = [], ppmle.plot_forest(models.poisson_fit())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    monkeypatch.setattr(plt, "isinteractive", lambda: is_shown_anyway)
    plot._ipython_display_()
    assert shown == ([] if is_shown_anyway else [plot.get_viz("figure")])


def test_the_contours_of_a_quadratic_likelihood_are_its_ellipses():
    design, y = models.line_data()
    plot = ppmle.plot_contour(models.line_fit(), var_names=["beta[b]", "beta[a]"], points=7)
    [ax] = axes(plot)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("beta[b]", "beta[a]")
    rings = [path.vertices for path in ax.collections[0].get_paths()]
    rings.append(line(ax, "quadratic approximation, 95%").T)
    for ring, level in zip(rings, (0.5, 0.8, 0.95, 0.95), strict=True):
        gaps = ring[:, ::-1] - np.linalg.pinv(design) @ y
        deviance = ((gaps @ design.T) ** 2).sum(axis=1)
        np.testing.assert_allclose(deviance, stats.chi2.ppf(level, 2), rtol=0.01)


def test_each_test_statistic_is_twice_its_bar():
    plot = ppmle.plot_tests(models.poisson_fit(), {"rate": 3.0})
    score, information = 16 / 3 - 8, 16 / 9
    expected = [models.poisson_deviance(3.0), 4.0, score**2 / information]
    np.testing.assert_allclose(plot.data["statistic"], expected, rtol=1e-5)
    bars = [each.get_xydata() for each in axes(plot)[0].lines if each.get_marker() == "_"]
    np.testing.assert_allclose([2 * np.ptp(bar[:, 1]) for bar in bars], expected, rtol=1e-5)
    # The score test's parabola peaks one Newton step from the null value.
    assert bars[2][0, 0] == pytest.approx(3 + score / information, abs=1e-3)


def test_fitted_values_and_residuals_are_those_of_least_squares():
    design, y = models.line_data()
    mean = design @ np.linalg.pinv(design) @ y
    [ax] = axes(ppmle.plot_fitted(models.line_fit()))
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [mean, y], atol=1e-8)
    against_mean, _, quantiles = axes(ppmle.plot_residuals(models.line_fit()))
    np.testing.assert_allclose(against_mean.lines[0].get_xydata().T, [mean, y - mean], atol=1e-7)
    np.testing.assert_allclose(quantiles.lines[-1].get_ydata(), np.sort(y - mean), atol=1e-7)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_response_is_not_drawn_and_moves_no_other_row():
    design, y = models.line_data()
    seen = np.arange(y.size) != 3
    fit = models.quiet_fit(models.line_model(design, np.where(seen, y, np.nan)))
    mean = design[seen] @ np.linalg.pinv(design[seen]) @ y[seen]
    [ax] = axes(ppmle.plot_fitted(fit))
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [mean, y[seen]], atol=1e-8)


def test_weighted_counts_are_set_against_the_fitted_distribution():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[0, 1, 2, 3, 50])
    [ax] = axes(ppmle.plot_fitted(models.quiet_fit(model, weights=[35, 40, 15, 10, 0])))
    seen, expected = (patch.get_data().values[:4] for patch in ax.patches)
    np.testing.assert_array_equal(seen, [35, 40, 15, 10])
    np.testing.assert_allclose(expected, 100 * stats.poisson.pmf(range(4), 1.0), atol=1.5)


def test_categories_are_set_against_their_probabilities():
    group, y = np.repeat([0, 1], 6), np.array([0, 0, 0, 1, 1, 2, 0, 1, 2, 2, 2, 2])
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones((2, 3)))[group], observed=y)
    chance, occurred = axes(ppmle.plot_fitted(models.quiet_fit(model)))[0].lines[0].get_xydata().T
    np.testing.assert_allclose(chance, (np.array([[3, 2, 1], [1, 1, 4]]) / 6)[group].ravel(), 1e-6)
    np.testing.assert_array_equal(occurred, np.eye(3)[y].ravel())


@pytest.mark.parametrize("plot", [ppmle.plot_forest, ppmle.plot_overlay])
def test_labels_are_drawn_as_plain_text(plot):
    assert r"beta[$a$ \frac{]" in texts(plot(models.awkward_fit()))


def test_a_long_label_keeps_both_its_ends():
    lines = wrapped("beta[" + "very_long_name_" * 20 + "level_17]", 30, 2).splitlines()
    assert len(lines) == 2
    assert max(map(len, lines)) <= 30
    assert lines[0].startswith("beta[very")
    assert lines[1].endswith("level_17]")


def test_troubled_estimates_are_marked_in_words():
    assert "+∞" in texts(ppmle.plot_forest(models.separated_fit()))
    assert "MLE → +∞" in texts(ppmle.plot_overlay(models.separated_fit(), var_names="beta[x]"))
    assert "no estimate" in texts(ppmle.plot_forest(models.unidentified_fit()))
    assert "no interval" in texts(ppmle.plot_forest(models.boundary_fit()))
    held = models.quiet_fit(models.line_model(*models.line_data()), fixed={"beta[a]": 1.5})
    assert "fixed at 1.5" in texts(ppmle.plot_likelihood(held, kind="loglik"))


def test_a_curve_at_a_wall_starts_there_and_has_no_parabola():
    [ax] = axes(ppmle.plot_likelihood(models.boundary_fit(), kind="loglik"))
    theta, loglik = line(ax, "profile likelihood")
    assert theta[0] == pytest.approx(7)
    np.testing.assert_allclose(loglik, 4 * np.log(7 / theta), atol=0.01)
    assert "quadratic approximation" not in ax.get_legend_handles_labels()[1]


def test_the_overlays_bar_for_the_end_of_a_support_is_the_exact_interval():
    [ax] = axes(ppmle.plot_overlay(models.boundary_fit()))
    [bar] = [each.get_xdata() for each in ax.lines if len(each.get_xdata()) == 2]
    # The largest of four uniform values is below x with probability (x / theta)⁴.
    np.testing.assert_allclose(bar, [7, 7 / 0.05**0.25], rtol=0.01)


def test_too_many_panels_are_refused_before_any_work():
    with az.rc_context({"plot.max_subplots": 1}), pytest.raises(ppmle.ModelError, match="2 panels"):
        ppmle.plot_overlay(models.line_fit())
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: ppmle.plot_forest("fit"), "result of ppmle.fit"),
        (lambda fit: ppmle.plot_forest(fit, scale="log"), "scale must be"),
        (lambda fit: ppmle.plot_forest(fit, models.normal_comparison()), "another fit"),
        (lambda fit: ppmle.plot_forest(models.normal_comparison(), ci_prob=0.5), "ci_prob=0.95"),
        (lambda fit: ppmle.plot_likelihood(fit, kind="deviance"), "kind takes"),
        (lambda fit: ppmle.plot_contour(fit, var_names="beta[a]"), "two elements"),
        (lambda fit: ppmle.plot_tests(fit, {"beta": 0}), "one element"),
        (lambda fit: ppmle.plot_fitted(fit, "beta"), "not observed"),
        (lambda fit: ppmle.plot_sweep(fit), "result of prior_sweep"),
        (lambda fit: ppmle.plot_shrinkage(fit), "integrated nothing out"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ppmle.ModelError, match=message):
        call(models.line_fit())


@pytest.mark.parametrize("shape", ["straight", "curved"])
def test_the_contours_of_a_thin_ridge_lie_at_their_deviance(shape):
    x = np.linspace(60, 80, 24)
    y = np.array([9, 6, 7, 4, 8, 5, 3, 6, 4, 2, 5, 3, 1, 4, 2, 2, 3, 0, 1, 2, 1, 0, 1, 1])
    x = x if shape == "straight" else (x - 55) / 10

    def mean(a, b):
        return np.exp(a + b * x) if shape == "straight" else a * np.exp(b * x)

    with pm.Model() as model:
        a = pm.Flat("a") if shape == "straight" else pm.HalfFlat("a")
        pm.Poisson("y", mean(a, pm.Flat("b")), observed=y)
    fit = models.quiet_fit(model)
    [ax] = axes(ppmle.plot_contour(fit, levels=[0.5, 0.95], points=9))
    for path, level in zip(ax.collections[0].get_paths(), (0.5, 0.95), strict=True):
        assert len(path.to_polygons()) == 1
        loglik = stats.poisson.logpmf(y, mean(*path.vertices.T[..., None])).sum(axis=1)
        np.testing.assert_allclose(2 * (fit.loglik - loglik), stats.chi2.ppf(level, 2), atol=0.15)


def test_the_contours_of_a_skewed_likelihood_lie_at_their_deviance():
    y = HEIGHTS[:4]
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    top = stats.norm.logpdf(y, y.mean(), y.std()).sum()
    for order in (1, -1):
        names = ["mu", "sigma"][::order]
        [ax] = axes(
            ppmle.plot_contour(models.quiet_fit(model), var_names=names, levels=[0.95], points=9)
        )
        mu, sigma = ax.collections[0].get_paths()[0].vertices.T[::order, :, None]
        deviance = 2 * (top - stats.norm.logpdf(y, mu, sigma).sum(axis=1))
        np.testing.assert_allclose(deviance, stats.chi2.ppf(0.95, 2), atol=0.3)
