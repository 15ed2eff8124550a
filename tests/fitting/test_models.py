"""Each way of declaring parameters and data, against a log-likelihood written with SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pymc.distributions import transforms
from scipy import signal, sparse, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import ppmle
from tests.support import agree, finding, fit, matches_optimum

RNG = np.random.default_rng(0)
X = RNG.normal(size=120)
Y = 1 + 0.5 * X + RNG.normal(size=120)
POSITIVE = RNG.gamma(3, 2, 120)
TABLE = RNG.multivariate_normal([1, 2, 3], [[2, 1, 0.3], [1, 3, -1], [0.3, -1, 1]], 40)
GROUPS = np.array([[1.0, 3, 2, 6], [2, 5, 4, 7], [0, 1, 6, 9]])

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def moving_average_loglik(y, theta, sigma):
    return stats.norm.logpdf(signal.lfilter([1], [1, theta], y), 0, sigma).sum()


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Uniform("mu", -3, 40),
        lambda: pm.HalfFlat("mu"),
        lambda: pm.TruncatedNormal("mu", 0, 1, upper=5),
        lambda: pm.Truncated("mu", pm.Gamma.dist(2, 2), upper=50),
        lambda: pm.Normal("mu", 9, 1, transform=transforms.log_exp_m1),
        lambda: pm.Exponential("mu", 1, default_transform=None),
        lambda: pm.Pareto("mu", 2, 0.1),
        lambda: pm.VonMises("mu", 0, 1),
        lambda: pm.Mixture("mu", [0.5, 0.5], [pm.Normal.dist(-9), pm.Normal.dist(9)]),
        lambda: pm.CustomDist("mu", dist=lambda size: pt.exp(pm.Normal.dist(size=size))),
    ],
)
def test_any_prior_whose_support_holds_the_mean_gives_the_mean(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=Y)
    result = fit(model)
    agree(result.estimate, mu=Y.mean())
    agree(result.se, mu=120**-0.5)


@pytest.mark.parametrize(
    ("prior", "edge"),
    [
        (lambda: pm.Exponential("mu", 1, default_transform=None), 0),
        (lambda: pm.Normal("mu", 1, 1, transform=transforms.Interval(-0.5, 3)), -0.5),
        (lambda: pm.Truncated("mu", pm.Gamma.dist(2, 2), upper=50), 0),
        (lambda: pm.Censored("mu", pm.Normal.dist(1), lower=0.25, upper=None), 0.25),
        (lambda: pm.CustomDist("mu", dist=lambda size: 2 + pm.HalfNormal.dist(size=size)), 2),
        (lambda: pm.CustomDist("mu", logp=lambda v: pt.switch(v > 3, -v, -np.inf)), 3),
    ],
)
def test_the_support_is_that_of_the_distribution_and_any_restricting_transform(prior, edge):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=-Y)
    agree(fit(model, "boundary").estimate, mu=edge)


def test_a_bound_that_another_parameter_sets_moves_with_it():
    with pm.Model() as model:
        low = pm.Normal("low")
        high = pm.Uniform("high", low, 20)
        pm.Normal("y", pt.stack([low, high]), 1, observed=GROUPS[:, [0, 3]])
    result = fit(model)
    agree(result.estimate, low=1, high=22 / 3)
    assert_allclose(result.cov, np.eye(2) / 3, atol=1e-9)


@pytest.mark.parametrize(
    ("prior", "transform", "sign"),
    [
        (pm.Normal, transforms.ordered, 1),
        (pm.HalfNormal, transforms.ordered, 1),
        (lambda name, **k: pm.Uniform(name, -1, 12, **k), transforms.ordered, 1),
        (pm.Normal, transforms.Ordered(positive=True), 1),
        (pm.Normal, transforms.Ordered(ascending=False), -1),
    ],
)
def test_ordered_means_are_the_sample_means(prior, transform, sign):
    with pm.Model() as model:
        pm.Normal("y", prior("mu", shape=4, transform=transform), 1, observed=sign * GROUPS)
    result = fit(model)
    agree(result.estimate, mu=sign * GROUPS.mean(axis=0))
    assert_allclose(result.cov, np.eye(4) / 3, atol=1e-8)


def test_simplexes_give_the_multinomial_covariance():
    counts = np.array([[5, 3, 2], [1, 4, 15]])
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.ones((2, 3)))
        pm.Multinomial("y", counts.sum(axis=1), p, observed=counts)
    result, p = fit(model), counts / counts.sum(axis=1, keepdims=True)
    agree(result.estimate, p=p)
    assert_allclose(result.cov.iloc[:3, :3], (np.diag(p[0]) - np.outer(p[0], p[0])) / 10, rtol=1e-6)
    assert result.n_params == 4


def test_zero_sum_effects_are_those_of_a_two_way_layout():
    with pm.Model() as model:
        rows, columns = pm.ZeroSumNormal("rows", shape=3), pm.ZeroSumNormal("columns", shape=4)
        both = pm.ZeroSumNormal("both", shape=(3, 4), n_zerosum_axes=2)
        pm.Normal("y", pm.Normal("mu") + rows[:, None] + columns + both, 1, observed=GROUPS)
    result, centred = fit(model), GROUPS - GROUPS.mean()
    agree(result.estimate, mu=GROUPS.mean(), rows=centred.mean(1), columns=centred.mean(0))
    agree(result.se, rows=np.sqrt(2 / 12), columns=np.sqrt(3 / 12), both=np.sqrt(6 / 12))
    assert result.n_params == 12


def cholesky_cov():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.HalfNormal.dist(size=3))
    return chol @ chol.T


def scaled_correlation():
    chol = pm.HalfNormal("sd", shape=3)[:, None] * pm.LKJCorr("corr", n=3, eta=2)
    return chol @ chol.T


@pytest.mark.parametrize(
    "covariance", [cholesky_cov, scaled_correlation, lambda: pm.Wishart("w", 4, np.eye(3))]
)
def test_a_covariance_matrix_is_the_sample_covariance(covariance):
    with pm.Model() as model:
        cov = pm.Deterministic("cov", covariance())
        pm.MvNormal("y", pm.Normal("mu", shape=3), cov, observed=TABLE)
    result, s = fit(model, starts=1), np.cov(TABLE.T, bias=True)
    table = ppmle.summary(result, "cov")
    assert_allclose(table["mle"], s.ravel(), rtol=1e-7)
    variance = (s**2 + np.outer(np.diag(s), np.diag(s))) / 40
    assert_allclose(table["se"], np.sqrt(variance).ravel(), rtol=1e-6)
    assert (result.nobs, result.n_params) == (40, 9)


def test_an_angle_is_found_across_the_seam():
    y = stats.vonmises.rvs(3, loc=3.1, size=100, random_state=3)
    y = np.angle(np.exp(1j * y))
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", -2, 1), pm.HalfNormal("kappa"), observed=y)
    start = [np.angle(np.exp(1j * y).sum()), 3]
    matches_optimum(fit(model), lambda m, k: stats.vonmises.logpdf(y, k, m).sum(), start)


def test_several_observed_variables_add_and_likelihood_picks_among_them():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("a", mu, 1, observed=Y)
        pm.Normal("b", mu, 2, observed=X)
        pm.Normal("soft", mu, 0.01, observed=0)
    result = fit(model, likelihood=["a", model["b"]])
    agree(result.estimate, mu=(Y.sum() + X.sum() / 4) / 150)
    assert (result.nobs, fit(model).nobs) == (240, 241)


def test_a_censored_gamma_has_five_digits():
    y = np.minimum(POSITIVE, 8)
    with pm.Model() as model:
        lifetime = pm.Gamma.dist(pm.HalfNormal("shape"), pm.HalfNormal("rate"))
        pm.Censored("y", lifetime, upper=8, observed=y)

    def loglik(shape, rate):
        peer = stats.gamma(shape, scale=1 / rate)
        return np.where(y == 8, peer.logsf(y), peer.logpdf(y)).sum()

    result = fit(model)
    matches_optimum(result, loglik, [3, 0.5])
    assert result.derivatives.startswith("exact")


def test_a_hurdle_negative_binomial_has_five_digits():
    y = np.random.default_rng(1).negative_binomial(2, 0.3, 120) * (X > -0.5)
    with pm.Model() as model:
        psi, mu, alpha = pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), pm.HalfNormal("alpha")
        pm.HurdleNegativeBinomial("y", psi, mu=mu, alpha=alpha, observed=y)

    def loglik(psi, mu, alpha):
        peer = stats.nbinom(alpha, alpha / (alpha + mu))
        return np.where(y == 0, np.log(1 - psi), np.log(psi) + peer.logpmf(y) - peer.logsf(0)).sum()

    matches_optimum(fit(model), loglik, [0.6, 4, 2])


@pytest.mark.parametrize("family", ["normal", "student", "beta"])
def test_truncated_responses(family):
    y = special.expit(Y - 1)
    y = y[y > 0.3]
    declare, peer, start = {
        "normal": (pm.Normal.dist, stats.norm, [0.5, 0.2]),
        "student": (lambda a, b: pm.StudentT.dist(b, mu=a, sigma=0.15), None, [0.5, 5]),
        "beta": (pm.Beta.dist, stats.beta, [2, 2]),
    }[family]
    peer = peer or (lambda a, b: stats.t(b, a, 0.15))
    with pm.Model() as model:
        base = declare(pm.HalfNormal("a"), pm.HalfNormal("b"))
        pm.Truncated("y", base, lower=0.3, observed=y)
    matches_optimum(
        fit(model), lambda a, b: np.sum(peer(a, b).logpdf(y) - peer(a, b).logsf(0.3)), start
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_regression_matches_statsmodels(link):
    y = np.digitize(Y, [0, 1, 2])
    family = pm.OrderedLogistic if link == "logit" else pm.OrderedProbit
    with pm.Model() as model:
        cuts = pm.Normal("cuts", shape=3, transform=transforms.ordered)
        family("y", pm.Normal("b") * X, cuts, observed=y)
    peer = OrderedModel(y, X[:, None], distr=link).fit(method="newton", disp=0)
    result = fit(model)
    agree(result.estimate, b=peer.params[0])
    agree(result.se, rtol=1e-5, b=peer.bse[0])


def test_softmax_regression_matches_statsmodels():
    y, design = np.digitize(Y, [0.3, 1.5]), sm.add_constant(X)
    with pm.Model() as model:
        eta = pt.concatenate([np.zeros((120, 1)), design @ pm.Normal("b", shape=(2, 2))], axis=1)
        pm.Categorical("y", logit_p=eta, observed=y)
    peer, result = sm.MNLogit(y, design).fit(disp=0), fit(model)
    agree(result.estimate, b=peer.params)
    agree(result.se, b=peer.bse)


def test_an_autoregression_is_least_squares_on_its_lags():
    y = np.cumsum(Y - 1) * 0.3 + X
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", shape=2), pm.HalfNormal("sigma")
        pm.AR("y", rho, sigma=sigma, constant=True, init_dist=pm.Flat.dist(), observed=y)
    peer, result = sm.OLS(y[1:], sm.add_constant(y[:-1])).fit(), fit(model)
    agree(result.estimate, rho=peer.params, sigma=np.sqrt(peer.ssr / 119))
    assert result.nobs == 120


def test_a_random_walk_has_the_moments_of_its_steps():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
        pm.GaussianRandomWalk("y", mu, sigma, init_dist=pm.Normal.dist(), observed=np.cumsum(Y))
    agree(fit(model).estimate, mu=Y[1:].mean(), sigma=Y[1:].std())


def test_a_diffusion_is_a_regression_of_its_steps():
    y = np.cumsum(Y - 1) * 0.1 + 0.3 * X
    with pm.Model() as model:
        parameters = pm.Normal("pull"), pm.HalfNormal("sigma")
        start = pm.Flat.dist()
        pm.EulerMaruyama(
            "y", 0.25, lambda x, a, s: (a * x, s), parameters, init_dist=start, observed=y
        )
    peer = sm.OLS(np.diff(y), 0.25 * y[:-1]).fit()
    agree(fit(model).estimate, pull=peer.params[0], sigma=2 * np.sqrt(peer.ssr / 119))


@pytest.mark.parametrize("walk", ["normal", "student", "any"])
def test_a_multivariate_walk_has_the_likelihood_of_its_steps(walk):
    with pm.Model() as model:
        mu, cov = pm.Normal("mu") * np.ones(3), pm.HalfNormal("v") * np.eye(3)
        first = pm.MvNormal.dist(TABLE[0], np.eye(3) / (2 * np.pi))  # a density of one
        given = {"init_dist": first, "observed": np.cumsum(TABLE, axis=0)}
        if walk == "normal":
            pm.MvGaussianRandomWalk("y", mu=mu, cov=cov, **given)
        elif walk == "student":
            pm.MvStudentTRandomWalk("y", nu=5, mu=mu, scale=cov, **given)
        else:
            pm.RandomWalk("y", innovation_dist=pm.MvNormal.dist(mu, cov), **given)

    def loglik(mu, v):
        peer = stats.multivariate_t([mu] * 3, v * np.eye(3), 5 if walk == "student" else np.inf)
        return peer.logpdf(TABLE[1:]).sum()

    result = fit(model, starts=1)
    matches_optimum(result, loglik, [2, 2])
    assert result.nobs == 40


def test_a_recursion_unrolled_in_python():
    y = X[1:31] + 0.6 * X[:30]
    with pm.Model() as model:
        theta, shocks = pm.Uniform("theta", -1, 1), [0.0]
        for now in y[:-1]:
            shocks.append(now - theta * shocks[-1])
        pm.Normal("y", theta * pt.stack(shocks), pm.HalfNormal("sigma"), observed=y)
    matches_optimum(fit(model, starts=1), lambda *x: moving_average_loglik(y, *x), [0.5, 1])


def test_a_sparse_design_matrix():
    design = sparse.csr_matrix(np.eye(4)[np.arange(120) % 4])
    with pm.Model() as model:
        mean = pytensor.sparse.dot(design, pm.Normal("b", shape=(4, 1)))[:, 0]
        pm.Normal("y", mean, 1, observed=Y)
    agree(fit(model).estimate, b=Y.reshape(30, 4).mean(axis=0)[:, None])


def test_garch_runs_its_scan():
    rng, y, variance = np.random.default_rng(3), np.zeros(150), 1.0
    for t in range(150):
        y[t] = np.sqrt(variance) * rng.normal()
        variance = 0.2 + 0.4 * y[t] ** 2 + 0.4 * variance
    with pm.Model() as model:
        omega, alpha, beta = pm.HalfNormal("omega"), pm.Beta("alpha", 1, 2), pm.Beta("beta", 1, 2)
        pm.GARCH11("y", omega, alpha, beta, 1.0, observed=y)

    def loglik(omega, alpha, beta):
        variances = [1.0]
        for previous in y[:-1]:
            variances.append(omega + alpha * previous**2 + beta * variances[-1])
        return stats.norm.logpdf(y, 0, np.sqrt(variances)).sum()

    matches_optimum(fit(model), loglik, [0.2, 0.4, 0.4])


def test_a_gaussian_process_has_its_marginal_likelihood():
    x = np.linspace(0, 10, 25)
    y = np.sin(x) + 0.2 * X[:25]
    with pm.Model() as model:
        eta, length, sigma = (pm.HalfNormal(name) for name in ("eta", "length", "sigma"))
        gp = pm.gp.Marginal(cov_func=eta**2 * pm.gp.cov.ExpQuad(1, length))
        gp.marginal_likelihood("y", x[:, None], y, sigma, jitter=0)

    def loglik(eta, length, sigma):
        cov = eta**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * length**2)) + sigma**2 * np.eye(25)
        return stats.multivariate_normal.logpdf(y, cov=cov)

    result = fit(model)
    matches_optimum(result, loglik, [1, 1.5, 0.2])
    assert result.nobs == 25


def test_a_distribution_given_as_a_transformed_variable():
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.Normal("mu"),
            pm.HalfNormal("s"),
            dist=lambda mu, s, size: pt.exp(pm.Logistic.dist(mu, s, size=size)),
            observed=POSITIVE,
        )
    matches_optimum(
        fit(model), lambda mu, s: stats.fisk.logpdf(POSITIVE, 1 / s, 0, np.exp(mu)).sum(), [1, 1]
    )


@pytest.mark.parametrize("censored", [False, True])
def test_missing_responses_give_the_complete_case_fit(censored):
    def declare(x, y):
        with pm.Model() as model:
            mu, sigma = pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma")
            if censored:
                pm.Censored("y", pm.Normal.dist(mu, sigma), lower=0, observed=y.clip(0))
            else:
                pm.Normal("y", mu, sigma, observed=y)
        return model

    gaps = np.arange(120) % 7 == 0
    result = fit(declare(X, pd.Series(Y).mask(gaps)))
    x, y = X[~gaps], Y[~gaps]

    def loglik(a, b, sigma):
        peer = stats.norm(a + b * x, sigma)
        return np.where(censored & (y <= 0), peer.logcdf(0), peer.logpdf(y)).sum()

    matches_optimum(result, loglik, [1, 0.5, 1])
    assert (result.nobs, result.n_params, result.findings) == (102, 3, ())


def test_a_predictor_may_be_missing_where_the_response_is():
    x, y = np.array([1, 2, np.nan, 4, 5]), np.array([2, 1, np.nan, 5, 4])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)
    agree(fit(model).estimate, a=0.6, b=0.8)


def test_fixed_values_hold_a_variable_or_one_element():
    with pm.Model(coords={"term": ["one", "x"]}) as model:
        mean = sm.add_constant(X) @ pm.Normal("beta", dims="term")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)
    result = fit(model, fixed={"beta[x]": 2, "sigma": 3})
    agree(result.estimate, beta=[np.mean(Y - 2 * X), 2], sigma=3)
    agree(result.se, beta=[3 / np.sqrt(120), 0], sigma=0)
    assert result.n_params == 1


def test_variables_that_reach_no_data_are_named_and_left_out():
    with pm.Model() as model:
        mu = pm.Uniform("mu", 0, pm.HalfNormal("hi", 0.1))
        pm.Poisson("spare", 3)
        pm.Normal("y", mu, 1, observed=Y)
    result = fit(model)
    agree(result.estimate, mu=Y.mean())
    assert finding(result, "unused").parameters == ("hi", "spare")
    assert result.n_params == 1


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_named_dims_work():
    coords = {"row": range(3), "group": list("abcd")}
    with pm.Model(coords=coords) as model:
        effect = pmd.ZeroSumNormal("effect", core_dims="group")
        mean = pmd.Deterministic("mean", pmd.Normal("mu", 0, 1) + effect)
        y = pmd.Data("data", GROUPS, dims=("row", "group"))
        pmd.Normal("y", mean, pmd.HalfNormal("sigma", 1), observed=y)
    result, means = fit(model), GROUPS.mean(axis=0)
    agree(result.estimate, effect=means - means.mean(), sigma=np.std(GROUPS - means))
    assert_allclose(ppmle.summary(result, "mean")["mle"], means)
    assert result.estimate["effect"].dims == ("group",)


def test_nested_models_and_odd_names_work():
    with pm.Model() as model:
        with pm.Model("inner"):
            mu = pm.Normal("1|group")
        pm.Normal("2, y [m]", mu, pm.HalfNormal("half"), observed=Y)
    assert fit(model).estimate["inner::1|group"] == pytest.approx(Y.mean())


def test_single_precision_data_are_fitted_in_double():
    x, y = X.astype("float32"), Y.astype("float32")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)
    x, y = x.astype(float), y.astype(float)
    agree(fit(model).estimate, rtol=1e-12, b=x @ y / (x @ x))


def test_a_moving_average_written_with_scan():
    y = X[1:] + 0.6 * X[:-1]
    with pm.Model() as model:
        theta, sigma = pm.Uniform("theta", -1, 1), pm.HalfNormal("sigma")
        shocks = pytensor.scan(
            lambda now, last, theta: now - theta * last,
            sequences=[pt.as_tensor(y)],
            outputs_info=[pt.zeros(())],
            non_sequences=[theta],
            return_updates=False,
        )
        pm.Normal("y", theta * pt.concatenate([[0.0], shocks[:-1]]), sigma, observed=y)

    matches_optimum(fit(model), lambda *x: moving_average_loglik(y, *x), [0.5, 1])


def test_the_model_is_left_as_it_was_and_the_fit_keeps_its_data():
    x = X.copy()
    with pm.Model() as model:
        mean = pm.Normal("a", initval=3) + pm.Normal("b") * pm.Data("z", X**2) + pm.Normal("c") * x
        pm.Deterministic("mean", mean)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("response", Y))

    def state():
        graphs = pytensor.dprint(list(model.named_vars.values()), file="str")
        return graphs, dict(model.rvs_to_initial_values), list(model.value_vars)

    before = state()
    result = fit(model)
    assert state() == before
    expected = sm.OLS(Y, np.column_stack([np.ones(120), X**2, X])).fit().fittedvalues
    pm.set_data({"z": np.zeros(120), "response": -Y}, model=model)
    x[:] = 0
    assert_allclose(ppmle.summary(result, "mean")["mle"], expected)
