"""Refuses a covariance matrix that is too large, from its shape and before it is computed."""

from collections.abc import Collection, Iterator

import pymc as pm
from pymc.distributions.multivariate import MvStudentTRV
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.random.basic import MvNormalRV

from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.analysis.nodes import core_op, is_matrix_product
from ppmle.graph.analysis.sparsity import TooDense, require_block
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rewrites.library import with_shapes_inferred
from ppmle.model.data.snapshot import Snapshot
from ppmle.model.roles import free_variables_in
from ppmle.problem.latent.build import too_dense

# A fit holds about fifteen arrays of the size of a covariance that it factors at every point.
LARGEST_COVARIANCE = 10_000
_COPIES = 15


def require_small_covariances(
    model: pm.Model, snapshot: Snapshot, latents: Collection[str] | None
) -> None:
    """``latents`` are those that were named, or None if they are still to be found."""
    for rv, matrix in _covariances(model):
        if not free_variables_in(model, [matrix]):
            continue
        side = _side(matrix, snapshot)
        if rv in model.free_RVs and (latents is None or rv.name in latents):
            try:
                require_block(side)
            except TooDense as size:
                raise too_dense(snapshot.starts[rv].size, rv.name, size) from None
        if side > LARGEST_COVARIANCE and rv in model.observed_RVs:
            raise ModelError(
                f"The covariance of {rv.name} has {side:,} rows, and the limit is "
                f"{LARGEST_COVARIANCE:,}: working with it would take "
                f"{8 * _COPIES * side**2 / 1e9:,.0f} GB. Use an approximation, such as "
                "pm.gp.HSGP or pm.gp.MarginalApprox, or fewer points."
            )


def _covariances(model: pm.Model) -> Iterator[tuple[Variable, Variable]]:
    """Each variable in the likelihood that a matrix ties, as its covariance or as a factor."""
    used = [*model.observed_RVs, *model.potentials]
    for node in toposort(used):
        if isinstance(node.op, MvNormalRV | MvStudentTRV):
            yield node.outputs[-1], node.inputs[-1]
        elif is_matrix_product(node):
            for factor, other in (node.inputs, node.inputs[::-1]):
                if factor.owner and isinstance(core_op(factor.owner), Cholesky):
                    yield from ((rv, factor) for rv in free_variables_in(model, [other]))


def _side(matrix: Variable, snapshot: Snapshot) -> int:
    """0 if only a draw would tell."""
    if side := matrix.type.shape[-1]:
        return side
    [length] = with_shapes_inferred([matrix.shape[-1]])
    return 0 if generators([length]) else int(evaluate([length], snapshot.data)[0])
