import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ppmle
from tests.models.regressions import design, fit, regression, response

COUNTS = np.arange(120) % 4


@pytest.fixture(scope="module")
def weighted_and_repeated():
    X, y = design().repeat(COUNTS, axis=0), response("normal").repeat(COUNTS)
    return fit(regression("normal"), weights=COUNTS), fit(regression("normal", X, y))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("observed", {}), ("expected", {}), ("opg", {}), ("sandwich", {"correction": "HC3"})],
)
def test_weights_are_repeated_rows(weighted_and_repeated, kind, options):
    weighted, repeated = (one.with_cov(kind, **options) for one in weighted_and_repeated)
    assert (weighted.nobs, weighted.bic) == (repeated.nobs, pytest.approx(repeated.bic))
    assert_allclose(weighted.estimates.value, repeated.estimates.value, rtol=1e-7)
    assert_allclose(weighted.cov, repeated.cov, rtol=1e-6, atol=1e-10)


def test_weights_carry_into_clusters_effects_and_criteria(weighted_and_repeated):
    weighted, repeated = weighted_and_repeated
    groups = np.arange(120) // 3
    ours = weighted.with_cov("cluster", groups=groups).cov
    assert_allclose(ours, repeated.with_cov("cluster", groups=groups.repeat(COUNTS)).cov, 1e-6)
    table = ppmle.compare_models({"weighted": weighted, "repeated": repeated})
    assert_allclose(table["tic"].iloc[0], table["tic"].iloc[1])


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (-COUNTS, "observation 1 .* is -1"),
        (np.where(COUNTS, 1, np.nan), "observation 0 .* is nan"),
        (COUNTS[1:], "119 values"),
        (0 * COUNTS, "All the weights are zero"),
        (["a"] * 120, "must be numbers"),
    ],
)
def test_bad_weights_are_named(weights, words):
    with pytest.raises(ppmle.ModelError, match=words):
        fit(regression("logit"), weights=weights)


def test_weights_inside_a_bambi_density_are_not_squared():
    bmb = pytest.importorskip("bambi")
    rows = pd.DataFrame({"k": [0, 1, 2, 3, 5], "w": [4, 7, 5, 3, 1]})
    result = fit(bmb.Model("weighted(k, w) ~ 1", rows, family="poisson"))
    for use in (lambda: result.with_cov("opg"), lambda: ppmle.information_matrix_test(result)):
        with pytest.raises(ppmle.ModelError, match="pass weights="):
            use()
