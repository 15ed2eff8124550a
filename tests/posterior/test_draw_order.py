"""Numbers that only count the draws' elements are not taken for the fit's labels."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import ppmle

MEANS = np.array([0.0, 5.0, 10.0])
DRAWS = MEANS + np.random.default_rng(0).normal(size=(2, 100, 3))


def compared(sites, dim, labels, order=slice(None), **attrs):
    with pm.Model(coords={} if sites is None else {"site": sites}) as model:
        pm.Normal("y", pm.Flat("b", shape=3, dims=sites and "site"), 1, observed=MEANS)
    draws = xr.Dataset({"b": (("chain", "draw", dim), DRAWS[..., order])}, {dim: labels}, attrs)
    return ppmle.compare_posterior(ppmle.fit(model), draws, ci_kind="wald").table["mean"]


@pytest.mark.parametrize(
    "arguments",
    [
        ([2, 0, 1], "b_dim_0", [0, 1, 2]),
        ([3, 1, 2], "b_dim_0", [1, 2, 3]),
        (None, "site", [2, 0, 1]),
        ([2, 0, 1], "site", [1, 0, 2], [2, 1, 0]),
        (list("cab"), "b_dim_0", list("abc"), [1, 2, 0]),
    ],
)
def test_draws_go_by_their_labels_only_if_both_sides_have_some(arguments):
    assert_allclose(compared(*arguments), DRAWS.mean((0, 1)))


def test_numbers_that_may_be_labels_or_positions_are_trusted_only_from_pymc():
    arguments = [2, 0, 1], "site", [0, 1, 2], [1, 2, 0]
    assert_allclose(compared(*arguments, inference_library="pymc"), DRAWS.mean((0, 1)))
    with pytest.raises(ppmle.ModelError, match="positions or labels"):
        compared(*arguments)
