"""The derivatives of a decomposed log density, by the chain rule through its regions.

The *extended point* z is the point x followed by the values of the intermediates. Every predictor
is affine in z, so with J = dz/dx the Hessian in x is Jᵀ (Σ Hₖ) J. Here Hₖ is the Hessian in z of
one region's rows, each weighted by the gradient of the total in that row.
"""

import copy
from functools import reduce
from math import prod
from operator import add

import numpy as np
from pytensor.graph import Variable
from scipy import sparse

from ppmle.arrays import Matrix, Sparse, Vector
from ppmle.graph.evaluation.program import evaluate
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.rowwise.affine import Affine, collapse
from ppmle.likelihood.rowwise.regions import Decomposition, Order, Region
from ppmle.likelihood.rowwise.row_kernel import ForwardPass, RowKernel
from ppmle.model.space import Space


class ChainRule:
    """A decomposition bound to data. ``final`` gives the rows of the log density.

    An intermediate is a ``RowKernel`` of the earlier part of z, or a ``GraphFunction`` of x.
    """

    def __init__(
        self,
        graph: Decomposition,
        anchor: Vector,
        shape: tuple[int, ...],
        backend: str,
        space: Space,
    ) -> None:
        self._space = space
        passives = [variable for region in graph.regions for variable in region.passives]
        self._passives = space.program(passives) if passives else None
        constants = [variable for region in graph.regions for variable in region.data]
        constants += [x for v in graph.collapsed for x in v.owner.inputs if x not in graph.active]
        wanted = [*constants, *graph.intermediates]
        known = dict(zip(wanted, evaluate(wanted, space.values(anchor)), strict=True))

        self._shapes = {symbol: symbol.type.shape for symbol in space.inputs}
        self._shapes |= {variable: np.shape(known[variable]) for variable in graph.intermediates}
        width, start = sum(map(prod, self._shapes.values())), 0
        self._slices: dict[Variable, slice] = {}
        for variable, own_shape in self._shapes.items():
            known[variable] = Affine.segment(own_shape, start, width)
            self._slices[variable] = slice(start, start := start + prod(own_shape))
        with np.errstate(all="ignore"):
            for variable in graph.collapsed:
                known[variable] = collapse(variable.owner, known, width)

        def kernel(region: Region, own_shape: tuple[int, ...]) -> RowKernel:
            return RowKernel(region, [known[p] for p in region.predictors], known, own_shape)

        self.intermediates: dict[Variable, RowKernel | GraphFunction] = {
            v: kernel(region, self._shapes[v]) if region else GraphFunction(v, space, backend)
            for v, region in graph.intermediates.items()
        }
        self.final = kernel(graph.final, shape)

    def ending(self, final: RowKernel) -> "ChainRule":
        """The same chain with another final kernel, such as that of fewer rows."""
        changed = copy.copy(self)
        changed.final = final
        return changed

    def forward(self, x: Vector) -> ForwardPass:
        values = iter(self._passives(*self._space.arguments(x)) if self._passives else ())
        functions = [*self.intermediates.values(), self.final]
        kernels = [function for function in functions if isinstance(function, RowKernel)]
        passives = {k: [k.flat(next(values)) for _ in k.region.passives] for k in kernels}
        z = np.concatenate([x, np.zeros(self.final.width - x.size)]) if self.intermediates else x
        at = ForwardPass(x, z, passives)
        for variable, function in self.intermediates.items():
            if isinstance(function, RowKernel):
                z[self._slices[variable]] = function.outputs(Order.VALUE, at)[0]
            else:
                z[self._slices[variable]] = function.value(x)
        return at

    def extended(self, at: ForwardPass, directions: Matrix) -> Matrix:
        """Directions of x, as those of z."""
        return self._jacobian(at) @ directions if self.intermediates else directions

    def derivatives(
        self, order: Order, x: Vector, weights: Vector | None, basis: Matrix | None = None
    ) -> tuple[float, Vector, Matrix | Sparse | None]:
        """The sum of the rows, its gradient in ``x``, and its Hessian in ``x`` or the basis.

        Gauss-Newton leaves out the intermediates' own second derivatives.
        """
        at = self.forward(x)
        basis_in_z: Matrix | Sparse | None = None if basis is None else self.extended(at, basis)
        # Rows that each sum many intermediates have a far larger Hessian in z than in x.
        is_summed = self.final.n_rows < self.final.width - x.size
        if basis is None and is_summed and order is not Order.GRADIENT:
            basis_in_z = self._jacobian(at)
        total, gradient, hessian = self.final.accumulate(order, at, weights, basis_in_z)
        inner_order = Order.HESSIAN if order is Order.HESSIAN else Order.GRADIENT
        in_z, in_x = [hessian], []
        for variable, function in reversed(self.intermediates.items()):
            cotangent = gradient[self._slices[variable]]
            if isinstance(function, RowKernel):
                _, more, hessian = function.accumulate(inner_order, at, cotangent, basis_in_z)
                gradient = gradient + more
                in_z.append(hessian)
                continue
            cotangent = cotangent.reshape(self._shapes[variable])
            gradient[: x.size] += function.pullback(x, cotangent)
            if order is Order.HESSIAN:
                products = function.hessian_products(x, cotangent, basis)
                in_x.append(sparse.csr_array(products) if basis is None else basis.T @ products)
        if order is Order.GRADIENT:
            return total, gradient[: x.size], None
        hessian = reduce(add, (own for own in in_z if own is not None))
        if basis_in_z is None and self.intermediates:
            jacobian = self._jacobian(at)
            hessian = jacobian.T @ (hessian @ jacobian)
        return total, gradient[: x.size], reduce(add, in_x, hessian)

    def _jacobian(self, at: ForwardPass) -> Sparse:
        """dz/dx."""
        jacobian = sparse.eye_array(at.x.size, format="csr")
        for function in self.intermediates.values():
            if isinstance(function, RowKernel):
                block = function.jacobian(at)[:, : jacobian.shape[0]] @ jacobian
            else:
                block = sparse.csr_array(function.jacobian(at.x))
            jacobian = sparse.vstack([jacobian, block], format="csr")
        return jacobian
