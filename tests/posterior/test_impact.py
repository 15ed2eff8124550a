"""The posterior against the neutral one, in models where both are known."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from tests.models.priors import HEIGHTS, SIGMA, exact, normal_law, normal_model, tree

pytestmark = pytest.mark.filterwarnings(
    "ignore:(boundary|no_maximum|unidentified):ppmle.FitWarning"
)
SE = SIGMA / np.sqrt(HEIGHTS.size)
FIGURES = ["distance", "prior_shift", "prior_width"]


def compared(model, posterior=None, **options):
    return ppmle.compare_posterior(ppmle.fit(model), posterior, random_seed=1, **options)


def effect(law, neutral_cdf):
    scores = stats.norm.ppf(neutral_cdf(law.ppf(stats.norm.cdf([-1, 0, 1]))))
    return [scores[1], (scores[2] - scores[0]) / 2]


@pytest.mark.parametrize(
    ("centre", "tau", "impact"),
    [(0, 30, "none"), (0, 2, "some"), (3.4, 0.01, "strong"), (-9, 0.5, "strong")],
)
def test_a_normal_priors_figures_have_closed_forms(centre, tau, impact):
    row, law = compared(normal_model(centre, tau)).table.loc["mu"], normal_law(centre, tau)
    shift = (law.mean() - HEIGHTS.mean()) / SE
    assert list(row[["distance", "prior_shift"]]) == pytest.approx([shift, shift], abs=0.02)
    assert row["prior_width"] == pytest.approx(law.std() / SE, rel=0.02)
    limits = (row[["post_lower", "post_upper"]].to_numpy(float) - law.interval(0.95)) / law.std()
    assert limits == pytest.approx([0, 0], abs=0.02)
    assert row["p_above"] == pytest.approx(law.sf(0), abs=0.005)
    assert row["impact"] == impact


@pytest.mark.parametrize("scale", ["rate", "mean", "log", "root"])
def test_one_prior_on_a_rate_gets_one_answer_however_it_is_declared(scale):
    """The neutral posterior makes the signed root standard normal."""
    waits, law = np.array([0.4, 1.9, 0.7, 2.8]), stats.gamma(3 + 4, scale=1 / (1 + 5.8))
    power = {"rate": 1, "mean": -1, "root": 0.5}.get(scale)
    with pm.Model() as model:
        if power:
            rate = pm.HalfFlat("x") ** (1 / power)
            pm.Potential("prior", (2 + 1 - power) * pm.math.log(rate) - rate)
        else:
            rate = pm.math.exp(pm.Flat("x"))
            pm.Potential("prior", 3 * pm.math.log(rate) - rate)
        pm.Exponential("y", rate, observed=waits)
    draws = exact(law) ** power if power else np.log(exact(law))

    def root(rate):
        ratio = rate * waits.mean()
        return np.sign(ratio - 1) * np.sqrt(2 * 4 * (ratio - 1 - np.log(ratio)))

    row = ppmle.compare_posterior(ppmle.fit(model, likelihood=["y"]), tree({"x": draws})).table.loc[
        "x"
    ]
    shift, width = effect(law, lambda rate: stats.norm.cdf(root(rate)))
    sense = np.sign(power or 1)
    assert list(row[FIGURES]) == pytest.approx([sense * shift, sense * shift, width], abs=0.03)


def test_the_skew_of_a_likelihood_is_not_a_flat_priors_doing():
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.Flat("b") * np.repeat([0, 1], [12, 8])
        pm.Bernoulli("y", logit_p=eta, observed=[0, 1] * 6 + [1] * 7 + [0])
    found = compared(model)
    assert found.verdict.startswith("Your priors did not matter.")
    assert found.table.loc["b", "distance"] > 0.15
    assert list(found.table["prior_shift"]) == pytest.approx([0, 0], abs=1e-6)


def test_an_end_of_a_support_under_a_vague_prior_is_not_affected():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("top", 100, initval=9), observed=np.linspace(0.1, 5, 50))
    assert compared(model).impact == "none"


def test_a_simplex_is_held_against_jeffreys_prior():
    counts = np.array([0, 3, 7])
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.full(3, 2.0)), observed=counts)
    table = compared(model, ci_kind="wald").table
    for k, count in enumerate(counts):
        wanted = effect(stats.beta(count + 2, 14 - count), stats.beta(count + 0.5, 11 - count).cdf)
        assert list(table.iloc[k][FIGURES[1:]]) == pytest.approx(wanted, abs=0.03)


def test_a_bound_that_only_the_prior_sets_counts_against_it_but_a_scales_does_not():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 4.5, 9), SIGMA, observed=HEIGHTS)
    law = stats.truncnorm(*(np.array([4.5, 9]) - HEIGHTS.mean()) / SE, HEIGHTS.mean(), SE)
    row = compared(model).table.loc["mu"]
    wanted = effect(law, stats.norm(HEIGHTS.mean(), SE).cdf)
    assert list(row[FIGURES[1:]]) == pytest.approx(wanted, abs=0.03)
    with pm.Model() as spread:
        pm.Normal("y", 3, pm.math.sqrt(9 + pm.HalfNormal("variance", 50)), observed=HEIGHTS)
    row = compared(spread).table.loc["variance"]
    assert row["neutral_lower"] > 0 and np.isnan(row["p_above"])


def test_a_conclusion_changes_only_if_an_interval_does():
    y = HEIGHTS - HEIGHTS.mean()
    flipped = compared(normal_model(-1, 1, y + 0.2), var_names="mu")
    assert flipped.table.loc["mu", "median"] < 0 and flipped.changes == ()
    lost = compared(normal_model(0, 0.4, y + 1.8), var_names="mu")
    assert [change.kind for change in lost.changes] == ["interval"]
    assert "That changes the conclusion" in lost.verdict
    assert compared(normal_model(0, 0.4, y + 1.8), var_names="mu", null={"mu": -2}).changes == ()


def test_small_deterministics_are_compared_and_a_ratio_is_held_against_one():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 1)
        pm.Deterministic("odds_ratio", pm.math.exp(b))
        pm.Normal("y", pm.Deterministic("mean", b * np.arange(8)), SIGMA, observed=HEIGHTS)
    table = compared(model).table
    assert table["null"].to_dict() == {"b": 0, "odds_ratio": 1}
    columns = [*FIGURES, "p_above"]
    assert list(table.loc["odds_ratio", columns]) == pytest.approx(
        list(table.loc["b", columns]), abs=1e-3
    )


def test_the_verdict_leads_with_the_slope_and_names_the_prior_that_moved_it():
    x = np.linspace(10, 12, 8)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1) + pm.Normal("b", 0, 100) * x
        pm.Normal("y", mean, pm.HalfNormal("sigma", 0.3), observed=HEIGHTS + 4 * (x - 11))
    assert compared(model).verdict.startswith(
        "Your priors mattered. The prior on a, Normal(0, 1), shrinks b"
    )


def test_priors_on_levels_that_only_contrasts_determine_still_count():
    group = np.repeat([0, 1], 4)
    with pm.Model() as model:
        level = pm.Normal("level", 0, 0.5, shape=2)
        pm.Deterministic("contrast", level[1] - level[0])
        pm.Normal("y", pm.Normal("a", 0, 100) + level[group], SIGMA, observed=HEIGHTS)
    found = compared(model)
    assert found.table.loc["contrast", "prior_width"] == pytest.approx(np.sqrt(0.5 / 2.5), rel=0.06)
    assert "rests on the priors" in found.verdict


def test_a_fit_without_its_model_does_not_know(tmp_path):
    ppmle.save(ppmle.fit(normal_model()), tmp_path / "fit.nc")
    found = ppmle.compare_posterior(
        ppmle.load(tmp_path / "fit.nc"), tree({"mu": exact(normal_law())})
    )
    assert found.impact == "unknown" and found.verdict.startswith("It is not known")


def test_other_priors_are_compared_without_other_models():
    choices = {"own": {}, "wide": {"mu": pm.Normal.dist(0, 50)}}
    several = compared(normal_model(), choices)
    assert [several[name].impact for name in choices] == ["strong", "none"]
    assert several["wide"].prior_texts["mu"] == "Normal(0, 50)"
    one = compared(normal_model(), choices["wide"])
    assert one.table.loc["mu", "median"] == pytest.approx(normal_law(0, 50).mean(), abs=0.01)


@pytest.mark.parametrize(("away", "is_conflict"), [(1.8, False), (2.1, True), (-4, True)])
@pytest.mark.parametrize("tau", [0.02, 1, 40])
def test_conflict_is_the_prior_predictive_tail_in_a_normal_model(away, tau, is_conflict):
    found = compared(normal_model(HEIGHTS.mean() - away * np.hypot(tau, SE), tau), ci_kind="wald")
    assert list(found.table["in_conflict"]) == [is_conflict] * 2


@pytest.mark.parametrize(
    ("sigma", "is_conflict"),
    [
        (lambda: pm.HalfNormal("x", 1000), False),
        (lambda: pm.Gamma("x", 0.001, 0.001) ** -0.5, False),
        (lambda: pm.Uniform("x", 0, 500), False),
        (lambda: pm.HalfNormal("x", 0.2), True),
        (lambda: pm.LogNormal("x", 8, 2), True),
    ],
)
def test_a_scale_conflicts_with_a_prior_that_rules_it_out_but_not_with_a_vague_one(
    sigma, is_conflict
):
    with pm.Model() as model:
        pm.Normal("y", 3, sigma(), observed=np.tile(HEIGHTS, 3))
    assert compared(model, ci_kind="wald").table.loc["x", "in_conflict"] == is_conflict
