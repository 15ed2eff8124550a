import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr

from ppmle import ModelError
from ppmle.problem.latent.reading import read_with_latents
from ppmle.problem.options import Options

RNG = np.random.default_rng(0)
GROUP, OTHER = np.repeat(np.arange(12), 6), np.tile(np.arange(6), 12)
X, Y = RNG.normal(size=(72, 6)), RNG.normal(size=72)
T = X[:, 0]


def z(name="z", shape=12):
    return pm.Normal(name, shape=shape)


def tau(name="tau", **options):
    return pm.HalfNormal(name, **options)


def chol():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(size=2))[0]


def slopes(u):
    return u[GROUP, 0] + u[GROUP, 1] * T


def hsgp():
    kernel = tau() ** 2 * pm.gp.cov.ExpQuad(1, ls=tau("ls"))
    return pm.gp.HSGP(m=[8], c=1.5, cov_func=kernel).prior("f", X[:, :1])


def latent_gp():
    kernel = pm.gp.cov.Matern32(1, ls=tau("ls"))
    return pm.gp.Latent(cov_func=kernel).prior("f", np.arange(12.0)[:, None])[GROUP]


def looped():
    rho = pm.Uniform("rho", -1, 1)
    path = pytensor.scan(
        lambda shock, last, rho, scale: rho * last + scale * shock,
        sequences=[z()],
        outputs_info=[pt.zeros(())],
        non_sequences=[rho, tau()],
        return_updates=False,
    )
    return path[GROUP]


def partly_centred():
    scale = tau()
    return (pt.sqrt(scale) * pm.Normal("z", 0, pt.sqrt(scale), shape=12))[GROUP]


def shared_scale():
    scale = tau()
    return (scale * z())[GROUP] + (scale * z("w", 6))[OTHER]


def correlated_by_hand():
    u, rho, sd = z(shape=(2, 12)), pm.Uniform("rho", -1, 1), tau(shape=2)
    slope = sd[1] * (rho * u[0] + pt.sqrt(1 - rho**2) * u[1])
    return sd[0] * u[0][GROUP] + slope[GROUP] * T


def bounded_by_another():
    low = pm.Normal("low")
    return low + pm.Uniform("high", low, 10) * T


RING = np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0)
START = {"init_dist": pm.Normal.dist(), "shape": 12}
MEANS = {
    "centred": (lambda: pm.Normal("u", pm.Normal("m"), tau(), shape=12)[GROUP], ["u"]),
    "known scale": (lambda: pm.Normal("u", pm.Normal("m"), 2, shape=12)[GROUP], ["u"]),
    "product": (lambda: (tau() * z())[GROUP], ["z"]),
    "product after indexing": (lambda: tau() * z()[GROUP], ["z"]),
    "log scale": (lambda: pt.exp(pm.Normal("t")) * z()[GROUP], ["z"]),
    "precision": (lambda: z()[GROUP] / pt.sqrt(tau()), ["z"]),
    "slope": (lambda: (tau() * T) * z()[GROUP], ["z"]),
    "design matrix": (lambda: tau() * (np.eye(12)[GROUP] @ z()), ["z"]),
    "offset inside": (lambda: tau() * (z() + pm.Normal("m"))[GROUP], ["z"]),
    "cholesky": (lambda: slopes(z(shape=(12, 2)) @ chol().T), ["z"]),
    "cholesky on the left": (lambda: slopes(pt.dot(chol(), z(shape=(2, 12))).T), ["z"]),
    "stacked": (lambda: slopes(pt.stack([z(), z("w")], 1) @ chol().T), ["z", "w"]),
    "correlated by hand": (correlated_by_hand, ["z"]),
    "two scales": (lambda: slopes(z(shape=(12, 2)) * tau(shape=2)), ["z"]),
    "crossed": (lambda: tau() * z()[GROUP] + tau("t2") * z("w", 6)[OTHER], ["z", "w"]),
    "shared scale": (shared_scale, ["z", "w"]),
    "nested": (
        lambda: pm.Normal("u", (tau() * z(shape=6))[OTHER[:12]], tau("t2"))[GROUP],
        ["z", "u"],
    ),
    "partly centred": (partly_centred, ["z"]),
    "zero sum": (lambda: tau() * pm.ZeroSumNormal("z", shape=12)[GROUP], ["z"]),
    "heavy tails": (lambda: tau() * pm.StudentT("z", nu=4, shape=12)[GROUP], ["z"]),
    "running sum": (lambda: (tau() * z().cumsum())[GROUP], ["z"]),
    "walk": (lambda: tau() * pm.GaussianRandomWalk("z", **START)[GROUP], ["z"]),
    "autoregression": (lambda: tau() * pm.AR("z", [0.5], **START)[GROUP], ["z"]),
    "icar": (lambda: tau() * pm.ICAR("z", W=RING)[GROUP], ["z"]),
    "loop": (looped, ["z"]),
    "hsgp": (hsgp, ["f_hsgp_coeffs"]),
    "latent gp": (latent_gp, ["f_rotated_"]),
    "item response": (
        lambda: pm.LogNormal("a", shape=6)[OTHER] * (z()[GROUP] - z("b", 6)[OTHER]),
        ["z"],
    ),
    "regression": (lambda: pm.Normal("a") + X @ z(shape=6), []),
    "collinear": (lambda: X @ z(shape=6) + X @ z("w", 6), []),
    "two scalars": (lambda: pm.Normal("a") * pm.Normal("b") * T, []),
    "sigmoid": (lambda: tau() * pt.sigmoid(X @ z(shape=6)), []),
    "relative effects": (lambda: tau() * (1 + X @ z(shape=6)), []),
    "amplitudes": (lambda: z()[GROUP] * pt.exp(-tau() * T), []),
    "nonlinear": (lambda: (b := z(shape=3))[0] * pt.exp(b[1] * T) + b[2], []),
    "free bound": (lambda: pm.Uniform("b", 0, tau(), shape=6)[OTHER], []),
    "bound by another": (bounded_by_another, []),
    "one draw": (lambda: pm.Normal("b", 0, tau()) * T, []),
}


