"""If every group is all ones or all zeros, the limit is a probit model of the groups."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, special, stats

import ppmle

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")

TRIALS, TREATED = np.resize([3, 7, 2], 16), np.repeat([0, 1], 8)
ALL_HIT = np.isin(np.arange(16), [0, 1, 2, 3, 4, 5, 8, 9])
SUPREMUM = 2 * (6 * np.log(0.75) + 2 * np.log(0.25))


def plots(hits=TRIALS * ALL_HIT, trials=TRIALS, link=pm.math.sigmoid, tau=None, nested=False):
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, tau() if tau else pm.HalfNormal("tau"), shape=16)
        eta = pm.Normal("a") + pm.Normal("b") * TREATED + effect
        if nested:
            eta += pm.Normal("farm", 0, pm.HalfNormal("between"), shape=4)[np.arange(16) % 4]
        pm.Binomial("hits", n=trials, p=link(eta), observed=hits)
    return model


def cloglog(eta):
    return 1 - pm.math.exp(-pm.math.exp(eta))


def from_log():
    return pm.math.exp(pm.Normal("log_tau"))


@pytest.mark.parametrize(
    ("link", "tau", "quadrature"), [(pm.math.sigmoid, None, 1), (cloglog, from_log, None)]
)
def test_the_fit_is_the_limit(link, tau, quadrature):
    fit = ppmle.fit(plots(link=link, tau=tau), quadrature=quadrature)
    assert fit.status == "no_maximum"
    assert fit.loglik == pytest.approx(SUPREMUM, abs=1e-5)
    assert [float(value) for value in fit.estimate[["a", "b"]].values()] == [np.inf, -np.inf]
    assert fit.estimate["log_tau" if tau else "tau"] == np.inf
    assert np.isnan(fit.se.to_dataarray()).all()
    assert np.isnan(fit.latent["effect"]).all()


def test_with_nested_effects_only_the_variance_is_known():
    fit = ppmle.fit(plots(nested=True))
    assert (fit.status, float(fit.estimate["tau"])) == ("no_maximum", np.inf)
    assert np.isnan([fit.loglik, fit.estimate["a"], fit.estimate["between"]]).all()
    with pytest.raises(ppmle.ModelError, match="log-likelihood of this fit is unknown"):
        ppmle.lr_test(fit, {"b": 0})


def test_single_trials_do_not_determine_the_variance():
    fit = ppmle.fit(plots(1 * ALL_HIT, trials=1))
    assert fit.status == "unidentified"
    assert fit.loglik == pytest.approx(SUPREMUM, abs=1e-5)


def test_a_bounded_variance_has_the_true_integral_on_its_bound():
    fit = ppmle.fit(plots(tau=lambda: pm.Uniform("tau", 0, 40)))
    assert (fit.status, float(fit.estimate["tau"])) == ("boundary", 40)

    def probability(eta, trials, sign):
        def density(z):
            return special.expit(sign * (eta + 40 * z)) ** trials * stats.norm.pdf(z)

        return integrate.quad(density, -9, 9, points=[-eta / 40])[0]

    eta = float(fit.estimate["a"]) + float(fit.estimate["b"]) * TREATED
    expected = np.log(list(map(probability, eta, TRIALS, 2 * ALL_HIT - 1))).sum()
    assert fit.loglik == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("nested", [False, True])
def test_evenly_split_groups_keep_the_variance_finite(nested):
    fit = ppmle.fit(plots(np.resize([0, 1, 1, 2, 2, 0, 1], 16), trials=2, nested=nested))
    assert np.isfinite(fit.estimate["tau"])
    assert "Gauss-Legendre" not in fit.notes[0]


def test_one_mixed_group_gives_a_large_variance_and_its_true_likelihood():
    hits = np.array([2] + 3 * [3] + 8 * [0])
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("a"), pm.HalfNormal("tau"), shape=12)
        pm.Binomial("hits", n=3, logit_p=effect, observed=hits)
    z, step = np.linspace(-8, 8, 4001, retstep=True)

    def loss(point):
        chances = stats.binom.pmf(hits[:, None], 3, special.expit(point[0] + point[1] * z))
        return -np.log(chances @ stats.norm.pdf(z) * step).sum()

    best, fit = optimize.minimize(loss, [-5, 15], method="Nelder-Mead"), ppmle.fit(model)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert float(fit.estimate["tau"]) == pytest.approx(best.x[1], rel=1e-3)


def test_the_rule_of_a_limit_is_saved_with_it(tmp_path):
    ppmle.save(ppmle.fit(plots()), tmp_path / "fit.nc")
    problem, solution = ppmle.load(tmp_path / "fit.nc", model=plots()).require_model("")
    assert problem.likelihood.value(solution.point) == pytest.approx(SUPREMUM, abs=1e-3)


def test_a_number_of_points_always_means_gauss_hermite():
    model = plots(np.resize([0, 1, 1, 2, 2, 0, 1], 16), trials=2)
    assert "Gauss-Hermite quadrature with 160" in ppmle.fit(model, quadrature=160).notes[0]


def test_a_beta_for_each_group_has_no_maximum_unless_its_concentration_is_held():
    dead = 5 * (np.arange(12) % 3 == 0)

    def litters(concentration):
        with pm.Model() as model:
            mean, total = pm.Uniform("mean"), concentration()
            risk = pm.Beta("risk", mean * total, (1 - mean) * total, shape=12)
            pm.Binomial("dead", 5, risk, observed=dead)
        return model

    result = ppmle.fit(litters(lambda: pm.HalfNormal("total")))
    assert result.status == "boundary"
    assert result.estimate["total"] == 0
    assert np.isnan(result.loglik)
    assert np.isnan(ppmle.confint(result)["mean"]).all()
    held = ppmle.fit(litters(lambda: 4))
    mean = held.estimate["mean"].item()
    exact = stats.betabinom.logpmf(dead, 5, 4 * mean, 4 * (1 - mean)).sum()
    assert held.loglik == pytest.approx(exact, abs=0.05)
