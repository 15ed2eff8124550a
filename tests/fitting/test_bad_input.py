"""What cannot be fitted is refused in the user's own names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import ppmle
from tests.support import agree, fit

X = np.linspace(-1, 1, 40)


def refused(message, model=None, **options):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit(model, progressbar=False, **options)


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"term": ["one", "x"]}) as model:
        mean = np.vander(X, 2, increasing=True) @ pm.Normal("beta", dims="term")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.sin(3 * X))
    return model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initvals": {"sigam": 1}}, "initvals: .* no parameter 'sigam'. Did you mean 'sigma'"),
        ({"initvals": {"beta": [1, 2, 3]}}, r"beta has shape \(2,\), .* shape \(3,\)"),
        ({"initvals": {"sigma": -1}}, "sigma = -1 is outside"),
        ({"initvals": {"sigma": np.nan}}, "sigma is NaN"),
        ({"initvals": {"sigma": "big"}}, "sigma needs numbers"),
        ({"initvals": [1, 2]}, "initvals takes a dict"),
        ({"fixed": {"beta[z]": 0}}, r"fixed: .* no parameter 'beta\[z\]'"),
        ({"fixed": {"sigma": -2}}, "sigma = -2 is outside"),
        ({"fixed": {"sigma": 0}}, "fixed="),
        ({"bounds": {"sigma": (2, 1)}}, "lower bound of sigma is not below"),
        ({"bounds": {"sigma": 3}}, "sigma needs a pair"),
        ({"bounds": {"y": (0, 1)}}, "bounds: .* no parameter 'y'"),
        ({"likelihood": ["z"]}, "'z' is no observed variable"),
        ({"likelihood": []}, "likelihood= is empty"),
        ({"method": "magic"}, "no method 'magic'.*'newton'"),
        ({"starts": 0}, "starts must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"max_iterations": 2.5}, "max_iterations must be"),
    ],
)
def test_a_bad_argument_is_named(regression, options, message):
    refused(message, regression, **options)


def test_labelled_values_go_by_their_labels(regression):
    result = fit(regression, fixed={"beta": pd.Series({"x": 2.0, "one": 1.0})})
    agree(result.estimate, beta=[1, 2])


def test_a_model_is_needed():
    refused("No model")
    refused("Expected a pymc.Model, not str", "model")


def test_a_model_needs_data_and_parameters():
    with pm.Model():
        pm.Normal("mu")
        refused("no observed variable")
        pm.Normal("y", 0, 1, observed=X)
        refused("nothing to estimate")
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.array([]))
        refused("y has no observations")


def test_a_potential_beside_data_must_be_placed():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, 1, observed=[2.0, 4.0])
        pm.Potential("pull", -(mu**2))
    refused(r"likelihood=\['y', 'pull'\].*likelihood=\['y'\]", model)
    agree(fit(model, likelihood=["y"]).estimate, mu=3)
    agree(fit(model, likelihood=["y", "pull"]).estimate, mu=1.5)


def test_a_start_at_which_the_likelihood_is_zero_is_refused():
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfNormal("theta"), observed=[1.0, 2, 3, 7])
        refused("start given for theta: y is impossible in rows 2 and 3", initvals={"theta": 2.5})


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("size", [8, 40])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_predictor_that_is_not_finite_is_named_with_its_rows(bad, size, as_matrix):
    x = np.where(np.isin(np.arange(size), [3, 5]), bad, X[:size])
    with pm.Model():
        if as_matrix:
            eta = np.column_stack([X[:size], x]) @ pm.Normal("b", 1, shape=2)
        else:
            eta = pm.Normal("b", 1) * pytensor.shared(x, name="dose")
        pm.Bernoulli("y", logit_p=eta, observed=np.arange(size) % 2)
        refused("array.* rows 3 and 5.*column 1" if as_matrix else "dose.* rows 3 and 5")


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda p: pm.Poisson("y", p, observed=[1, -2, 3]), "row 1 .*where it is -2"),
        (lambda p: pm.Gamma("y", p, 1, observed=[1, 2, -0.5]), "row 2 .*where it is -0.5"),
        (lambda p: pm.Bernoulli("y", p / (1 + p), observed=[1, 2, 0, 2]), "rows 1 and 3"),
        (lambda p: pm.LogNormal("y", 0, p, observed=[0, 2, 1]), "row 0"),
        (lambda p: pm.Normal("y", p, 1, observed=[1, np.inf]), "y are NaN or infinite in row 1"),
        (lambda p: pm.Poisson("y", p, observed=pm.Data("k", [1, 0.9, 1.9])), "whole.*rows 1 and 2"),
        (lambda p: pm.Normal("y", p, np.array([1, -1]), observed=[0, 2]), "arguments are valid"),
    ],
)
def test_data_outside_the_support_are_named_with_their_rows(declare, message):
    with pm.Model():
        declare(pm.HalfNormal("p"))
        refused(message)


def test_data_whose_lengths_disagree_are_refused():
    with pm.Model():
        mean = pm.Normal("a") + pm.Normal("b") * pm.Data("x", X)
        pm.Normal("y", mean, 1, observed=pm.Data("response", X))
        pm.set_data({"x": X[:7]})
        refused(r"y .*x \(7,\)")


def test_a_group_index_out_of_range_is_refused():
    with pm.Model():
        pm.Normal(
            "y", pm.Normal("a", shape=3)[pm.Data("g", np.array([1, 2, 3]))], 1, observed=X[:3]
        )
        refused("y .*index 3")


def test_a_discrete_label_for_each_row_is_never_maximised_over():
    with pm.Model():
        label = pm.Bernoulli("label", 0.5, shape=40)
        pm.Normal("y", pm.Normal("mu", shape=2)[label], 1, observed=X)
        refused("label .*sum it out", latent=[])


def test_a_whole_number_needs_a_finite_range():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 30), 0.5, observed=[7, 9, 12])
    refused("n is a whole number.*bounds=", model)
    best = max(range(61), key=lambda n: stats.binom.logpmf([7, 9, 12], n, 0.5).sum())
    assert fit(model, bounds={"n": (0, 60)}).estimate["n"] == best


@pytest.mark.filterwarnings("ignore:total_size not provided")
@pytest.mark.parametrize("total_size", [None, 40])
def test_minibatches_are_refused(total_size):
    with pm.Model():
        batch = pm.Minibatch(X, batch_size=5)
        pm.Normal("y", pm.Normal("mu"), 1, observed=batch, total_size=total_size)
        refused("y uses pm.Minibatch")


def test_single_precision_is_refused():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Normal("y", pm.Normal("mu"), 1, observed=X)
        refused("mu would be estimated in single precision")


def test_a_likelihood_that_is_random_or_missing_is_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu") + pm.Normal.dist(), 1, observed=X)
        refused("log density of y is random")
    with pm.Model():
        pm.CustomDist("y", pm.Normal("mu"), random=lambda mu, rng, size: mu, observed=X)
        refused("no log density for y")
