"""Linear mixed models, whose rows give way to cross-products, against dense linear algebra."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg

import ppmle
from tests.models.grouped import assert_score_is_slope, at, gaussian

RNG = np.random.default_rng(2)
# The last two groups have a single row and none.
GROUP = RNG.permutation(np.append(RNG.integers(6, size=119), 6))
Z, OTHER, HALF = np.eye(8)[GROUP], RNG.integers(3, size=120), GROUP % 2
T, KNOWN, IS_TREATED = RNG.normal(size=120), RNG.uniform(0.5, 2, 120), RNG.random(120) < 0.5
X = np.column_stack([np.ones(120), T, HALF])
Y = X @ [1, 0.5, 0] + RNG.normal(size=8)[GROUP] + RNG.normal(size=120)
B, TAU, RHO, SIGMA = np.array([0.9, 0.4, -0.2]), 0.8, 0.4, 0.7
CHOL = np.array([[0.9, 0], [0.3, 0.5]])
VALUES = {"b": B, "tau": TAU, "rho": RHO, "sigma": SIGMA, "chol": CHOL[np.tril_indices(2)]}
VALUES |= {"sigmas": np.array([0.6, 1.1]), "taus": np.array([0.5, 1.2])}
SAME, NOISE = Z @ Z.T, SIGMA**2 * np.eye(120)


def scale(name, **shape):
    return pm.HalfNormal(name, **shape)


def intercepts():
    return pm.Normal("u", 0, scale("tau"), shape=8)[GROUP]


def slopes(slope=T):
    chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist(size=2))[0]
    return (
        pm.MvNormal("u", np.zeros(2), chol=chol, shape=(8, 2))[GROUP] * np.c_[X[:, 0], slope]
    ).sum(1)


def of_slopes(slope=T):
    rows = np.c_[X[:, 0], slope] @ CHOL
    return SAME * (rows @ rows.T) + NOISE


# The effects, the noise's scale if it is not ``sigma``, and the covariance of the data.
CASES = {
    "slopes": (slopes, None, of_slopes()),
    "a slope that is constant in each group": (lambda: slopes(HALF), None, of_slopes(HALF)),
    "scaled by row": (
        lambda: scale("tau") * pm.Normal("z", shape=8)[GROUP] * T,
        None,
        TAU**2 * SAME * np.outer(T, T) + NOISE,
    ),
    "a product of scales": (
        lambda: scale("rho") * (scale("tau") * pm.Normal("z", shape=8))[GROUP],
        None,
        (RHO * TAU) ** 2 * SAME + NOISE,
    ),
    "a precision": (
        lambda: pm.Normal("u", 0, tau=scale("tau"), shape=8)[GROUP],
        None,
        SAME / TAU + NOISE,
    ),
    "a scale for each half": (
        lambda: pm.Normal("u", 0, scale("taus", shape=2)[np.arange(8) % 2])[GROUP],
        None,
        SAME * VALUES["taus"][HALF] ** 2 + NOISE,
    ),
    "in some rows": (
        lambda: pt.zeros(120)[IS_TREATED].set(intercepts()[IS_TREATED]),
        None,
        TAU**2 * SAME * np.outer(IS_TREATED, IS_TREATED) + NOISE,
    ),
    "nested": (
        lambda: intercepts() + pm.Normal("v", 0, scale("rho"), shape=2)[HALF],
        None,
        TAU**2 * SAME + RHO**2 * (HALF[:, None] == HALF) + NOISE,
    ),
    "crossed": (
        lambda: intercepts() + pm.Normal("v", 0, scale("rho"), shape=3)[OTHER],
        None,
        TAU**2 * SAME + RHO**2 * (OTHER[:, None] == OTHER) + NOISE,
    ),
    "two from one factor": (
        lambda: (u := pm.Normal("u", 0, scale("tau"), shape=8))[GROUP] - u[OTHER],
        None,
        TAU**2 * (Z - np.eye(8)[OTHER]) @ (Z - np.eye(8)[OTHER]).T + NOISE,
    ),
    "a basis": (
        lambda: intercepts() + np.c_[T**2, KNOWN] @ pm.Normal("v", 0, scale("rho"), shape=2),
        None,
        TAU**2 * SAME + RHO**2 * np.c_[T**2, KNOWN] @ np.c_[T**2, KNOWN].T + NOISE,
    ),
    "known errors": (intercepts, lambda: KNOWN, TAU**2 * SAME + np.diag(KNOWN**2)),
    "relative errors": (
        intercepts,
        lambda: scale("sigma") / KNOWN,
        TAU**2 * SAME + NOISE / KNOWN**2,
    ),
    "noise by half": (
        intercepts,
        lambda: scale("sigmas", shape=2)[HALF],
        TAU**2 * SAME + np.diag(VALUES["sigmas"][HALF] ** 2),
    ),
}


def declared(effects=intercepts, noise=None, y=Y):
    with pm.Model() as model:
        mean = X @ pm.Normal("b", shape=3) + effects()
        pm.Normal("y", mean, noise() if noise else scale("sigma"), observed=y)
    return model


@pytest.mark.parametrize("name", CASES)
def test_cross_products_give_the_dense_normal_density(name):
    effects, noise, cov = CASES[name]
    likelihood, x = at(declared(effects, noise), VALUES)
    assert likelihood.gaussian.at(x).value == pytest.approx(gaussian(Y, X @ B, cov), abs=1e-9)
    assert_score_is_slope(likelihood, x)


@pytest.mark.parametrize("name", ["slopes", "crossed", "noise by half"])
def test_under_reml_they_lose_the_volume_of_the_fixed_effects(name):
    effects, noise, cov = CASES[name]
    likelihood, x = at(declared(effects, noise), VALUES, reml=True)
    volume = -np.linalg.slogdet(X.T @ linalg.solve(cov, X) / (2 * np.pi))[1] / 2
    expected = gaussian(Y, X @ B, cov) + volume
    assert likelihood.gaussian.at(x).value == pytest.approx(expected, abs=1e-9)
    assert_score_is_slope(likelihood, x)


def test_a_noise_may_differ_in_every_row():
    model = declared(noise=lambda: pt.exp(pm.Normal("rho") * T))
    likelihood, x = at(model, VALUES)
    cov = TAU**2 * SAME + np.diag(np.exp(2 * RHO * T))
    assert likelihood.value(x) == pytest.approx(gaussian(Y, X @ B, cov), abs=1e-9)
    assert_score_is_slope(likelihood, x)


def test_weights_repeat_rows_and_other_data_replace_them():
    weights = RNG.integers(3, size=120)
    rows = np.repeat(np.arange(120), weights)
    likelihood, x = at(declared(), VALUES, weights=weights)
    cov = TAU**2 * SAME[np.ix_(rows, rows)] + SIGMA**2 * np.eye(rows.size)
    assert likelihood.gaussian.at(x).value == pytest.approx(gaussian(Y[rows], (X @ B)[rows], cov))
    [term] = likelihood.joint.hierarchy.graph.terms
    other = likelihood.with_data({term.observed: KNOWN})
    assert other.gaussian.at(x).value == pytest.approx(gaussian(KNOWN[rows], (X @ B)[rows], cov))


def test_a_residual_that_is_tiny_beside_the_data_keeps_its_digits():
    """Sums of squares of these data would have none left."""
    y = 1e8 + 1e4 * RNG.normal(size=8)[GROUP] + 1e-2 * Y
    found = ppmle.fit(declared(y=y), progressbar=False)
    within = np.linalg.lstsq(np.c_[Z[:, :7], T], y - 1e8)[1][0]
    assert found.status == "converged"
    assert float(found.estimate["sigma"]) == pytest.approx(np.sqrt(within / 113), rel=1e-5)
    assert pickle.loads(pickle.dumps(found)).loglik == found.loglik


def test_reml_counts_an_effect_that_only_some_groups_have():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(8), 10)
    y = rng.normal(2 * (group % 2) + 2 * rng.normal(size=8)[group])
    with pm.Model() as model:
        u = pm.HalfNormal("tau") * pm.Normal("z", shape=8)
        mean = pm.Flat("a") + pm.Flat("arm") * (group % 2) + u[group]
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
    found = ppmle.fit(model, reml=True).estimate
    assert found["arm"].item() == pytest.approx(y[group % 2 == 1].mean() - y[group % 2 == 0].mean())
    assert found["s"].item() ** 2 == pytest.approx(y.reshape(8, 10).var(axis=1, ddof=1).mean())
