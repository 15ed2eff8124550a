import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

from ppmle import Density, ModelError, rank_distributions
from ppmle.distributions.empirical import empirical
from ppmle.distributions.sample import read_sample

X = stats.lognorm.rvs(0.9, scale=20, size=150, random_state=1)
TWINS = {"LogNormal": stats.lognorm, "Gamma": stats.gamma, "Exponential": stats.expon}


@pytest.fixture(scope="module")
def ranking():
    return rank_distributions([pm.Exponential, "gamma", pm.LogNormal, pm.Beta], X)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", TWINS)
def test_criteria_and_distances_match_scipy(ranking, name):
    member = TWINS[name](*TWINS[name].fit(X, floc=0))
    row = ranking.table.loc[name]
    assert row["aic"] == pytest.approx(2 * row["n_params"] - 2 * member.logpdf(X).sum())
    assert row["ks"] == pytest.approx(stats.kstest(X, member.cdf).statistic, abs=1e-5)


def test_the_true_family_comes_first_and_an_impossible_one_says_why(ranking):
    assert ranking.best is ranking.fits["LogNormal"]
    assert ranking.table["weight"].sum() == pytest.approx(1)
    assert "Beta is not ranked: Beta takes values strictly between 0 and 1" in repr(ranking)


def test_the_plots_show_scipys_density_quantiles_and_survival(ranking):
    member = stats.lognorm(*stats.lognorm.fit(X, floc=0))
    axes = ranking.plot(top=1).viz["figure"].item().axes
    density, qq, survival = (
        next(c for c in ax.lines if c.get_label() == "LogNormal") for ax in axes
    )
    np.testing.assert_allclose(density.get_ydata(), member.pdf(density.get_xdata()), rtol=1e-5)
    np.testing.assert_allclose(survival.get_ydata(), member.sf(survival.get_xdata()), rtol=1e-5)
    np.testing.assert_allclose(qq.get_xdata(), member.ppf((np.arange(150) + 0.5) / 150), rtol=1e-5)
    np.testing.assert_array_equal(qq.get_ydata(), np.sort(X))


def test_candidates_can_be_fixed_custom_and_named_in_any_text():
    own = Density(pdf=lambda x, rate: rate * np.exp(-rate * x), name="<b>$own$")
    result = rank_distributions([(pm.Weibull, {"alpha": 1}), own], X)
    assert result.table.loc["Weibull(alpha=1)", "aic"] == pytest.approx(result.fits[own.name].aic)
    assert np.isnan(result.table.loc[own.name, "ks"])
    assert "<b>" not in result._repr_html_()
    result.plot().viz["figure"].item().canvas.draw()


@pytest.mark.parametrize(
    ("candidates", "data"), [(["Poisson", "Normal"], [1, 2]), (["HurdleGamma", "Normal"], [0, 2])]
)
def test_probabilities_are_not_ranked_against_densities(candidates, data):
    with pytest.raises(ModelError, match="cannot be ranked against densities"):
        rank_distributions(candidates, data)


def test_right_censored_data_give_scipys_kaplan_meier_estimate():
    x, is_censored = np.round(X), np.arange(150) % 3 == 0
    steps = empirical(read_sample(x, is_censored), is_discrete=False)
    oracle = stats.ecdf(stats.CensoredData.right_censored(x, is_censored)).cdf
    np.testing.assert_allclose(steps.below, oracle.evaluate(steps.at))


def test_left_censored_data_give_the_mirrored_kaplan_meier_estimate():
    is_censored = np.arange(150) % 3 == 0
    steps = empirical(read_sample(X, -1 * is_censored), is_discrete=False)
    oracle = stats.ecdf(stats.CensoredData.right_censored(-X, is_censored)).sf
    np.testing.assert_allclose(steps.below, oracle.evaluate(-steps.at - 1e-9), atol=1e-5)


def test_grouped_data_give_their_cumulative_shares():
    sample = read_sample([0, 1, 2], upper=[1, 2, np.inf], weights=[2, 5, 3])
    np.testing.assert_allclose(empirical(sample, is_discrete=False), [[1, 2], [0.2, 0.7]])
