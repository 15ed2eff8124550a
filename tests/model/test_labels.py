import datetime as dt

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ppmle.model.labels import are_same, matching
from ppmle.model.layout import Field
from ppmle.posterior.draws.reading import aligned

NOONS = pd.to_datetime(["2020-03-28 12:00", "2020-03-29 12:00"])
PARIS = NOONS.tz_localize("Europe/Paris")
LAGS = pd.to_timedelta(["1h", "90min"])
SAME = {
    "resolutions": (NOONS.as_unit("ns"), NOONS.as_unit("s")),
    "dates": (NOONS.normalize(), [dt.date(2020, 3, 28), dt.date(2020, 3, 29)]),
    "dates as text": (NOONS.normalize(), ["2020-03-28", "2020-03-29"]),
    "zones": (PARIS, PARIS.tz_convert("Asia/Tokyo")),
    "durations": (LAGS.as_unit("ns"), LAGS.as_unit("s")),
    "NumPy scalars": ([(1, "a"), (2, "b")], [(np.int64(1), np.str_("a")), (np.int8(2), "b")]),
}


def index(labels):
    return pd.Index(labels, tupleize_cols=False)


@pytest.mark.parametrize(("ours", "theirs"), SAME.values(), ids=SAME)
def test_labels_of_the_same_value_match_and_align_draws(ours, theirs):
    ours, theirs = index(ours), index(theirs)
    assert are_same(ours, theirs) and not are_same(ours, theirs[::-1])
    draws = xr.Dataset({"mu": ("when", [2.0, 1.0])}, {"when": ("when", theirs[::-1].to_numpy())})
    assert list(aligned(draws, Field("mu", ("when",), (ours,)))) == [1.0, 2.0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(NOONS, NOONS + pd.Timedelta(1, "ns")), (NOONS, PARIS), (["2020-13-45"], ["2020-13-46"])],
)
def test_labels_of_other_values_do_not_match(ours, theirs):
    assert not are_same(index(ours), index(theirs))


@pytest.mark.parametrize(
    ("labels", "key"),
    [
        (NOONS, "mu[2020-03-29T12:00:00.000000000]"),
        (NOONS.normalize(), "mu[2020-03-29]"),
        (PARIS, "mu[2020-03-29 10:00:00+00:00]"),
        (LAGS, "mu[5400000000000 nanoseconds]"),
    ],
)
def test_a_key_finds_its_element_in_any_resolution(labels, key):
    assert matching(key, Field("mu", ("when",), (labels.as_unit("us"),)).labels) == [1]
