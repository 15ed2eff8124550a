"""Names, labels, ``~`` and coords pick the same elements wherever they are taken."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import ppmle

Y = np.array([[1.0, 2.0], [3.0, 4.0]])
COORDS = {"arm": ["new", "old"], "year": [2021, 2020]}
CELLS = ["m[new, 2021]", "m[new, 2020]", "m[old, 2021]", "m[old, 2020]"]


@pytest.fixture(scope="module")
def fit():
    with pm.Model(coords=COORDS) as model:
        pm.Normal("y", pm.Normal("m", dims=("arm", "year")), 1, observed=Y)
        pm.Normal("z", pm.Normal("c", dims="arm"), 1, observed=[5.0, 6.0])
        pm.Normal("w", pm.Normal("c[new]:x", dims="arm"), 1, observed=[7.0, 8.0])
    return ppmle.fit(model)


@pytest.mark.parametrize(
    ("var_names", "coords", "labels"),
    [
        (["c", "~c[new]"], None, ["c[old]"]),
        (["~m[new,2020]", "~c", "~c[new]:x"], None, [CELLS[0], *CELLS[2:]]),
        ([CELLS[3], CELLS[0]], None, [CELLS[3], CELLS[0]]),
        (["c[new]", "c[old]"], {"arm": "old"}, ["c[old]"]),
        (["m", f"~{CELLS[1]}"], {"year": [2020]}, [CELLS[3]]),
        ("m", {"arm": slice("old", None)}, CELLS[2:]),
        (["c[new]:x[old]", "c[new]"], None, ["c[new]:x[old]", "c[new]"]),
    ],
)
def test_every_table_has_the_same_rows(fit, var_names, coords, labels):
    chosen, expected = {"var_names": var_names, "coords": coords}, ppmle.summary(fit).loc[labels]
    pd.testing.assert_frame_equal(ppmle.summary(fit, **chosen), expected)
    assert list(ppmle.profile(fit, **chosen, values=[0])["parameter"]) == labels
    assert list(ppmle.influence(fit, **chosen)["parameter"]) == labels
    drawn = ppmle.bootstrap(fit, 2, kind="parametric", **chosen, random_seed=0)
    assert list(drawn.summary().index) == labels


def test_a_dataset_is_padded_where_an_element_was_left_out(fit):
    found = ppmle.delta_method(fit, ["m", "~m[old, 2020]", "c[old]"]).estimate.sel(COORDS)
    assert_allclose(found["m"], [[1, 2], [3, np.nan]])
    assert_allclose(found["c"], [np.nan, 6])


def test_variables_narrowed_to_different_labels_keep_their_own(fit):
    names = ["c[new]", "c[new]:x[old]"]
    drawn = ppmle.bootstrap(fit, 2, kind="parametric", var_names=names, random_seed=0).draws
    assert list(drawn["c"].dropna("arm")["arm"]) == ["new"]


def test_a_label_that_is_left_out_must_exist(fit):
    with pytest.raises(ppmle.ModelError, match=r"c\[nw\]"):
        ppmle.summary(fit, "~c[nw]")


def test_a_dict_of_values_goes_by_its_keys_even_if_they_count():
    with pm.Model(coords={"site": [1, 0]}) as model:
        pm.Normal("y", pm.Normal("m", dims="site"), pm.HalfNormal("s"), observed=Y)
    found = ppmle.fit(model, fixed={"m": {0: 10.0, 1: 20.0}}).estimate["m"]
    assert list(found.sel(site=[0, 1])) == [10, 20]


def test_fits_side_by_side_leave_a_variable_out_even_if_one_has_no_other(fit):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), 1, observed=Y)
    text = ppmle.export_table({"few": ppmle.fit(model), "all": fit}, var_names="~m", format="csv")
    assert [line[1] for line in text.splitlines()[1:5]] == ["c"] * 4
