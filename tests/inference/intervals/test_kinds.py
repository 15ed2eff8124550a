"""A new row of the table of interval kinds works wherever ``ci_kind`` does."""

import json

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri
from typer.testing import CliRunner

import ppmle
from ppmle.cli.commands import app
from ppmle.inference.intervals.kinds import INTERVAL_KINDS, WALD, IntervalKind
from ppmle.inference.intervals.wald import Statistics
from tests.models.priors import tree

# The mean is 3.5 with a standard error of 0.5, so Chebyshev's 75% interval is 3.5 ± 2 × 0.5.
Y, LIMITS = np.array([1.5, 2.5, 4.0, 6.0]), [2.5, 4.5]
ASKED = {"ci_prob": 0.75, "ci_kind": "chebyshev"}


def chebyshev_limits(chosen, ci_prob, workers, progressbar):
    return chosen.mle[:, None] + np.outer(chosen.se, [-1, 1]) / np.sqrt(1 - ci_prob)


def chebyshev_z(chosen, nulls):
    distance = (chosen.mle - nulls) / chosen.se
    z = -np.sign(distance) * ndtri(np.minimum(distance**-2, 1) / 2)
    return Statistics(z, np.full(z.size, np.inf))


@pytest.fixture(autouse=True)
def chebyshev(monkeypatch):
    names = "chebyshev", "Chebyshev", "Chebyshev's"
    kind = IntervalKind(*names, chebyshev_limits, chebyshev_z, needs_refits=True, fallback=WALD)
    monkeypatch.setitem(INTERVAL_KINDS, kind.name, kind)


@pytest.fixture(scope="module")
def fit():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y)
    return ppmle.fit(model)


def test_it_gives_the_limits_the_p_value_and_the_label_of_a_table(fit):
    assert_allclose(ppmle.confint(fit, **ASKED)["mu"], LIMITS)
    row = ppmle.summary(fit, **ASKED).loc["mu"]
    assert_allclose(row[["chebyshev75_lb", "chebyshev75_ub", "p"]], [*LIMITS, 1 / 7**2])
    assert "75% Chebyshev interval" in ppmle.export_table(fit, **ASKED)
    assert_allclose(ppmle.plot_forest(fit, **ASKED).data["MLE, 75% Chebyshev"], [[3.5, *LIMITS]])
    with pytest.raises(ppmle.ModelError, match="'wald', 'chebyshev', not 'bca'"):
        ppmle.confint(fit, ci_kind="bca")


def test_a_comparison_and_its_report_use_it(fit, tmp_path):
    posterior = tree({"mu": np.random.default_rng(0).normal(3.5, 0.5, (2, 200))})
    comparison = ppmle.compare_posterior(fit, posterior, **ASKED)
    assert_allclose(comparison.table.loc["mu", ["mle_lower", "mle_upper"]].astype(float), LIMITS)
    page = ppmle.report(comparison, path=tmp_path / "report.html").read_text()
    assert "75% Chebyshev interval" in page
    assert "75% Wald interval" in page


def test_a_comparison_falls_back_for_what_depends_on_random_effects():
    groups = np.repeat(np.arange(3), 2)
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Flat("mu"), pm.HalfNormal("tau"), shape=3)
        pm.Deterministic("first", effects[0])
        pm.Normal("y", effects[groups], 1, observed=[0, 1, 4, 5, 9, 8])
    rng = np.random.default_rng(0)
    draws = {"mu": rng.normal(4.5, 2, (2, 200)), "tau": rng.gamma(9, 0.3, (2, 200))}
    posterior = tree(draws | {"effects": rng.normal([0.5, 4.5, 8.5], 0.7, (2, 200, 3))})
    found = ppmle.compare_posterior(ppmle.fit(model), posterior, var_names=["mu", "first"], **ASKED)
    widths = (found.table["mle_upper"] - found.table["mle"]) / found.table["se"]
    assert_allclose(widths, [2, ndtri(0.875)])
    assert any("For first" in note and "is Wald's" in note for note in found.notes)


def test_a_simulation_study_counts_its_coverage(fit):
    study = ppmle.simulation_study(fit, draws=40, random_seed=0, **ASKED)
    covered = np.abs(study.draws["mu"] - 3.5) <= 1
    assert study.table.loc["mu", "coverage"] == pytest.approx(covered.mean())


def test_the_command_line_takes_it(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import pymc as pm\nwith pm.Model() as model:\n"
        f"    pm.Normal('y', pm.Flat('mu'), 1, observed={Y.tolist()})\n"
    )
    arguments = ["fit", str(script), "--json", "--ci-prob", "0.75", "--ci-kind"]
    record = json.loads(CliRunner().invoke(app, [*arguments, "chebyshev"]).stdout)
    assert record["parameters"]["mu"]["chebyshev75_ub"] == pytest.approx(LIMITS[1])
    assert CliRunner().invoke(app, [*arguments, "bca"]).exit_code == 2
