"""Files that earlier versions wrote give what those versions gave. See ``make_fixtures.py``."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import ppmle
from ppmle.io import search_state
from ppmle.model.support import charts
from tests.io.cases import CASES, shares

FOLDER = Path(__file__).parent
FILES = sorted(FOLDER.glob("format_*/*.nc"))

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")


@pytest.fixture(params=FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def kept(request):
    return fixture(request.param)


def fixture(path):
    """A file, its case, and what the version that wrote it gave."""
    expected = json.loads(path.with_name("expected.json").read_text())
    return path, CASES[path.stem], expected[path.stem]


def model_of(case):
    if case is CASES["bambi"]:
        pytest.importorskip("bambi")
    return case.model()


def assert_tables(fit, case, expected):
    assert fit.status == expected["status"]
    findings = [[f.kind, list(f.parameters), f.message] for f in fit.findings]
    assert findings == expected["findings"]
    for name in ("loglik", "nobs", "n_params"):
        assert getattr(fit, name) == expected[name]
    np.testing.assert_allclose(fit.cov, expected["cov"], rtol=1e-12, atol=1e-15)
    table = ppmle.summary(fit, [*fit.estimate, *case.deterministics])
    for column, values in expected["summary"].items():
        np.testing.assert_allclose(table[column], values, rtol=1e-9, atol=1e-12)
    for column, values in expected.get("latent", {}).items():
        np.testing.assert_array_equal(ppmle.latent_summary(fit)[column], values)
    return table


def assert_profile(fit, case, expected):
    found = ppmle.confint(fit, case.profiled, ci_kind="profile", progressbar=False)[case.profiled]
    np.testing.assert_allclose(found, expected["profile"], rtol=1e-5, atol=1e-6)


def assert_same_inference(fit, case, expected):
    """To the accuracy of a search."""
    table = ppmle.summary(fit, [*fit.estimate, *case.deterministics])
    for column, values in expected["summary"].items():
        np.testing.assert_allclose(table[column], values, rtol=1e-5, atol=1e-7)
    assert_profile(fit, case, expected)


def test_a_file_opens_whole_without_its_model(kept):
    path, case, expected = kept
    table = assert_tables(ppmle.load(path), case, expected)
    assert list(table.index) == expected["labels"]


def test_a_file_that_is_saved_again_opens_whole_with_its_model(kept, tmp_path):
    path, case, expected = kept
    ppmle.save(ppmle.load(path), tmp_path / "again.nc")
    fit = ppmle.load(tmp_path / "again.nc", model_of(case))
    assert_tables(fit, case, expected)
    assert_profile(fit, case, expected)


@pytest.mark.parametrize(
    "name", ["cluster", "constraints", "reml", "no_maximum", "ordered_boundary", "dates"]
)
def test_the_natural_scale_alone_gives_the_fit_back(name, tmp_path):
    path, case, expected = fixture(FOLDER / "format_1" / f"{name}.nc")
    ppmle.save(ppmle.load(path), tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc", "r+") as file:
        del file["search"]
    assert_same_inference(ppmle.load(tmp_path / "fit.nc", case.model()), case, expected)


def test_a_file_outlives_a_change_of_coordinates(monkeypatch):
    class Backwards(charts.Simplex):
        def natural(self, x):
            return super().natural(x)[::-1]

        def coordinates(self, value, known):
            return super().coordinates(value[::-1], known)

    monkeypatch.setattr(charts, "Simplex", Backwards)
    monkeypatch.setattr(search_state, "COORDINATES", 2)
    path, case, expected = fixture(FOLDER / "format_1" / "simplex.nc")
    fit = ppmle.load(path, case.model())
    assert fit.solution.point[0] == pytest.approx(7 / 24)
    assert_same_inference(fit, case, expected)
    with pytest.raises(ppmle.ModelError, match="the data in y differ"):
        ppmle.load(path, shares((5, 9, 7, 3)))


@pytest.mark.parametrize("name", [path.stem for path in FILES if path.parent.name == "format_2"])
def test_save_still_writes_what_the_files_of_format_2_have(name, tmp_path):
    """A name may be added. Files that exist need each of theirs to keep its place and its type."""

    def outline(path):
        tree = xr.load_datatree(path, engine="h5netcdf")
        return {(node.path, key) for node in tree.subtree for key in node.attrs} | {
            (node.path, key, variable.dims, variable.dtype.kind)
            for node in tree.subtree
            for key, variable in node.variables.items()
        }

    ppmle.save(CASES[name].fit(), tmp_path / "fit.nc")
    assert outline(FOLDER / "format_2" / f"{name}.nc") <= outline(tmp_path / "fit.nc")


def test_a_fit_from_pandas_2_takes_the_labels_of_its_model():
    fit = ppmle.load(FOLDER / "format_1" / "dates.nc", CASES["dates"].model())
    assert list(fit.path.columns[1:]) == list(fit.cov.columns)
    assert fit.estimate["mu"].sel(day="2020-03-29") == 0.5 and fit.se["mu"][1] == 0
