import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from typer.testing import CliRunner

from ppmle.cli import demo
from ppmle.cli.commands import app

Y = np.array([1.5, 2.5, 4.0, 6.0])
BUILD = """\
import pymc as pm

def build(data):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1)
        pm.Normal("y", mu, 1, observed=data["y"])
    return model
"""
MODEL = BUILD + "import numpy as np\nmodel = build({'y': np.array([1.5, 2.5, 4.0, 6.0])})\n"
SEPARATED = """\
import numpy as np, pymc as pm
with pm.Model() as model:
    eta = pm.Normal("a") + pm.Normal("b") * np.array([0, 0, 1, 1])
    pm.Bernoulli("y", logit_p=eta, observed=[0, 1, 1, 1])
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("Trial 7\ny;n;site\n1,5;3;a\n2,5;1;a\n4;1;b\n6;1;b\n")

    def invoke(command, script, *options):
        Path("model.py").write_text(script)
        arguments = [command, "model.py", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return invoke


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is no JSON"))


def save_posterior(path, spread=0.0):
    """Exact draws: four observations of unit variance and a standard normal prior."""
    draws = np.random.default_rng(0).normal(Y.sum() / 5, 5**-0.5, (4, 1000))
    draws += spread * np.arange(4)[:, None]
    posterior = xr.Dataset({"mu": (("chain", "draw"), draws)})
    groups = {"posterior": posterior, "observed_data": xr.Dataset({"y": ("y_dim_0", Y)})}
    xr.DataTree.from_dict(groups).to_netcdf(path)


@pytest.mark.parametrize(("script", "options"), [(MODEL, []), (BUILD, ["--data", "data.csv"])])
def test_fit_gives_the_mean_and_its_standard_error(run, script, options):
    result = run("fit", script, *options, "--json")
    record = strict(result.stdout)
    assert (result.exit_code, record["status"], record["nobs"]) == (0, "converged", 4)
    assert record["parameters"]["mu"]["mle"] == pytest.approx(3.5)
    assert record["parameters"]["mu"]["se"] == pytest.approx(0.5)


def test_the_printed_fit_opens_with_its_status(run):
    lines = run("fit", MODEL).stdout.splitlines()
    assert lines[0].startswith("converged")
    assert lines[-1].split()[:3] == ["mu", "3.5", "0.5"]


@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        (["--weights", "n"], "mle", 17 / 6),
        (["--bounds", "mu=:3"], "mle", 3),
        (["--fixed", "mu=2"], "mle", 2),
        (["--initvals", "mu=100", "--method", "l-bfgs"], "mle", 3.5),
        (["--cov", "sandwich"], "se", Y.std() / 2),
        (["--cluster", "site"], "se", 1.5),
        (["--ci-kind", "profile", "--ci-prob", "0.9"], "profile90_ub", 3.5 + 0.5 * 1.644854),
    ],
)
def test_options_reach_the_fit(run, options, column, expected):
    record = strict(run("fit", BUILD, "--data", "data.csv", "--json", *options).stdout)
    assert record["parameters"]["mu"][column] == pytest.approx(expected, rel=1e-5)


def test_a_potential_needs_likelihood(run):
    script = MODEL + "with model:\n    pm.Potential('soft', -model['mu'] ** 2)\n"
    refused = run("fit", script)
    assert (refused.exit_code, "--likelihood y" in refused.stderr) == (1, True)
    result = run("fit", script, "--likelihood", "y", "--json")
    assert strict(result.stdout)["parameters"]["mu"]["mle"] == pytest.approx(3.5)


def test_an_infinite_estimate_is_strict_json_and_ends_with_code_3(run):
    result = run("fit", SEPARATED, "--json")
    slope = strict(result.stdout)["parameters"]["b"]
    assert (result.exit_code, slope["mle"], slope["se"]) == (3, "Infinity", None)


def test_nothing_that_a_script_prints_reaches_the_json(run):
    noise = "import os, sys\nprint('<a>')\nos.system('echo [b]')\nsys.__stdout__.write('<c>')\n"
    Path("noisy.py").write_text(noise + MODEL)
    command = [sys.executable, "-m", "ppmle", "fit", "noisy.py", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert strict(result.stdout)["status"] == "converged"
    assert all(text in result.stderr for text in ("<a>", "[b]", "<c>"))


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("x = 1\ny = x / 0\n", ["line 2", "y = x / 0", "ZeroDivisionError"]),
        ("x = 1\ndef (\n", ["line 2", "SyntaxError"]),
        ("import sys\nsys.exit(0)\n", ["line 2", "SystemExit"]),
        (BUILD.replace('["y"]', '["sites"]'), ["line 6", "'y', 'n' and 'site'", "mean 'site'?"]),
        (BUILD.replace("0, 1)", "0, 1, tau=1)"), ["line 5", "ValueError"]),
        (BUILD.replace("return model", "pass"), ["returned nothing"]),
        ("x = 1\n", ["neither `model` nor"]),
        (SEPARATED, ["cannot take --data"]),
        ("def build(data):\n    return 3\n", ["not int"]),
    ],
)
def test_an_error_in_the_script_shows_the_users_line_and_no_other(run, script, shown):
    result = run("fit", script, "--data", "data.csv", "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(text in result.stderr for text in shown), result.stderr
    assert all("model.py" in line for line in result.stderr.splitlines() if 'File "' in line)


def test_build_without_data_asks_for_the_file(run):
    assert "--data FILE" in run("fit", BUILD).stderr


def test_a_script_can_import_its_neighbours(run):
    Path("ppmle_test_neighbour.py").write_text(MODEL)
    assert run("fit", "from ppmle_test_neighbour import model\n").exit_code == 0


@pytest.mark.parametrize(
    "options", [["--fixed", "mu"], ["--bounds", "mu=1"], ["--ci-prob", "95"], ["--data", "no.csv"]]
)
def test_a_wrong_command_line_ends_with_code_2(run, options):
    result = run("fit", MODEL, *options)
    assert (result.exit_code, options[1] in result.stderr) == (2, True)


def test_compare_gives_the_conjugate_shift_from_a_saved_posterior(run):
    save_posterior("draws.nc")
    result = run("compare", MODEL, "--posterior", "draws.nc", "--json")
    record = strict(result.stdout)
    assert (result.exit_code, record["fit"]["status"]) == (0, "converged")
    assert record["table"]["mu"]["shift"] == pytest.approx((2.8 - 3.5) / 0.5, abs=0.05)


def test_several_posteriors_go_by_name_and_unmixed_chains_end_with_code_5(run):
    save_posterior("good.nc")
    save_posterior("stuck.nc", spread=1.0)
    result = run("compare", MODEL, "--posterior", "good.nc", "--posterior", "stuck.nc", "--json")
    assert list(strict(result.stdout)["posteriors"]) == ["good", "stuck"]
    assert result.exit_code == 5


def normal_median(sd):
    """Of the posterior of mu, under a normal prior about zero."""
    return pytest.approx(Y.sum() / (4 + sd**-2), abs=0.03)


@pytest.fixture
def nuts(monkeypatch):
    """Records the arguments of ``pm.sample``, which gives exact draws instead of running."""
    calls = []

    def sample(**arguments):
        calls.append(arguments)
        save_posterior("sampled.nc")
        return xr.open_datatree("sampled.nc").load()

    monkeypatch.setattr("pymc.sample", sample)
    return calls


def test_compare_needs_no_sampler_and_says_what_the_prior_did(run, nuts):
    result = run("compare", MODEL, "--seed", "1", "--json")
    record = strict(result.stdout)
    assert (result.exit_code, nuts, record["impact"]) == (0, [], "strong")
    assert record["table"]["mu"]["median"] == normal_median(1)
    assert record["attribution"]["mu"]["mu"] == pytest.approx(-1.4, abs=0.1)
    assert record["attribution_width"]["mu"]["mu"] == pytest.approx(0.8**0.5, abs=0.05)
    assert (record["prior_texts"], record["conflicts"]) == ({"mu": "Normal(0, 1)"}, ["mu"])


@pytest.mark.parametrize(
    ("option", "expected"),
    [(["--target-accept", "0.95"], {"target_accept": 0.95}), (["--draws", "50"], {"draws": 50})],
)
def test_any_option_of_the_sampler_means_nuts(run, nuts, option, expected):
    assert run("compare", MODEL, *option).exit_code == 0
    assert [call.items() >= (expected | {"chains": 4}).items() for call in nuts] == [True]


def test_null_sets_the_value_that_conclusions_are_held_against(run):
    script = MODEL + "with model:\n    pm.Deterministic('twice', 2 * model['mu'])\n"
    result = run("compare", script, "--null", "mu=2.8", "--null", "twice=4", "--json")
    table = strict(result.stdout)["table"]
    assert (table["mu"]["null"], table["twice"]["null"]) == (2.8, 4)
    assert table["mu"]["p_above"] == pytest.approx(0.5, abs=0.03)


def test_a_vector_has_its_finding_in_the_json(run):
    script = MODEL.replace('"mu", 0, 1', '"mu", 0, 1, shape=5').replace("6.0]", "6.0, 1.0]")
    found = strict(run("compare", script, "--json", "--seed", "1").stdout)["vectors"]["mu"]
    assert found["shrinkage"] == pytest.approx(0.5, abs=0.03)
    assert found["table"]["mu[3]"]["mle"] == pytest.approx(6)


@pytest.mark.parametrize(
    ("priors", "scales"),
    [
        ("priors = {'mu': pm.Normal.dist(0, 9)}", {"own priors": 1, "other priors": 9}),
        ("priors = {'wide': {'mu': pm.Normal.dist(0, 9)}}", {"own priors": 1, "wide": 9}),
        ("priors = {'wide': {'mu': pm.Normal.dist(0, 9)}, 'mine': {}}", {"wide": 9, "mine": 1}),
        (
            "def priors(data):\n    return {'mu': pm.Normal.dist(0, len(data))}",
            {"own priors": 1, "other priors": 4},
        ),
    ],
)
def test_a_scripts_priors_are_compared_beside_the_models_own(run, priors, scales):
    result = run("compare", BUILD + priors, "--data", "data.csv", "--json", "--seed", "1")
    posteriors = strict(result.stdout)["posteriors"]
    assert list(posteriors) == list(scales)
    for name, sd in scales.items():
        assert posteriors[name]["table"]["mu"]["median"] == normal_median(sd)
        assert posteriors[name]["prior_texts"] == {"mu": f"Normal(0, {sd})"}


def test_saved_draws_stand_for_the_models_own_priors(run):
    save_posterior("draws.nc")
    script = MODEL + "priors = {'mu': pm.Normal.dist(0, 9)}"
    result = run("compare", script, "--posterior", "draws.nc", "--json")
    assert list(strict(result.stdout)["posteriors"]) == ["draws", "other priors"]


@pytest.mark.parametrize(
    ("priors", "shown"),
    [
        ("priors = {'nu': pm.Normal.dist()}", "no parameter 'nu'"),
        ("priors = [pm.Normal.dist()]", "must be a dict"),
        ("priors = {'mu': pm.Normal.dist(), 'wide': {}}", "must be a dict"),
        ("def priors():\n    pass", "returned nothing"),
        ("def priors():\n    1 / 0", "ZeroDivisionError"),
    ],
)
def test_priors_that_cannot_be_used_stop_a_comparison_but_not_a_fit(run, priors, shown):
    result = run("compare", MODEL + priors)
    assert (result.exit_code, shown in result.stderr) == (1, True), result.stderr
    assert run("fit", MODEL + priors).exit_code == 0


BAMBI = """\
import bambi as bmb
priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1)}
def build(data):
    return bmb.Model("y ~ 1", data, priors=priors)
