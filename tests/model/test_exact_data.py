"""Wherever ppmle has a model built, the data reach it unchanged."""

import json
from concurrent.futures import ThreadPoolExecutor

import bambi as bmb
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from typer.testing import CliRunner

import ppmle
from ppmle.cli.commands import app
from ppmle.model.data.exact_data import exact_data

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"size": RNG.integers(50_000, 90_000, 12)})
ROWS["cases"] = RNG.poisson(3.0 * ROWS["size"] ** 2)
RATE = ROWS["cases"].sum() / (ROWS["size"] ** 2).sum()
SCRIPT = """
import pymc as pm

def build(data):
    with pm.Model() as model:
        size = pm.Data("size", data["size"])
        pm.Poisson("cases", pm.HalfFlat("rate") * (size * size), observed=data["cases"])
    return model
"""


def on_the_command_line(rows, folder):
    rows.to_csv(folder / "rows.csv", index=False)
    (folder / "model.py").write_text(SCRIPT)
    arguments = ["fit", str(folder / "model.py"), "--data", str(folder / "rows.csv"), "--json"]
    result = CliRunner().invoke(app, arguments)
    if result.exit_code:
        raise ppmle.ModelError(result.stderr)
    return json.loads(result.stdout)["parameters"]["rate"]["mle"]


def in_partitions(rows, _):
    exec(SCRIPT, names := {})
    return ppmle.fit_partitions(names["build"], dd.from_pandas(rows, 2)).estimate["rate"]


def with_bambi(rows, _):
    model = bmb.Model("cases ~ offset(np.log(size**2))", rows, family="poisson")
    return np.exp(ppmle.fit(model).estimate["Intercept"])


def as_a_distribution(rows, _):
    ranking = ppmle.rank_distributions(["Poisson"], rows["cases"])
    return ranking.best.estimate["mu"] / (rows["size"] ** 2).mean()


ways = pytest.mark.parametrize(
    "rate", [on_the_command_line, in_partitions, with_bambi, as_a_distribution]
)


@ways
def test_counts_and_products_past_32_bits_do_not_wrap(rate, tmp_path):
    assert float(rate(ROWS, tmp_path)) == pytest.approx(RATE, rel=1e-9)


@ways
def test_fractions_in_counts_are_refused(rate, tmp_path):
    with pytest.raises(ppmle.ModelError, match="takes whole numbers"):
        rate(ROWS.assign(cases=np.arange(12) + 0.5), tmp_path)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_counts_that_miss_by_rounding_are_rounded_and_gaps_stay_gaps():
    with exact_data(), pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("mu"), observed=np.array([0.29, np.nan, 0.57]) * 100)
    assert ppmle.fit(model).estimate["mu"] == pytest.approx(43)


@pytest.mark.parametrize("trials", [[10, 10.9], pd.Series([10, 10.9]), pd.Series([10, np.nan])])
def test_a_fraction_or_a_gap_in_the_number_of_trials_is_refused(trials):
    with pytest.raises(ppmle.ModelError, match=r"trials takes whole .* row 1"), exact_data():
        pm.Binomial.dist(n=trials, p=0.5)


def test_counts_too_large_to_hold_are_refused():
    with pytest.raises(ppmle.ModelError, match="cannot be held exactly"):
        ppmle.fit_distribution("Geometric", [1e19, 2e19])


def test_pymc_is_unchanged_in_other_threads_and_afterwards():
    def dtype():
        with pm.Model():
            return pm.Data("x", np.arange(3)).dtype

    before = pm.Model.make_obs_var
    with exact_data(), ThreadPoolExecutor(1) as elsewhere:
        assert (dtype(), elsewhere.submit(dtype).result()) == ("int64", "int32")
    assert dtype() == "int32" and pm.Model.make_obs_var is before
