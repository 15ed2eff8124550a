"""The row path and the general path, against each other and against differences of PyMC's own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.sparse import dot
from scipy.sparse import csc_matrix
from scipy.stats import poisson
from statsmodels.tools.numdiff import approx_fprime

from ppmle.likelihood import terms
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.rowwise import row_kernel
from ppmle.likelihood.terms import ProductTerm, RowTerm
from ppmle.model.reader import read_model

RNG = np.random.default_rng(0)
N = 50
DESIGN, X, Y = RNG.normal(size=(N, 3)), RNG.uniform(0.5, 2, N), RNG.normal(size=N)
GROUP, COUNTS = RNG.integers(0, 7, N), RNG.poisson(3, N)


def vector(name, size):
    return pm.Normal(name, shape=size)


def normal(mean):
    return pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)


MODELS = {
    "logit": lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("a") + DESIGN @ vector("b", 3), observed=Y > 0
    ),
    "negative binomial with an offset": lambda: pm.NegativeBinomial(
        "y",
        mu=pt.exp(DESIGN @ vector("b", 3) + np.log(X)),
        alpha=pm.HalfNormal("k"),
        observed=COUNTS,
    ),
    "indexed effects and slopes": lambda: normal(vector("a", 7)[GROUP] + vector("b", 7)[GROUP] * X),
    "a sum over columns": lambda: normal(
        (DESIGN * vector("b", 3)).sum(axis=1) / X - pm.Normal("a")
    ),
    "a row vector times a matrix": lambda: normal(vector("b", 3) @ DESIGN.T),
    "a nonlinear mean": lambda: normal(vector("a", 7)[GROUP] * pt.exp(-pm.HalfNormal("k") * X)),
    "nonlinear before indexing": lambda: normal(pt.exp(pm.Normal("m") * vector("z", 7))[GROUP]),
    "sums of many nonlinear terms": lambda: normal(
        pt.tanh(DESIGN * vector("b", 3) + vector("a", 7)[GROUP, None]).sum(axis=1) + pm.Normal("m")
    ),
    "a product of parameter matrices": lambda: normal(
        (vector("z", (7, 2)) @ vector("l", (2, 2)))[GROUP, 1]
    ),
    "joined and accumulated": lambda: normal(
        pt.concatenate([[0.0], vector("d", 6)]).cumsum()[GROUP]
    ),
    "added into rows": lambda: normal(pt.zeros(7)[GROUP].inc(X * pm.Normal("b"))[GROUP]),
    "a sparse matrix": lambda: normal(dot(vector("b", 3), csc_matrix(DESIGN.T.clip(0)))),
    "set into zeros": lambda: normal(pt.zeros(7)[2:].set(vector("d", 5))[GROUP]),
    "chosen by data": lambda: normal(pt.switch(X > 1, pm.Normal("a"), DESIGN @ vector("b", 3))),
    "zero sum": lambda: normal(pm.ZeroSumNormal("a", shape=7)[GROUP] + pm.Normal("m")),
    "a modelled scale": lambda: pm.StudentT(
        "y",
        pm.HalfNormal("nu"),
        mu=DESIGN @ vector("b", 3),
        sigma=pt.exp(X * pm.Normal("g")),
        observed=Y,
    ),
    "a matrix response": lambda: pm.Normal(
        "y", vector("a", 3) + X[:, None] * pm.Normal("b"), 1, observed=DESIGN
    ),
    "a mixture": lambda: pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(3)), vector("m", 3), 1, observed=Y
    ),
    "softmax": lambda: pm.Categorical("y", logit_p=DESIGN @ vector("b", (3, 7)), observed=GROUP),
    "truncation with absent bounds": lambda: pm.TruncatedNormal(
        "y",
        pm.Normal("m"),
        pm.HalfNormal("s"),
        lower=-5,
        upper=np.where(X > 1, np.inf, 5),
        observed=Y,
    ),
}


def both_paths(declare, **options):
    with pm.Model() as model:
        declare()
    graph = read_model(model, **options)
    lower, upper = graph.space.box
    x = np.clip(np.random.default_rng(1).uniform(0.2, 0.8, graph.space.size), lower, upper)
    return model, x, *(ModelLikelihood(graph, by_rows=by_rows) for by_rows in (True, False))


@pytest.mark.parametrize("name", MODELS)
def test_the_paths_agree_with_each_other_and_with_pymc(name, monkeypatch):
    monkeypatch.setattr(row_kernel, "BLOCK_ROWS", 16)
    model, x, rows, whole = both_paths(MODELS[name])
    assert isinstance(rows.parts[0], RowTerm)
    assert isinstance(whole.parts[0], ProductTerm)
    weights = np.arange(rows.n_rows) % 3.0
    basis = np.random.default_rng(2).normal(size=(x.size, 2))
    for first, second in [(rows, whole), (rows.weighted(weights), whole.weighted(weights))]:
        for directions in (None, basis):
            for a, b in zip(first.expand(x, directions), second.expand(x, directions), strict=True):
                assert_allclose(a, b, rtol=1e-7, atol=1e-8)
    assert_allclose(rows.scores(x), whole.scores(x), atol=1e-10)

    values = rows.graph.space.named(x)
    logp = pm.logp(model["y"], model.rvs_to_values[model["y"]], warn_rvs=False)
    expected = logp.eval(
        {model[name]: value for name, value in values.items()}, mode="FAST_COMPILE"
    )
    assert_allclose(rows.pointwise(x), expected.ravel(), rtol=1e-7)
    _, score, information = rows.expand(x)
    assert_allclose(score, approx_fprime(x, rows.value, centered=True), rtol=1e-6, atol=1e-6)
    assert_allclose(-information, approx_fprime(x, rows.score, centered=True), rtol=1e-5, atol=1e-5)


def test_a_gradient_that_is_computed_from_another_keeps_both_second_derivatives():
    def declare():
        normal(pm.Normal("effect", pm.Normal("mean"), 2, shape=7)[GROUP])

    _, x, _, whole = both_paths(declare, priors=["effect"])
    assert whole.expand(x).information[0, 0] == pytest.approx(7 / 4)


def test_other_data_reuse_the_graphs():
    _, x, rows, whole = both_paths(
        lambda: pm.Categorical("y", logit_p=vector("a", 7), observed=GROUP)
    )
    other = (GROUP + 1) % 7
    expected = (x - np.log(np.exp(x).sum()))[other].sum()
    for likelihood in (rows, whole):
        changed = likelihood.with_data({likelihood.graph.terms[0].observed: other})
        assert changed.value(x) == pytest.approx(expected)


BY_COLUMNS = {
    "zero inflation": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 1, 1), pt.exp(DESIGN @ vector("b", 3)), observed=COUNTS
    ),
    "an ordinal response": lambda: pm.OrderedLogistic(
        "y", DESIGN @ vector("b", 3), pm.HalfNormal("c", shape=6).cumsum(), observed=GROUP
    ),
    "a mixture": MODELS["a mixture"],
    "softmax": lambda: pm.Categorical(
        "y", logit_p=DESIGN @ vector("b", (3, 4)), observed=GROUP % 4
    ),
}


@pytest.mark.parametrize("name", BY_COLUMNS)
def test_many_rows_of_few_columns_take_the_row_path_with_the_same_derivatives(name, monkeypatch):
    monkeypatch.setattr(terms, "_MANY_ROWS", N)
    _, x, _, whole = both_paths(BY_COLUMNS[name])
    rows = ModelLikelihood(whole.graph)
    assert isinstance(rows.parts[0], RowTerm)
    for a, b in zip(rows.expand(x), whole.expand(x), strict=True):
        assert_allclose(a, b, rtol=1e-8, atol=1e-9)
    assert_allclose(rows.scores(x), whole.scores(x), atol=1e-10)
    observed = whole.graph.terms[0].observed
    other = {observed: whole.graph.data[observed][::-1]}
    assert_allclose(rows.with_data(other).pointwise(x), whole.with_data(other).pointwise(x))


def test_a_new_response_gives_its_own_likelihood_and_leaves_the_old_one_alone():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(DESIGN @ vector("b", 3)), observed=COUNTS)
    old, b = ModelLikelihood(read_model(model)), np.array([0.2, -0.1, 0.3])
    mean, response = np.exp(DESIGN @ b), old.graph.terms[0].observed
    new = old.with_data({response: GROUP})
    newer = new.with_data({response: COUNTS + 1})
    for likelihood, y in [(new, GROUP), (newer, COUNTS + 1), (old, COUNTS)]:
        value, score, _ = likelihood.expand(b)
        assert_allclose(value, poisson.logpmf(y, mean).sum())
        assert_allclose(score, (y - mean) @ DESIGN)