"""


@pytest.mark.parametrize(
    "script", [BAMBI, "priors = {'mu': (0, 1)}\n" + BUILD.replace("0, 1)", "*priors['mu'])")]
)
def test_priors_that_build_the_model_are_not_taken_for_others(run, script):
    pytest.importorskip("bambi")
    result = run("compare", script, "--data", "data.csv", "--json", "--seed", "1")
    assert "table" in strict(result.stdout)
    assert "uses `priors` itself" in result.stderr


def test_a_report_is_written_even_where_there_is_no_maximum(run):
    result = run("report", SEPARATED, "-o", "out.html", "--no-sample", "--title", "Two & two")
    assert result.exit_code == 0
    assert "Two &amp; two" in Path("out.html").read_text()


@pytest.mark.parametrize("target", ["model.py", "data.csv", "link.html", "other.csv", "no/x.html"])
def test_the_report_never_overwrites_an_input(run, target):
    Path("link.html").symlink_to("data.csv")
    Path("other.csv").write_text("kept")
    before = Path("data.csv").read_text()
    assert run("report", BUILD, "--data", "data.csv", "-o", target, "--no-sample").exit_code == 2
    texts = [Path(name).read_text() for name in ("model.py", "data.csv", "other.csv")]
    assert texts == [BUILD, before, "kept"]


def test_the_demos_data_give_the_textbook_estimates():
    data = pd.read_csv(demo.DATA, comment="#")
    result = sm.Logit(data["damage"], sm.add_constant(data["temperature"])).fit(disp=False)
    assert (len(data), data["damage"].sum()) == (23, 7)
    np.testing.assert_allclose(result.params, [15.043, -0.2322], rtol=2e-4)


def test_the_demo_names_the_prior_that_mattered_and_writes_the_report(run, nuts):
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert (result.exit_code, nuts) == (0, [])
    shown = ("NASA", "Your priors mattered.", "intercept, Normal(0, 5)", "-0.23", "risk_at_53F")
    assert all(text in result.stdout for text in shown)
    assert demo.TITLE in Path("ppmle-demo.html").read_text()


def test_null_sets_the_value_that_is_tested(run):
    result = run("fit", BUILD, "--data", "data.csv", "--null", "mu=3", "--json")
    assert json.loads(result.stdout)["parameters"]["mu"]["z"] == pytest.approx(2 * (Y.mean() - 3))


@pytest.mark.parametrize("option", [("--weights", "n"), ("--cluster", "site")])
def test_a_column_is_not_applied_to_rows_that_the_script_has_moved(run, option):
    script = BUILD.replace('data["y"]', 'data["y"].sort_values(ascending=False)')
    result = run("fit", script, "--data", "data.csv", *option)
    assert result.exit_code == 1 and "in another order" in result.stderr


def test_a_name_that_the_outputs_encoding_lacks_is_escaped(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    (script := tmp_path / "model.py").write_text(MODEL.replace('"mu"', '"μ"'), encoding="utf-8")
    command = [sys.executable, "-m", "ppmle", "fit", script]
    assert rb"\u03bc" in subprocess.run(command, capture_output=True, check=True).stdout


def test_a_date_from_the_file_names_its_parameter_as_it_is_written(run):
    Path("days.csv").write_text("day,y\n2024-01-13,1.5\n2024-01-14,2.5\n")
    script = BUILD.replace("pm.Model()", 'pm.Model(coords={"day": data["day"]})')
    script = script.replace('"mu", 0, 1', '"mu", dims="day"')
    done = run("fit", script, "--data", "days.csv", "--fixed", "mu[2024-01-13]=0", "--json")
    estimates = [row["mle"] for row in strict(done.stdout)["parameters"].values()]
    assert estimates == pytest.approx([0, 2.5])


def test_a_script_that_decomposes_an_accent_is_told_so(run):
    Path("ages.csv").write_text("a\u0302ge\n1.5\n2.5\n", encoding="utf-8")
    done = run("fit", BUILD.replace('data["y"]', r'data["a\u0302ge"]'), "--data", "ages.csv")
    assert done.exit_code == 1
    assert "two characters" in done.stderr


def test_a_script_that_takes_dates_for_text_is_told_how_to_get_text(run):
    Path("days.csv").write_text("day,y\n2024-01-13,1.5\n2024-01-14,2.5\n")
    done = run("fit", "def build(data):\n    data['day'].str[:4]\n", "--data", "days.csv")
    assert "Read as dates: day. For text, pass --text." in done.stderr
