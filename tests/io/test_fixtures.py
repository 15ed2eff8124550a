"""Files that earlier versions wrote give what those versions gave. See ``make_fixtures.py``."""

import json
from pathlib import Path

import numpy as np
import pytest

import ppmle
from tests.io.cases import CASES

FILES = sorted(Path(__file__).parent.glob("format_*/*.nc"))

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")


@pytest.fixture(params=FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def kept(request):
    """A file, its case, and what the version that wrote it gave."""
    path = request.param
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
    found = ppmle.confint(fit, case.profiled, progressbar=False)[case.profiled]
    np.testing.assert_allclose(found, expected["profile"], rtol=1e-5, atol=1e-6)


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
