"""A model's priors, and others in their place, against SciPy's densities."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.priors import DeclaredPriors, is_prior
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options

RNG = np.random.default_rng(0)
X, Y = RNG.normal(2, 1, (40, 3)), RNG.normal(size=40)
POINT = {"beta": np.array([0.3, 0.7, 1.1]), "sigma": 1.7}


def _problem(model, **options):
    problem = build_problem(model, Options(**options))
    return lambda replaced=None: DeclaredPriors(problem.graph, problem.space, replaced)


def _logp(priors, name, values):
    space = priors.graph.space
    point = space.coordinates(space.layout.fill(priors.graph.initial, values, "values"))
    return evaluate([priors.term(name).logp], space.values(point))[0]


def _model_logp(model, values):
    """The log density of the free variables and Potentials on their natural scale."""
    plain = pm.model.transform.conditioning.remove_value_transforms
    for rv in model.free_RVs:
        model.rvs_to_initial_values[rv] = None
    model = plain(model)
    logp = model.logp([*model.free_RVs, *model.potentials])
    return model.compile_fn(logp, inputs=model.value_vars, mode="FAST_COMPILE")(values)


def _follows(draws, distribution):
    assert stats.kstest(draws, distribution.cdf).pvalue > 1e-3


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"x": ["age", "dose", "sex"]}) as model:
        beta = pm.Normal("beta", 0, [1, 2, 5], dims="x")
        sigma = pm.Uniform("sigma", 0, 10)
        pm.Deterministic("precision", sigma**-2)
        pm.Deterministic("ratios", pm.math.exp(beta), dims="x")
        pm.Deterministic("dose_ratio", pm.math.exp(beta[1]))
        pm.Deterministic("squares", beta**2)
        pm.Deterministic("total", beta.sum())
        pm.Deterministic("capped", pm.math.minimum(sigma, 3))
        pm.Deterministic("standardised", beta / sigma)
        pm.Normal("y", X @ beta, sigma, observed=Y)
    return _problem(model)


@pytest.fixture(scope="module")
def structured():
    with pm.Model() as model:
        cuts = pm.Normal("cuts", 0, 2, shape=3, transform=pm.distributions.transforms.ordered,
                         initval=[-1, 0, 1])  # fmt: skip
        shares = pm.Dirichlet("shares", np.ones(3))
        chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.OrderedLogistic("grade", 0, cuts, observed=[0, 1, 2, 3, 1], compute_p=False)
        pm.Multinomial("counts", 9, shares, observed=[2, 3, 4])
        pm.MvNormal("pairs", 0, chol=chol, observed=X[:, :2])
    return _problem(model)


@pytest.fixture(scope="module")
def schools():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        pm.Normal("y", pm.Normal("theta", mu, tau, shape=8), 1, observed=Y[:8])
    return _problem(model)


BETA = POINT["beta"]
OWN = stats.norm(0, [1, 2, 5]).logpdf(BETA)
ON_SIGMA = stats.gamma(2).logpdf(1.7**-2) + np.log(2 * 1.7**-3)
DENSITIES = {
    "scalar": ("beta", lambda: pm.StudentT.dist(3, sigma=2), stats.t(3, 0, 2).logpdf(BETA)),
    "joint": ("beta", lambda: pm.MvNormal.dist(0, np.eye(3)), stats.norm.logpdf(BETA).sum()),
    "label": ("beta[dose]", lambda: pm.Exponential.dist(2), [OWN[0], np.log(2) - 1.4, OWN[2]]),
    "flat": ("beta", pm.Flat.dist, np.zeros(3)),
    "precision": ("precision", lambda: pm.Gamma.dist(2, 1), ON_SIGMA),
    "expression": ("sigma", lambda: pm.Gamma.dist(2, 1) ** -0.5, ON_SIGMA),
    "expressions": ("beta", lambda: pm.math.exp(pm.Normal.dist()), stats.lognorm(1).logpdf(BETA)),
    "ratios": ("ratios", lambda: pm.LogNormal.dist(0, 3), stats.norm(0, 3).logpdf(BETA)),
    "one ratio": (
        "dose_ratio",
        lambda: pm.LogNormal.dist(0, 3),
        [OWN[0], stats.norm(0, 3).logpdf(0.7), OWN[2]],
    ),
    "truncated": (
        "sigma",
        lambda: pm.Truncated.dist(pm.Exponential.dist(1), 1, 3),
        stats.truncexpon(2, 1).logpdf(1.7),
    ),
}


@pytest.mark.parametrize(("key", "prior", "expected"), DENSITIES.values(), ids=DENSITIES)
def test_a_new_prior_has_its_density_in_the_terms_and_in_the_model(
    regression, key, prior, expected
):
    priors = regression({key: prior()})
    [name] = priors.changed
    np.testing.assert_allclose(_logp(priors, name, POINT), expected, atol=1e-7)
    other = OWN.sum() if name == "sigma" else -np.log(10)
    total = _model_logp(priors.model(priors.box), POINT)
    np.testing.assert_allclose(total, np.sum(expected) + other, atol=1e-6)


def test_a_prior_may_hold_another_parameter(regression):
    sigma = regression().graph.model["sigma"]
    priors = regression({"beta": pm.Normal.dist(0, sigma), sigma: pm.Gamma.dist(50, 25)})
    np.testing.assert_allclose(_logp(priors, "beta", POINT), stats.norm(0, 1.7).logpdf(BETA))
    assert priors.text("beta") == "Normal(0, sigma)"
    assert priors.draws("beta", 20_000).std() == pytest.approx(np.sqrt(4 + 0.08), rel=0.02)


@pytest.mark.parametrize(
    ("key", "prior", "position", "ends"),
    [
        ("sigma", lambda: pm.HalfNormal.dist(1), 3, (0, np.inf)),
        ("sigma", pm.Flat.dist, 3, (-np.inf, np.inf)),
        ("sigma", lambda: pm.Uniform.dist(1, 4) ** -0.5, 3, (0.5, 1)),
        ("precision", lambda: pm.Gamma.dist(2, 1), 3, (0, np.inf)),
        ("precision", lambda: pm.Uniform.dist(1, 4), 3, (0.5, 1)),
        ("beta[dose]", lambda: -pm.HalfNormal.dist(1), 1, (-np.inf, 0)),
        ("beta", lambda: abs(pm.Normal.dist(1)), 1, (0, np.inf)),
        ("dose_ratio", lambda: pm.Uniform.dist(0, 1), 1, (-np.inf, 0)),
    ],
)
def test_the_box_is_the_support_of_the_new_prior(regression, key, prior, position, ends):
    box = regression({key: prior()}).box
    np.testing.assert_allclose([box[0][position], box[1][position]], ends, atol=1e-12)


def test_the_model_is_cut_to_the_box_and_the_users_own_is_untouched(regression):
    priors = regression({"sigma": pm.Normal.dist(-5, 1), "beta[sex]": pm.Uniform.dist(2, 3)})
    own = priors.graph.model
    before = dict(own.named_vars), list(own.free_RVs)
    lower, upper = priors.box
    model = priors.model((np.where(np.arange(4) == 3, 0, lower), upper))
    assert (dict(own.named_vars), list(own.free_RVs)) == before
    point = {"beta_interval__": np.array([800.0, -800, 0]), "sigma_interval__": np.log(2)}
    outputs = model.replace_rvs_by_values([model["beta"], model["sigma"]])
    jacobian = model.logp(jacobian=True) - model.logp(jacobian=False)
    compiled = model.compile_fn([*outputs, jacobian], inputs=model.value_vars, mode="FAST_COMPILE")
    np.testing.assert_allclose(compiled(point)[0], [800, -800, 2.5])
    assert compiled(point)[1] == pytest.approx(2)
    assert compiled(point)[2] == pytest.approx(np.log(2 * 0.25))
    assert model.rvs_to_initial_values[model["sigma"]] > 0


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        (lambda: {"sigam": pm.HalfNormal.dist()}, "Did you mean 'sigma'"),
        (lambda: {"beta[ag]": pm.Normal.dist()}, r"Did you mean 'beta\[age\]'"),
        (lambda: {"beta": pm.Normal.dist(shape=4)}, r"has shape \(3,\).*\(4,\)"),
        (lambda: {"sigma": pm.Normal.dist([0, 1])}, "is a single number"),
        (lambda: {"sigma": 2.0}, "needs a distribution"),
        (lambda: {"sigma": pm.HalfNormal}, "needs a distribution"),
        (lambda: {"sigma": pm.Poisson.dist(2)}, "is continuous"),
        (lambda: {"y": pm.Normal.dist()}, "no parameter"),
        (lambda: {"sigma": pm.Flat.dist(), "precision": pm.Flat.dist()}, "both set"),
        (lambda: {"beta": pm.Flat.dist(), "beta[age]": pm.Flat.dist()}, "both set"),
        (lambda: {"squares": pm.HalfNormal.dist()}, "one-to-one"),
        (lambda: {"total": pm.Normal.dist()}, "one-to-one"),
        (lambda: {"capped": pm.Normal.dist()}, "one-to-one"),
        (lambda: {"standardised": pm.Normal.dist()}, "one-to-one"),
        (lambda: {"precision": pm.Uniform.dist(-2, -1)}, "allows no value"),
        (lambda: {"beta": pm.Dirichlet.dist(np.ones(3))}, "vector of shares"),
        (lambda: {"sigma": pm.HalfNormal.dist(pm.HalfNormal.dist())}, "is random"),
        (lambda: {"sigma": pm.HalfNormal.dist(-1)}, "impossible"),
        (lambda: [pm.Normal.dist()], "takes a dict"),
    ],
)
def test_a_prior_that_cannot_serve_is_refused(regression, replaced, message):
    with pytest.raises(ModelError, match=f"^priors.*{message}"):
        regression(replaced())


def test_random_effects_and_tied_elements_are_refused(schools, structured):
    with pytest.raises(ModelError, match="theta is a random effect"):
        schools({"theta": pm.Normal.dist()})
    with pytest.raises(ModelError, match="one joint prior"):
        structured({"cuts[0]": pm.Normal.dist()})
    with pytest.raises(ModelError, match="Dirichlet"):
        structured({"shares": pm.Beta.dist(1, 1)})


def test_structured_variables_take_priors_of_their_kind(structured):
    factor = pm.LKJCholeskyCov.dist(n=2, eta=1, sd_dist=pm.HalfNormal.dist(2))
    given = {"shares": pm.Dirichlet.dist([2, 3, 4]), "chol": factor, "cuts": pm.Uniform.dist(2, 5)}
    priors = structured(given)
    assert all(map(is_prior, given.values()))
    shares = [0.2, 0.3, 0.5]
    expected = stats.dirichlet([2, 3, 4]).logpdf(shares)
    assert _logp(priors, "shares", {"shares": shares}) == pytest.approx(expected)
    _follows(priors.draws("shares", 2000)[:, 0], stats.beta(2, 7))
    _follows(priors.draws("cuts", 2000)[:, 0], stats.beta(1, 3, 2, 3))
    packed = priors.draws("chol", 2000)
    _follows(packed[:, 0], stats.halfnorm(0, 2))
    _follows(packed[:, 1] / np.hypot(packed[:, 1], packed[:, 2]), stats.uniform(-1, 2))
    model = priors.model(priors.box)
    start = pm.initial_point.make_initial_point_fn(model=model)(0)
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(start))


def test_priors_are_written_as_the_analyst_wrote_them(regression, structured, schools):
    assert [regression().text(key) for key in ("beta", "beta[sex]", "sigma")] == [
        "Normal(0, [1, 2, 5])",
        "Normal(0, 5)",
        "Uniform(0, 10)",
    ]
    assert [structured().text(key) for key in ("chol", "shares", "cuts")] == [
        "LKJCholeskyCov(eta=2, sd_dist=Exponential(1))",
        "Dirichlet([1, 1, 1])",
        "ordered Normal(0, 2)",
    ]
    assert schools().text("theta") == schools().text("theta[3]") == "Normal(mu, tau)"
    priors = regression({"precision": pm.Gamma.dist(2, 4), "beta[age]": pm.Flat.dist()})
    assert priors.text("sigma") == "Gamma(2, 4) on precision"
    assert priors.text("beta").startswith("Flat for beta[age]; Normal(0, ")
    assert priors.improper == ["beta"]


@pytest.mark.parametrize(
    "text",
    [
        "Gamma(2, 1) ** -0.5",
        "TruncatedNormal(0, 2, lower=0)",
        "Truncated(Exponential(4), upper=3)",
        "HalfStudentT(3, 2.5)",
        "1 + Exponential(0.1)",
    ],
)
def test_a_priors_text_is_the_code_that_makes_it(regression, text):
    families = {name: getattr(pm, name).dist for name in dir(pm) if name in text and name.istitle()}
    families |= {"TruncatedNormal": pm.TruncatedNormal.dist, "HalfStudentT": pm.HalfStudentT.dist}
    assert regression({"sigma": eval(text, families)}).text("sigma") == text


def test_draws_follow_the_marginal_prior(regression, schools):
    priors = regression({"precision": pm.Gamma.dist(2, 1), "beta[age]": pm.Exponential.dist(1)})
    _follows(priors.draws("sigma", 5000)[:, 0] ** -2, stats.gamma(2))
    beta = priors.draws("beta", 5000)
    _follows(beta[:, 0], stats.expon())
    _follows(beta[:, 2], stats.norm(0, 5))
    np.testing.assert_array_equal(beta, priors.draws("beta", 5000))
    theta = schools({"mu": pm.Normal.dist(0, 4)}).draws("theta", 20_000)
    assert theta.shape == (20_000, 8)
    np.testing.assert_allclose(np.cov(theta[:, :2].T), [[25, 16], [16, 25]], rtol=0.06)
    assert schools({"mu": pm.Flat.dist()}).draws("theta", 10) is None


def test_a_potential_leaves_no_draws():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("penalty", -(mu**2))
        pm.Normal("y", mu, observed=Y)
    priors = _problem(model, likelihood="y")()
    assert priors.draws("mu", 10) is None
    assert priors.text("penalty") == "-mu ** 2"


@pytest.mark.parametrize(
    ("given", "key", "text", "scale"),
    [
        (dict, "beta", "Normal(0, [2, 4, 10])", 2),
        (dict, "beta[sex]", "Normal(0, 10)", 10),
        (dict, "sigma", "Uniform(0, 20)", 20),
        (lambda: {"beta": pm.Cauchy.dist(1, 3)}, "beta[age]", "Cauchy(1, 6)", 6),
        (lambda: {"precision": pm.Gamma.dist(8, 4)}, "sigma", "Gamma(2, 1) on precision", 2),
        (lambda: {"sigma": pm.Exponential.dist(0.25)}, "sigma", "Exponential(0.125)", 8),
        (lambda: {"sigma": pm.Gamma.dist(8, 4) ** -0.5}, "sigma", "Gamma(2, 1) ** -0.5", 2),
        (
            lambda: {"sigma": pm.Truncated.dist(pm.Cauchy.dist(0, 2), lower=0)},
            "sigma",
            "Truncated(Cauchy(0, 4), lower=0)",
            4,
        ),
    ],
)
def test_a_scaled_prior_is_twice_as_wide(regression, given, key, text, scale):
    replaced, value = regression(given()).scaled(key, 2)
    assert (regression(replaced).text(key), value) == (text, scale)


def test_concentrations_are_scaled_and_a_flat_prior_is_not(regression, structured):
    assert regression({"beta": pm.Flat.dist()}).scaled("beta", 2) is None
    texts = [structured(structured().scaled(k, 0.5)[0]).text(k) for k in ("shares", "chol", "cuts")]
    assert texts == [
        "Dirichlet([4, 4, 4])",
        "LKJCholeskyCov(eta=8, sd_dist=Exponential(2))",
        "ordered Normal(0, 1)",
    ]


def test_a_model_with_named_dims_takes_other_priors():
    pmd = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"x": ["age", "dose", "sex"]}) as model:
        beta, sigma = pmd.Normal("beta", 0, 2, dims="x"), pmd.HalfNormal("sigma", 1)
        pmd.Deterministic("precision", sigma**-2)
        pmd.Normal("y", beta, sigma, observed=pmd.as_xtensor(Y[:3], dims="x"))
    declared = _problem(model)
    priors = declared({"beta[age]": pm.Normal.dist(0, 1), "precision": pmd.Gamma.dist(2, 1)})
    expected = stats.norm(0, [1, 2, 2]).logpdf(BETA)
    np.testing.assert_allclose(_logp(priors, "beta", POINT), expected)
    assert _logp(priors, "sigma", POINT) == pytest.approx(ON_SIGMA)
    assert declared(declared().scaled("sigma", 3)[0]).text("sigma") == "HalfNormal(3)"


@pytest.mark.parametrize("own", ["Normal", "Flat"])
def test_a_bambi_intercept_keeps_its_prior_on_the_centred_scale(own):
    bmb = pytest.importorskip("bambi")
    frame, mean = pd.DataFrame({"x": X[:, 0], "y": Y}), X[:, 0].mean()
    intercept = bmb.Prior("Normal", mu=1, sigma=2) if own == "Normal" else bmb.Prior("Flat")
    declared = _problem(bmb.Model("y ~ x", frame, priors={"Intercept": intercept}))
    given = {"x": bmb.Prior("Normal", mu=3, sigma=0.5), "sigma": pm.Exponential.dist(1)}
    priors = declared(given if own == "Normal" else given | {"Intercept": pm.Normal.dist(1, 2)})
    point = {"Intercept": 0.4, "x": 0.9, "sigma": 1.0}
    expected = stats.norm(1, 2).logpdf(0.4 + 0.9 * mean)
    assert _logp(priors, "Intercept", point) == pytest.approx(expected)
    total = expected + stats.norm(3, 0.5).logpdf(0.9) - 1
    assert _model_logp(priors.model(priors.box), point) == pytest.approx(total)
    marginal = stats.norm(1 - 3 * mean, np.hypot(2, 0.5 * mean))
    _follows(priors.draws("Intercept", 5000)[:, 0], marginal)
    assert priors.text("Intercept") == "Normal(1, 2)"
    replaced, scale = priors.scaled("Intercept", 3)
    assert (declared(replaced).text("Intercept"), scale) == ("Normal(1, 6)", 6)
