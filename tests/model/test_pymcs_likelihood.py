"""Spellings that once got another likelihood or another support than PyMC's."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppmle
from tests.support import agree, fit, independent_optimum, matches_optimum

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

RNG = np.random.default_rng(11)
X = RNG.normal(size=40)
Y = 1 + 2 * X + RNG.normal(size=40)
COUNTS = RNG.poisson(4, 40)


@pytest.mark.parametrize("in_container", [False, True])
def test_a_total_of_counts_is_counted_once(in_container):
    def logp(k, mu):
        return k.sum() * pt.log(mu) - k.size * mu - pt.gammaln(k + 1.0).sum()

    with pm.Model() as model:
        seen = pm.Data("seen", COUNTS) if in_container else COUNTS
        pm.CustomDist("y", pm.HalfNormal("mu"), logp=logp, observed=seen, dtype="int64")
    result, mean = fit(model), COUNTS.mean()
    assert result.loglik == pytest.approx(stats.poisson.logpmf(COUNTS, mean).sum())
    agree(result.se, mu=np.sqrt(mean / 40))
    assert result.nobs == 40
    with pytest.raises(ppmle.ModelError, match="one log density"):
        result.with_cov("sandwich")


def test_a_density_of_two_columns_has_a_row_for_each_pair():
    def logp(pair, slope):
        return -((pair[:, 1] - slope * pair[:, 0]) ** 2) / 2

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("slope"), logp=logp, observed=np.c_[X, Y])
    result, residuals = fit(model), Y - X * (X @ Y) / (X @ X)
    assert result.nobs == 40
    agree(result.with_cov("sandwich").se, slope=np.linalg.norm(X * residuals) / (X @ X))
    weights = np.arange(40) % 3
    agree(fit(model, weights=weights).estimate, slope=(weights * X) @ Y / ((weights * X) @ X))


def test_a_total_over_a_matrix_does_not_guess_its_observations():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("m"), logp=lambda v, m: -((v - m) ** 2).sum(), observed=[X, Y])
    assert fit(model).nobs is None


def test_a_density_may_read_a_shared_variable_that_the_model_never_names():
    weights = pytensor.shared(np.arange(40.0))
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("m"), logp=lambda v, m: -weights * (v - m) ** 2, observed=Y)
    agree(fit(model).estimate, m=np.average(Y, weights=np.arange(40)))


def test_a_positive_covariate_of_a_symbolic_distribution_is_integrated_over_its_support():
    x = np.random.default_rng(2).weibull(2, 40)
    y, is_seen = x + 0.4 * X, np.arange(40) > 3
    with pm.Model() as model:
        filled = pm.Weibull("x", 2, pm.HalfNormal("scale"), observed=np.where(is_seen, x, np.nan))
        pm.Normal("y", pm.Normal("b", initval=1) * filled, 0.4, observed=y)
    grid, step = np.linspace(0, 8, 4001, retstep=True)

    def loglik(scale, b):
        seen = stats.weibull_min.logpdf(x, 2, 0, scale) + stats.norm.logpdf(y, b * x, 0.4)
        joint = stats.weibull_min.pdf(grid, 2, 0, scale) * stats.norm.pdf(
            y[:4, None], b * grid, 0.4
        )
        return seen[is_seen].sum() + np.log(joint.sum(axis=1) * step).sum()

    point, _, top = independent_optimum(loglik, [1, 1])
    result = fit(model, quadrature=120)
    assert result.loglik == pytest.approx(top, abs=1e-4)
    agree(result.estimate, rtol=1e-4, scale=point[0], b=point[1])


def test_a_missing_covariate_with_a_point_mass_is_refused():
    x = np.where(np.arange(40) > 3, np.maximum(X, 0), np.nan)
    with pm.Model() as model:
        filled = pm.Censored("x", pm.Normal.dist(pm.Normal("m")), 0, None, observed=x)
        pm.Normal("y", pm.Normal("b") * filled, 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="x_unobserved is censored or has a point mass"):
        fit(model)


def test_gaps_in_a_series_written_as_a_custom_distribution_are_integrated_out():
    def walk(drift, size):
        return pm.Normal.dist(drift, 1, size=size).cumsum()

    path = X.cumsum()
    path[[5, 6, 20]] = np.nan
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("drift"), dist=walk, observed=path)
    times = np.flatnonzero(~np.isnan(path)) + 1
    steps, spans = np.diff(path[times - 1], prepend=0), np.diff(times, prepend=0)
    result = fit(model)
    matches_optimum(result, lambda d: stats.norm.logpdf(steps, d * spans, spans**0.5).sum(), [0])
    assert result.nobs == 37


def test_one_multivariate_draw_with_gaps_counts_its_values_and_many_count_their_rows():
    gappy = np.where(np.arange(12) % 5 == 0, np.nan, Y[:12])
    rows = np.c_[gappy, X[:12]]
    rows[5] = np.nan
    for data, nobs in [(gappy, 9), (rows, 11)]:
        size = data.shape[-1]
        with pm.Model() as model:
            pm.MvNormal("y", pm.Normal("m") + np.zeros(size), np.eye(size) + 0.5, observed=data)
        assert fit(model).nobs == nobs


def test_names_like_those_of_missing_values_mean_nothing():
    with pm.Model() as model:
        mean = pm.Normal("y_unobserved")
        pm.Deterministic("y", 2 * mean)
        pm.Normal("y_observed", mean, pm.HalfNormal("sigma"), observed=Y)
    agree(fit(model).estimate, y_unobserved=Y.mean(), sigma=Y.std())


def test_whole_numbers_that_pymc_would_wrap_around_are_refused_and_their_float_power_is_right():
    income = np.linspace(30_000, 95_000, 40).astype(int)

    def regression(power):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b") * pm.Data("income", income) ** power, 1, observed=Y)
        return model

    agree(fit(regression(2.0)).estimate, atol=0, b=income**2.0 @ Y / np.sum(income**4.0))
    with pytest.raises(ppmle.ModelError, match=r"\(income\).*wraps around in the int32"):
        fit(regression(2))


def test_parameters_that_pass_through_complex_numbers_are_refused_but_complex_data_are_not():
    waves = np.exp(1j * X)
    with pm.Model() as model:
        pm.Normal("y", abs(2 - pm.Normal("a") * waves), 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="complex"):
        fit(model)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * abs(2 - pt.as_tensor(waves)), 1, observed=Y)
    agree(fit(model).estimate, a=np.linalg.lstsq(abs(2 - waves)[:, None], Y)[0][0])


def test_fractions_are_refused_in_counts_that_pymc_keeps_as_floats():
    with pm.Model() as model:
        pm.Truncated("y", pm.Geometric.dist(pm.Beta("p", 1, 1)), upper=6, observed=[1, 2.5, 3])
    with pytest.raises(ppmle.ModelError, match=r"whole numbers, but its data are 2\.5 in row 1"):
        fit(model)


@pytest.mark.parametrize("is_joint", [False, True])
def test_conditions_that_are_added_up_count_as_numbers(is_joint):
    with pm.Model() as model:
        x = pm.Data("x", X)
        mean = pm.Normal("b") * sum([x > -0.5, x > 0.5])
        if is_joint:
            pm.MvNormal("y", mean, np.eye(40) * pm.HalfNormal("v"), observed=Y)
        else:
            pm.Normal("y", mean, 1, observed=Y)
    level = np.digitize(X, [-0.5, 0.5])
    agree(fit(model).estimate, b=level @ Y / (level @ level))


def test_counts_that_are_truncated_in_only_some_rows_have_derivatives():
    top = np.where(np.arange(40) % 2, COUNTS + 1, np.inf)
    with pm.Model() as model:
        pm.Truncated("y", pm.Poisson.dist(pm.HalfNormal("mu")), upper=top, observed=COUNTS)

    def loglik(mu):
        return (stats.poisson.logpmf(COUNTS, mu) - stats.poisson.logcdf(top, mu)).sum()

    matches_optimum(fit(model), loglik, [4])


@pytest.mark.parametrize("far", [1e3, np.inf])
def test_a_truncation_far_in_the_tail_leaves_a_mixed_model_as_it_was(far):
    group, found = np.arange(40) // 8, []
    for limits in ({}, {"lower": -60, "upper": np.where(X > 0, far, 60)}):
        with pm.Model() as model:
            mean = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("tau"), shape=5)[group]
            pm.TruncatedNormal("y", mean, pm.HalfNormal("sigma"), **limits, observed=X + group)
        found.append(fit(model))
    assert found[1].loglik == pytest.approx(found[0].loglik)
    agree(found[1].se, rtol=1e-4, **found[0].se)


DOSE = np.tile([0, 0.5, 1, 4], 10)
with np.errstate(divide="ignore"):
    LOG_DOSE = np.log(DOSE)
GUARDED = {
    "a logarithm in the model": lambda b: b[0] + b[1] * pt.log(pm.Data("dose", DOSE)),
    "a logarithm taken before": lambda b: b[0] + b[1] * LOG_DOSE,
    "a matrix": lambda b: np.c_[np.ones(40), LOG_DOSE] @ b,
    "gaps": lambda b: b[0] + b[1] * np.where(DOSE > 0, LOG_DOSE, np.nan),
}


@pytest.mark.parametrize("name", GUARDED)
def test_rows_that_a_switch_discards_may_hold_anything(name):
    with pm.Model() as model:
        mean = pt.switch(DOSE > 0, pt.exp(GUARDED[name](pm.Normal("b", shape=2))), pm.Normal("c"))
        pm.Poisson("y", pt.maximum(mean, 1e-3), observed=COUNTS)

    def loglik(a, b, c):
        return stats.poisson.logpmf(COUNTS, np.where(DOSE > 0, np.exp(a) * DOSE**b, c)).sum()

    result = fit(model, initvals={"c": 1})
    matches_optimum(result, loglik, [1, 0, 4])
    assert np.isfinite(result.with_cov("sandwich").se["b"]).all()


def test_a_random_slope_may_be_guarded_too():
    group, found = np.arange(40) // 8, []
    y = X + np.where(DOSE > 0, LOG_DOSE, 0) * np.array([-2, 0, 1, 3, 1])[group]
    for inner in (DOSE, np.where(DOSE > 0, DOSE, 1)):
        with pm.Model() as model:
            slope = pm.Normal("u", pm.Normal("b"), pm.HalfNormal("tau"), shape=5)[group]
            mean = pt.switch(DOSE > 0, pm.Normal("a") + slope * pt.log(inner), 0)
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        found.append(fit(model).loglik)
    assert found[0] == pytest.approx(found[1])


def test_a_compound_multinomial_keeps_its_digits_on_the_way_to_the_multinomial():
    counts, shares = np.array([[3, 5, 2], [4, 4, 2]]), np.array([0.3, 0.5, 0.2])
    with pm.Model() as model:
        pm.DirichletMultinomial("y", 10, pm.HalfNormal("k") * shares, observed=counts)
    limit = stats.multinomial.logpmf(counts, 10, shares).sum()
    assert ppmle.loglik(model, {"k": 1e15}) == pytest.approx(limit, abs=1e-9)


def gompertz(x, scale):
    return pt.switch(x >= 0, x / scale - pt.exp(x / scale), -np.inf)


def wrapped_uniform(top, size):
    return pm.Uniform.dist(0, top, size=size)


# A prior, where the data are centred, and the estimate.
SUPPORTS = {
    "a limit with a prior of its own": (lambda: pm.Uniform("m", 0, pm.Uniform("h", 1, 4)), 6, 4),
    "a Pareto with a free minimum": (lambda: pm.Pareto("m", 2, pm.HalfNormal("h")), -1, 0),
    "another name for a uniform": (
        lambda: pm.CustomDist("m", pm.HalfNormal("h"), dist=wrapped_uniform),
        *(30, 30),
    ),
    "an end that a hyperparameter moves": (
        lambda: pm.CustomDist(
            "m", pm.Normal("h"), logp=lambda x, h: pt.switch(x >= h, h - x, -np.inf)
        ),
        *(-5, -5),
    ),
    "a tail that underflows": (lambda: pm.CustomDist("m", 1.0, logp=gompertz), 900, 900),
    "its other end": (lambda: pm.CustomDist("m", 1.0, logp=gompertz), -1, 0),
    "a narrow range": (
        lambda: pm.CustomDist("m", dist=lambda size: 1e-3 * pm.Beta.dist(1, 1, size=size)),
        *(1, 1e-3),
    ),
    "components in one variable": (
        lambda: pm.Mixture("m", [0.5, 0.5], pm.Uniform.dist([0, 1], [2, 3])),
        *(5, 3),
    ),
    "a grid that starts with zeros": (
        lambda: pm.Interpolated("m", np.arange(6.0), np.array([0, 0, 0, 1, 1, 0.0])),
        *(1, 2),
    ),
    "whole numbers that PyMC keeps as floats": (
        lambda: pm.Truncated("m", pm.Geometric.dist(0.2), upper=8),
        *(3.4, 3),
    ),
}


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning", "ignore:No safe default transform")
@pytest.mark.parametrize("name", SUPPORTS)
def test_the_estimate_keeps_to_the_support_of_a_composed_prior(name):
    prior, centre, expected = SUPPORTS[name]
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=centre + np.array([-0.5, 0.5]))
    agree(ppmle.fit(model).estimate, atol=0, m=expected)


def test_priors_with_named_dims_keep_their_support():
    with pm.Model(coords={"k": [0, 1]}) as model:
        m = pmd.Censored("m", pmd.Normal.dist(), lower=-1, upper=2, dims="k")
        pmd.Normal("y", m, 1, observed=pmd.Data("seen", [-3.0, 0.5], dims="k"))
    agree(fit(model, "boundary").estimate, m=[-1, 0.5])


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_an_estimate_in_a_gap_of_its_prior_is_refused():
    def declared(centre):
        with pm.Model() as model:
            m = pm.Mixture("m", [0.5, 0.5], [pm.Uniform.dist(0, 1), pm.Uniform.dist(2, 3)])
            pm.Normal("y", m, 1, observed=[centre])
        return model

    agree(fit(declared(2.5)).estimate, m=2.5)
    with pytest.raises(ppmle.ModelError, match=r"m = 1\.4, which the prior of m rules out"):
        fit(declared(1.4))
    agree(fit(declared(1.4), "boundary", bounds={"m": (0, 1)}).estimate, m=1)


def test_standard_deviations_beyond_their_prior_are_refused():
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.Uniform.dist(0, 1.2))
        pm.MvNormal("y", np.zeros(2), chol=chol, observed=np.c_[X, Y])
    with pytest.raises(ppmle.ModelError, match="which the prior of L rules out"):
        fit(model)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_prior_interpolated_on_a_long_grid_lends_its_range(shape):
    grid = np.linspace(-5, 5, 100)
    with pm.Model() as model:
        mu = pm.Interpolated("mu", grid, stats.norm.pdf(grid), shape=shape)
        pm.Normal("y", mu, 1, observed=Y)
    assert fit(model).estimate["mu"].item() == pytest.approx(Y.mean())


def test_partly_missing_rows_take_a_diagonal_covariance():
    rows = np.column_stack([X, Y])
    rows[0, 0] = np.nan
    with pm.Model() as model:
        cov = pt.diag(pm.HalfNormal("variance", shape=2))
        pm.MvNormal("y", pm.Normal("mu", shape=2), cov, observed=rows)
    agree(fit(model).estimate, mu=np.nanmean(rows, axis=0), variance=np.nanvar(rows, axis=0))


@pytest.mark.parametrize("initval", [[0.1], [0.1, 0.2]])
@pytest.mark.parametrize("module", [pm, pmd])
def test_a_vector_with_dims_takes_an_initval(module, initval):
    with pm.Model(coords={"half": ["first", "second"]}):
        mean = module.Normal("mean", dims="half", initval=np.array(initval))
        pm.Normal("y", getattr(mean, "values", mean), 1, observed=Y.reshape(20, 2))
        estimates = ppmle.fit().estimate["mean"]
    assert list(estimates) == pytest.approx(Y.reshape(20, 2).mean(axis=0))


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("sign", [1, -1])
def test_each_element_keeps_its_own_bounds_beside_one_that_moves(sign):
    with pm.Model() as model:
        edge = pm.Normal("edge")
        pm.Normal("w", edge, 1, observed=[0.0, 0.2])
        moving = pt.stack([edge, edge, -sign * np.inf, -sign * np.inf])
        lower, upper = [moving, sign * np.array([2, np.inf, 2, np.inf])][::sign]
        m = pm.TruncatedNormal("m", 0, 1, lower=lower, upper=upper, initval=np.full(4, sign * 1.0))
        pm.Normal("y", m, 1, observed=sign * np.array([4.0, 4.0, 4.0, -4.0]))
    agree(ppmle.fit(model, latent=[]).estimate, edge=0.1, m=sign * np.array([2, 4, 2, -4]))


@pytest.mark.parametrize("n_missing", [0, 2])
def test_flat_priors_of_a_symbolic_distribution_log_no_errors(n_missing, caplog, capsys):
    def normal(mean, sd, size):
        return pm.Normal.dist(mean, sd, size=size)

    y = np.ma.masked_array(Y, np.arange(40) < n_missing)
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * X
        pm.CustomDist("y", mean, pm.HalfNormal("s"), dist=normal, observed=y)
    b, a = np.polyfit(X[n_missing:], Y[n_missing:], 1)
    agree(fit(model).estimate, a=a, b=b)
    assert not caplog.records
    assert "BUG" not in capsys.readouterr().err
