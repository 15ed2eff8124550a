"""Data, and the functions that declare a model for any part of them."""

import numpy as np
import pandas as pd
import pymc as pm


def table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z, firm = rng.normal(size=n), rng.uniform(size=n), rng.integers(40, size=n)
    eta = 0.3 + 0.8 * x - 0.5 * z + 0.4 * rng.normal(size=40)[firm]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "firm": [f"firm {k}" for k in firm],
            "year": rng.integers(1990, 2025, size=n),
            "w": rng.integers(4, size=n),
            "y": eta + rng.normal(size=n) * (0.5 + z),
            "count": rng.poisson(np.exp(eta)),
            "mixed": rng.normal(np.array([-3.0, 0.5, 4.0])[rng.integers(3, size=n)]),
        }
    )


def poisson(rows):
    with pm.Model(coords={"term": ["x", "z"]}) as model:
        a, beta = pm.Flat("a"), pm.Flat("beta", dims="term")
        pm.Deterministic("ratio", pm.math.exp(beta), dims="term")
        rate = pm.Deterministic("rate", pm.math.exp(a + rows[["x", "z"]].to_numpy() @ beta))
        pm.Poisson("count", rate, observed=rows["count"])
    return model


def normal(rows):
    with pm.Model() as model:
        mean = pm.Flat("a") + pm.Flat("b") * rows["x"].to_numpy()
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rows["y"])
    return model


def mixture(rows):
    with pm.Model() as model:
        parts = pm.Normal.dist(pm.Normal("mu", [-1.0, 1.0], shape=2), pm.HalfNormal("sd", shape=2))
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), parts, observed=rows["mixed"])
    return model


def assert_same_fit(found, expected, tolerance=1e-8):
    assert found.status == expected.status
    assert (found.nobs, found.n_params) == (expected.nobs, expected.n_params)
    assert [f.kind for f in found.findings] == [f.kind for f in expected.findings]
    close = {"rtol": 0, "atol": tolerance}
    np.testing.assert_allclose(found.loglik, expected.loglik, **close)
    np.testing.assert_allclose(found.estimates.value, expected.estimates.value, **close)
    np.testing.assert_allclose(found.estimates.se, expected.estimates.se, rtol=tolerance)
