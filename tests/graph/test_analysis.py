"""The questions that are asked of a graph, on graphs small enough to answer by eye."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppmle.graph.analysis.dependence import depends_on, value_ancestors
from ppmle.graph.analysis.linearity import affine_dependents
from ppmle.graph.analysis.scalars import NotByRows, scalar_graph
from ppmle.graph.analysis.sparsity import Sparsity
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rewrites.library import with_pymc_rewrites

U, SCALE = pt.tensor("u", shape=(3,)), pt.dscalar("scale")
CODES, MATRIX = np.array([0, 0, 2, 1]), np.tril(np.ones((3, 3)))


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (pt.exp(SCALE) * U[CODES] + 1, True),
        (pt.concatenate([U, -U]).cumsum() / SCALE, True),
        (pt.linalg.solve_triangular(SCALE * MATRIX, U, lower=True), True),
        (U[0].set(SCALE) @ MATRIX, True),
        (U * U, False),
        (SCALE / U, False),
        (U.cumprod(), False),
        (pt.switch(U > 0, U, 0), False),
    ],
)
def test_what_is_affine(graph, expected):
    assert (graph in affine_dependents([graph], [U])) == expected


def test_a_shape_is_no_dependence_and_a_rounding_no_smooth_one():
    assert not depends_on([SCALE * U.shape[0]], [U])
    assert U not in value_ancestors([SCALE * U.shape[0]])
    assert depends_on([pt.floor(U)], [U])
    assert not depends_on([pt.floor(U)], [U], smoothly=True)


def test_the_graph_on_scalars_gives_one_row():
    is_predictor, is_within = (lambda v: v in (U, SCALE)), (lambda _: True)
    row, inputs, _, _ = scalar_graph(pt.exp(2 * U) - SCALE, {U, SCALE}, is_predictor, is_within)
    assert_allclose(evaluate([row], {inputs[U]: 0.5, inputs[SCALE]: 3.0}), np.e - 3)
    with pytest.raises(NotByRows):
        scalar_graph(U - U.sum(), {U}, is_predictor, is_within)


def test_the_patterns_are_those_of_the_jacobian_and_the_hessian():
    values = {U: np.zeros(3), SCALE: 1.0}
    sparsity = Sparsity([SCALE * U[CODES], pt.exp(U[0] - U[1])], {U: slice(0, 3)}, [SCALE], values)
    assert_array_equal(sparsity.patterns[0].toarray(), np.eye(3)[CODES])
    assert_array_equal(sparsity.curvature().toarray(), [[1, 1, 0], [1, 1, 0], [0, 0, 0]])


def test_only_linear_algebra_is_handed_to_pymcs_rewrites():
    matrix, linalg = pt.matrix(shape=(3, 3)), pt.linalg
    for plain in (matrix @ U, pt.exp(matrix).cumsum(0), pt.diag(matrix)):
        assert with_pymc_rewrites(plain) is plain
    for function in (linalg.cholesky, linalg.det, linalg.inv, linalg.expm):
        assert with_pymc_rewrites(graph := function(matrix)) is not graph
    for graph in (linalg.solve(matrix, U), linalg.eigh(matrix)[0]):
        assert with_pymc_rewrites(graph) is not graph
