import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import ppmle
from tests.inference import models

X, Y = models.regression_data()


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(models.regression(X, Y))


def test_the_table_of_a_logit_matches_statsmodels():
    table = ppmle.summary(ppmle.fit(models.regression(X, Y > 1, "logit")), ci_prob=0.9)
    want = sm.Logit(Y > 1, X).fit(disp=0)
    assert list(table) == ["mle", "se", "wald90_lb", "wald90_ub", "z", "p", "null"]
    columns = [want.params, want.bse, want.conf_int(0.1), want.tvalues, want.pvalues, np.zeros(3)]
    assert_allclose(table, np.column_stack(columns), 1e-6)


def test_a_scale_has_a_log_scale_interval_and_no_test_of_zero(fit):
    row = ppmle.summary(fit, ci_kind="wald").loc["sigma"]
    expected = row["mle"] * np.exp(stats.norm.interval(0.95, 0, (2 * Y.size) ** -0.5))
    assert_allclose(row.iloc[2:], [*expected, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        ({"var_names": "~beta"}, ["sigma"]),
        ({"var_names": ["sigma", "beta[dose]"]}, ["sigma", "beta[dose]"]),
        ({"var_names": "ig", "filter_vars": "like"}, ["sigma"]),
        ({"var_names": "^b", "filter_vars": "regex", "coords": {"term": "age"}}, ["beta[age]"]),
        ({"coords": {"term": ["dose", "one"]}}, ["beta[dose]", "beta[one]", "sigma"]),
        ({"var_names": ["sigma", {"variance": lambda sigma: sigma**2}]}, ["sigma", "variance"]),
    ],
)
def test_rows_are_chosen_as_in_arviz(fit, arguments, labels):
    assert list(ppmle.summary(fit, **arguments).index) == labels


def test_profile_limits_are_those_of_confint(fit):
    table = ppmle.summary(fit, "beta", ci_kind="profile")
    limits = ppmle.confint(fit, ci_kind="profile")["beta"]
    assert_allclose(table[["profile95_lb", "profile95_ub"]], limits)


def test_rounding_is_by_decimals_or_by_digits(fit):
    mle = ppmle.summary(fit)["mle"]
    assert list(ppmle.summary(fit, round_to=2)["mle"]) == [round(value, 2) for value in mle]
    assert list(ppmle.summary(fit, round_to="1g")["mle"]) == [float(f"{v:.1g}") for v in mle]


def test_a_fit_without_its_model_has_wald_intervals_only(fit, tmp_path):
    ppmle.save(fit, tmp_path / "fit.nc")
    bare = ppmle.load(tmp_path / "fit.nc")
    assert ppmle.summary(bare).equals(ppmle.summary(fit))
    with pytest.raises(ppmle.ModelError, match="needs the model"):
        ppmle.summary(bare, ci_kind="profile")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"round_to": "two"}, "round_to"),
        ({"var_names": "beta[sex]"}, "beta\\[sex\\]"),
        ({"var_names": ["~beta", "~sigma"]}, "no variable"),
        ({"var_names": "(", "filter_vars": "regex"}, "regular expression"),
        ({"var_names": 3}, "names and functions"),
        ({"coords": {"time": [1]}}, "dimension time"),
    ],
)
def test_bad_arguments_are_named(fit, arguments, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.summary(fit, **arguments)
