import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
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


def test_the_modes_are_the_shrunken_means_in_order_beside_the_posterior(fit):
    effects = [exact(stats.norm(0.8 * y, 0.9), seed=k) for k, y in enumerate(MEANS)]
    draws = {"effect": np.stack(effects, -1), "tau": exact(stats.gamma(16, scale=1 / 8), seed=9)}
    posterior = tree(draws, {"y": MEANS}, {"school": SCHOOLS}, {"effect": ["school"]})
    [ax] = ppmle.plot_shrinkage(fit, posterior).get_viz("figure").axes
    falling = np.sort(MEANS)[::-1]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["c", "a", "d", "e", "$b$"]
    np.testing.assert_allclose(points(ax, "conditional mode, 95%")[:, 0], KEPT * falling, 1e-5)
    np.testing.assert_allclose(points(ax, "posterior mean, 95%")[:, 0], 0.8 * falling, atol=1e-3)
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
    assert f'effect[c]</th><td class="number">{4 * KEPT:.2f}' in page
    assert "effect</th><td>integrated out" in page
    assert "The conditional modes of 5 effects of effect." in page
    assert 'class="omission"' not in page
