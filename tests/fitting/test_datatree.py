import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from tests.models.priors import HEIGHTS, logit_model, separated_data

X = np.linspace(-1, 1, 8)


def regression():
    with pm.Model(coords={"term": ["one", "x"], "row": list("abcdefgh")}) as model:
        beta, sigma = pm.Normal("beta", dims="term"), pm.HalfNormal("sigma")
        pm.Deterministic("variance", sigma**2)
        mean = beta[0] + beta[1] * pm.Data("x", X, dims="row")
        pm.Normal("y", mean, sigma, observed=HEIGHTS, dims="row")
    return model


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(regression())


def separated():
    with pytest.warns(ppmle.FitWarning):
        return ppmle.fit(logit_model(*separated_data()))


def test_the_draws_have_the_wald_intervals_of_the_fit(fit):
    posterior = fit.to_datatree(5000, random_seed=0)["posterior"].to_dataset()
    limits = posterior.quantile([0.025, 0.975], ["chain", "draw"])
    wanted = ppmle.confint(fit, ci_kind="wald")
    for name in wanted:
        assert limits[name].T.to_numpy() == pytest.approx(wanted[name].to_numpy(), abs=0.04)
    assert posterior["variance"].to_numpy() == pytest.approx(posterior["sigma"].to_numpy() ** 2)
    assert "not a posterior" in posterior.attrs["ppmle_approximation"]


def test_it_holds_the_data_and_the_pointwise_log_likelihood_at_the_mle(fit, tmp_path):
    tree = fit.to_datatree(10)
    fitted = np.polyval(np.polyfit(X, HEIGHTS, 1), X)
    wanted = stats.norm(fitted, (HEIGHTS - fitted).std()).logpdf(HEIGHTS)
    assert tree["log_likelihood"]["y"].dims == ("chain", "draw", "row")
    assert tree["log_likelihood"]["y"].to_numpy()[0, 0] == pytest.approx(wanted)
    assert tree["observed_data"]["y"].sel(row="b") == HEIGHTS[1]
    assert list(tree["constant_data"]["x"]) == list(X)
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")


def test_the_same_seed_gives_the_same_draws(fit):
    assert fit.to_datatree(5, random_seed=1).identical(fit.to_datatree(5, random_seed=1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ppmle.fit(regression()),
        lambda: ppmle.fit(regression(), fixed={"beta[x]": 0}),
        separated,
    ],
    ids=["regular", "fixed", "separated"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_arviz_takes_it(make):
    tree = make().to_datatree(100, chains=2, random_seed=0)
    assert np.isfinite(az.summary(tree, round_to="none")["mean"].iloc[0])
    for plot in (az.plot_dist, az.plot_forest, az.plot_pair):
        plot(tree, backend="matplotlib")
    plt.close("all")


def test_draws_stay_on_a_simplex_and_in_order():
    with pm.Model() as model:
        cuts = pm.Normal(
            "cuts", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]
        )
        pm.Normal("z", cuts, 1, observed=[0.0, 0.1])
        pm.Multinomial("k", 9, pm.Dirichlet("p", np.ones(3)), observed=[1, 3, 5])
    posterior = ppmle.fit(model).to_datatree(200, random_seed=0)["posterior"]
    p, cuts = posterior["p"].to_numpy(), posterior["cuts"].to_numpy()
    assert (p > 0).all() and p.sum(-1) == pytest.approx(1)
    assert (np.diff(cuts) >= 0).all() and np.abs(cuts).max() < 10


def test_draws_meet_the_constraints():
    fit = ppmle.fit(regression(), constraints=lambda beta, sigma: beta[0] - 3 * sigma)
    posterior = fit.to_datatree(25, random_seed=0)["posterior"]
    assert posterior["beta"].to_numpy()[..., 0] == pytest.approx(3 * posterior["sigma"].to_numpy())


def test_an_element_without_a_standard_error_gets_no_draws():
    posterior = separated().to_datatree(100)["posterior"]
    assert not np.isfinite(posterior["beta"].reindex(term=["x"])).any()
    assert np.isfinite(posterior["beta"].sel(term="intercept")).all()
    assert posterior.attrs["without_draws"] == "beta[x]"


def test_a_fit_with_no_standard_error_at_all_says_so():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=0)
    with pytest.warns(ppmle.FitWarning), pytest.raises(ppmle.ModelError, match="p has no standard"):
        ppmle.fit(model).to_datatree()
