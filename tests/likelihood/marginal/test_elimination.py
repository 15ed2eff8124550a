import numpy as np
import pytest
from scipy import sparse

from ppmle.likelihood.marginal.elimination import Elimination


def chain(n):
    return sparse.eye_array(n, k=1)


def crossed(rng):
    return sparse.coo_array(
        (np.ones(1500), (rng.integers(500, size=1500), rng.integers(500, 600, 1500))), (600, 600)
    )


PATTERNS = {
    "chain": lambda rng: chain(700),
    "grid": lambda rng: sparse.kronsum(chain(28), chain(28)),
    "crossed": crossed,
    "blocks": lambda rng: sparse.block_diag(
        [sparse.csr_array(np.ones((n, n))) for n in (1, 3, 3, 2, 20, 20, 1)]
    ),
    "many blocks": lambda rng: sparse.block_diag([np.ones((n, n)) for n in [2] * 50 + [3] * 110]),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_sparse_factor_agrees_with_dense_algebra(name):
    rng = np.random.default_rng(0)
    links = PATTERNS[name](rng).toarray()
    matrix = links * rng.normal(size=links.shape)
    matrix = matrix + matrix.T
    matrix += np.diag(np.abs(matrix).sum(1) + 0.1)
    plan = Elimination(sparse.csr_array(matrix != 0))
    rows, columns = matrix.nonzero()
    values, slots = np.zeros(plan.size), plan.slots(rows, columns)
    values[slots] = matrix[rows, columns]
    factor, right = plan.factor(values), rng.normal(size=len(matrix))
    assert bool(plan.levels) == ("blocks" not in name)
    assert factor.log_pivots.sum() == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.solve(right), np.linalg.solve(matrix, right))
    np.testing.assert_allclose(factor.inverse[slots], np.linalg.inv(matrix)[rows, columns])
    values[plan.diagonal[5]] = -1
    assert plan.factor(values) is None
