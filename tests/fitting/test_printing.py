"""A fit in the terminal and in a notebook."""

import dataclasses

import numpy as np
import pymc as pm
import pytest

import ppmle
from ppmle import progress
from ppmle.fitting.assembly import assemble
from ppmle.optimize.troubles import CONSEQUENCES, Trouble
from ppmle.text.numbers import rounded
from tests.support import fit


def basketball(shots, **coords):
    with pm.Model(coords=coords) as model:
        pm.Bernoulli("basket", pm.Beta("p", 1, 1, dims=tuple(coords)), observed=shots)
    return model


def test_the_text_of_a_regular_fit():
    assert repr(fit(basketball([1, 1, 0]))) == (
        "converged: the likelihood has a strict maximum here\n"
        "\n"
        "Log-likelihood -1.9095 (1 parameter, 3 observations); AIC 5.82, BIC 4.92\n"
        "Covariance: observed. Derivatives: exact, through the rows' predictors.\n"
        "\n"
        "     mle     se\n"
        "p  0.667  0.272"
    )


def test_status_and_findings_come_before_any_number():
    result = fit(basketball([1, 1, 1]), "boundary")
    for view in (repr(result), result._repr_html_()):
        assert view.index("boundary") < view.index("on the edge") < view.index("Log-likelihood")


def test_labels_stay_text_in_a_notebook():
    page = fit(basketball([[1, 1], [0, 1]], player=["<b>", "&"]), "boundary")._repr_html_()
    assert "p[&lt;b&gt;]" in page
    assert "p[&amp;] = 1" in page
    assert "<b>" not in page


def test_a_long_table_is_cut():
    result = fit(basketball([[1] * 45, [0] * 45], player=range(45)))
    assert repr(result).endswith("and 15 more: see ppmle.summary(fit)")


@pytest.mark.parametrize(
    ("value", "se", "text"),
    [
        (-400.7579, 80.2157, "-400.8"),
        (1.7e9 + 0.1234, 0.119, "1700000000.123"),
        (2.29075e-13, 5.13e-14, "2.291e-13"),
        (-1e-9, 0.5, "0.000"),
        (np.inf, np.nan, "inf"),
    ],
)
def test_numbers_show_the_digits_that_their_errors_earn(value, se, text):
    assert rounded(value, se) == text


def test_a_fit_cannot_be_changed():
    result = fit(basketball([1, 1, 0]))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.loglik = 0
    result.estimate["p"].values[...] = 5
    assert result.estimate["p"] == pytest.approx(2 / 3)


def test_the_warning_points_at_the_users_line():
    with pytest.warns(ppmle.FitWarning, match="boundary") as caught:
        ppmle.fit(basketball([1, 1]))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("quiet", "progressbar", "shown"), [(0, True, True), (0, False, False), (60, True, False)]
)
def test_only_long_work_shows_progress(quiet, progressbar, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    ppmle.fit(basketball([1, 1, 0]), progressbar=progressbar)
    assert ("Fitting" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("trouble", Trouble)
def test_every_trouble_is_put_into_words_and_sets_its_status(trouble):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), 1, observed=[1.0, 2.0])
        problem, regular = ppmle.fit().require_model("")
    status = CONSEQUENCES[trouble].status
    limit = {"no_maximum": np.inf, "unidentified": np.nan}.get(status, regular.point[0])
    solution = dataclasses.replace(
        regular,
        troubles={trouble: np.array([0])},
        limit=np.array([limit]),
        cov_factor=np.zeros((1, 0)),
        **{"nonsmooth" if np.isfinite(limit) else "flat": np.eye(1)},
    )
    found = assemble(problem, solution)
    assert found.status == status
    assert found.findings[0].parameters == ("mu",)
    assert np.isnan(found.se["mu"])
