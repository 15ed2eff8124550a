"""Every function that writes a file writes it whole, or leaves things as they were."""

import os
import stat
from contextlib import contextmanager

import pytest

import ppmle
from tests.display import models

resource = pytest.importorskip("resource")

WRITERS = {
    "fit.nc": ppmle.save,
    "table.csv": ppmle.export_table,
    "page.html": lambda fit, path: ppmle.report(fit, path=path, max_seconds=0),
}


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_that_stops_half_way_leaves_the_earlier_file_and_nothing_else(name, tmp_path):
    fit, path = models.poisson_fit(), tmp_path / name
    WRITERS[name](fit, path)
    earlier = path.read_bytes()
    with pytest.raises(ppmle.ModelError, match="too large"), files_of_at_most(len(earlier) // 2):
        WRITERS[name](fit, path)
    assert path.read_bytes() == earlier and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_is_not_replaced_and_an_impossible_name_is_explained(name, tmp_path):
    os.mkfifo(pipe := tmp_path / name)
    with pytest.raises(ppmle.ModelError, match="is a pipe"):
        WRITERS[name](models.poisson_fit(), pipe)
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    with pytest.raises(ppmle.ModelError, match="cannot be written"):
        WRITERS[name](models.poisson_fit(), tmp_path / ("x" * 300 + name))
