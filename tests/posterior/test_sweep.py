"""Sweeps of a normal prior, whose every posterior and tipping point have closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize

import ppmle
from ppmle.posterior.sweep import scale_sweep
from tests.models.priors import normal_law, normal_model


@pytest.fixture(scope="module")
def fit():
    return ppmle.fit(normal_model())


def sceptical(scale):
    return pm.Normal.dist(0, scale)


def tipping_scale(null=0.0):
    return optimize.brentq(lambda scale: normal_law(0, scale).ppf(0.025) - null, 0.05, 5)


@pytest.mark.parametrize("order", [1, -1])
def test_the_curve_and_its_tipping_point_in_either_direction(fit, order):
    scales = np.geomspace(0.05, 5, 7)[::order]
    sweep = ppmle.prior_sweep(fit, "mu", sceptical, scales, random_seed=1)
    laws = [normal_law(0, scale) for scale in scales]
    assert list(sweep.table.index) == list(scales)
    for law, row in zip(laws, sweep.table.to_numpy(), strict=True):
        assert (row[:3] - law.ppf([0.5, 0.025, 0.975])) / law.std() == pytest.approx(
            [0] * 3, abs=0.02
        )
        assert row[3] == pytest.approx(law.sf(0), abs=0.005)
    assert sweep.tipping_point == pytest.approx(tipping_scale(), rel=0.01)
    assert (
        "below that it could have either sign, and above that it is clearly positive"
        in sweep.verdict
    )
    assert (sweep.own_value, sweep.own_prior) == (1, "Normal(0, 1)")


def test_another_quantity_is_held_against_its_own_null(fit):
    sweep = ppmle.prior_sweep(
        fit, "mu", sceptical, [0.3, 3], var_name="double", null=2, random_seed=1
    )
    assert sweep.tipping_point == pytest.approx(tipping_scale(1.0), rel=0.01)


def test_no_crossing_gives_nan_and_says_so(fit):
    sweep = ppmle.prior_sweep(fit, "mu", sceptical, [2, 20], random_seed=1)
    assert np.isnan(sweep.tipping_point)
    assert repr(sweep).startswith("The conclusion does not change: mu is clearly positive")


def test_the_first_of_two_crossings_in_one_step_is_found(fit):
    sweep = ppmle.prior_sweep(fit, "mu", lambda m: pm.Normal.dist(m, 0.5), [-6, 2], random_seed=1)
    wanted = optimize.brentq(lambda m: normal_law(m, 0.5).ppf(0.975), -6, 2)
    assert sweep.tipping_point == pytest.approx(wanted, abs=0.03)
    assert "changes again" in sweep.verdict


def test_a_comparison_sweeps_its_main_prior_and_stays_as_it_was(fit):
    comparison = ppmle.compare_posterior(fit, random_seed=1)
    first, again = scale_sweep(comparison), scale_sweep(comparison)
    assert first.tipping_point == pytest.approx(tipping_scale(), rel=0.01)
    assert first.table.equals(again.table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mu", sceptical(1), [1]), "family must be a function"),
        (("mu", sceptical, []), "list of finite numbers"),
        (("mu", sceptical, [1, np.nan]), "list of finite numbers"),
        (("nu", sceptical, [1]), "no parameter 'nu'"),
        (("mu", float, [1]), "priors:"),
        (("mu", sceptical, [-1, 1]), "-1"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(fit, arguments, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.prior_sweep(fit, *arguments)


def test_several_choices_open_with_the_one_that_changes_a_conclusion(fit):
    # The two priors lie on either side of the closed form's tipping point.
    choices = {name: {"mu": sceptical(k * tipping_scale())} for name, k in (("a", 3), ("b", 0.5))}
    several = ppmle.compare_posterior(fit, choices, var_names=["mu"], random_seed=1)
    assert "The conclusion about mu changes under b." in several.verdict.splitlines()[0]