def found(model, latent=None, bounds=None):
    return read_with_latents(model, Options(latent=latent, bounds=bounds))[1]


@pytest.mark.parametrize("name", MEANS)
def test_the_latents_are_found_whatever_the_spelling(name):
    mean, expected = MEANS[name]
    with pm.Model() as model:
        mu = mean()
        pm.Normal("y", mu, tau("sigma"), observed=Y)
        pm.Normal("predictive", mu, tau("unused"))
    assert sorted(found(model)) == sorted(expected)


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_scale_shared_with_the_noise_is_asked_about(is_centred):
    with pm.Model() as model:
        sigma = tau()
        beta = pm.Normal("beta", 0, sigma, shape=6) if is_centred else sigma * z("beta", 6)
        pm.Normal("y", X @ beta, sigma, observed=Y)
    with pytest.raises(ModelError, match=r"latent=\['beta'\].*latent=\[\]"):
        found(model)
    assert found(model, []) == []


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_total_variance_and_its_share_make_a_random_effect(is_centred):
    with pm.Model() as model:
        total, share = tau(), pm.Beta("share", 2, 2)
        between = total * pt.sqrt(share)
        u = pm.Normal("z", 0, between, shape=12) if is_centred else between * z()
        pm.Normal("y", u[GROUP], total * pt.sqrt(1 - share), observed=Y)
    assert found(model) == ["z"]


def test_the_coefficients_of_proportional_hazards_are_fixed_under_a_standard_prior():
    with pm.Model() as model:
        shape = tau()
        pm.Weibull("y", shape, pt.exp(-(X @ z(shape=6)) / shape), observed=np.exp(Y))
    assert found(model) == []


def test_named_dims_hide_no_effect():
    with pm.Model(coords={"group": range(12), "row": range(72)}) as model:
        effect = pmd.HalfNormal("tau") * pmd.Normal("z", dims="group")
        mu = effect.isel(group=pmd.as_xtensor(GROUP, dims=("row",)))
        pmd.Normal("y", mu, pmd.HalfNormal("sigma"), observed=xr.DataArray(Y, dims="row"))
    assert found(model) == ["z"]


def test_bounds_can_name_a_hyperparameter():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", 0, tau(), shape=12)[GROUP], observed=Y)
    assert found(model, bounds={"tau": (0.1, 2)}) == ["u"]


def test_naming_a_deterministic_says_what_it_is_made_from():
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("u", tau() * z())[GROUP], observed=Y)
    with pytest.raises(ModelError, match="made from tau and z"):
        found(model, ["u"])
