"""The sets of tied elements, against changing each element in turn."""

import numpy as np
import pytensor.tensor as pt
import pytest

from ppmle.graph.analysis.ties import NONE, tied_sets
from ppmle.graph.evaluation.program import evaluate

TABLE = pt.constant(np.random.default_rng(0).normal(size=(6, 3, 2)))
GROUP = np.array([4, 0, 0, 2, 5, 1, 3, 3])
ROWS = np.arange(6)

FORMS = {
    "lookup": (lambda z: TABLE[0][z], 6),
    "lookup by group": (lambda z: TABLE[0, :, 0][z[GROUP]], 6),
    "one in each row": (lambda z: TABLE[ROWS, z], 6),
    "after a slice": (lambda z: TABLE[:, z, 0], 6),
    "apart": (lambda z: TABLE[z, :, z % 2], 6),
    "of latents": (lambda z: pt.stack([z, 5 * z + 1], axis=1)[ROWS, z % 2], 6),
    "comparison": (lambda z: pt.switch(z[:, None] > np.arange(2), 1.0, 2.0), 6),
    "indicator matrix": (lambda z: pt.dot(np.eye(6)[GROUP], z), 6),
    "from the right": (lambda z: pt.dot(z, np.eye(6)[GROUP].T), 6),
    "pairs": (lambda z: z.reshape((3, 2)).sum(axis=1), 3),
    "scattered sums": (lambda z: pt.zeros(2)[ROWS % 2].inc(z), 2),
    "written": (lambda z: pt.zeros(9, "int8")[ROWS + 2].set(z.astype("int8")), 6),
    "one-hot": (lambda z: pt.extra_ops.to_one_hot(z, 3), 6),
    "counted": (lambda z: pt.zeros(3)[z].inc(1), 1),
    "chosen": (lambda z: pt.choose(z, TABLE[:, :, 0].T), 6),
    "joined": (lambda z: pt.concatenate([np.array([7, 8]), z[::-1]]), 6),
    "stacked scalars": (lambda z: pt.stack([z[0] + z[1], z[2]]), 5),
    "lags": (lambda z: z[1:] * 3 + z[:-1], 1),
    "running sum": (lambda z: z.cumsum(), 1),
    "sorted": (lambda z: pt.sort(z), 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_element_changes_only_the_outputs_in_its_set(form):
    function, count = FORMS[form]
    z, base = pt.tensor(dtype="int64", shape=(6,)), np.array([0, 1, 2, 1, 0, 2])
    output = function(z)
    sets, [found] = tied_sets([output], {z: ROWS}, [], {z: base})
    assert np.unique(sets).size == count
    [before] = evaluate([output], {z: base})
    for k in ROWS:
        [after] = evaluate([output], {z: (base + (k == ROWS)) % 3})
        assert (found[after != before] == sets[k]).all()
    assert set(found.ravel()) <= {NONE, *sets}
