"""A log density as stages of elementwise functions, differentiated through its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from operator import attrgetter

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.arrays import Array, Matrix, Sparse, Vector
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.rowwise.affine import Affine
from ppmle.likelihood.rowwise.linear import collapse
from ppmle.likelihood.rowwise.regions import Decomposition, Region
from ppmle.likelihood.rowwise.row_kernel import RowKernel
from ppmle.model.space import Space

type Pick = Callable[[Region], Program]

SLOPES: Pick = attrgetter("slope_program")
BENDS: Pick = attrgetter("bend_program")
GAUSS_NEWTON: Pick = attrgetter("gauss_newton_program")


@dataclass(frozen=True)
class State:
    """The forward pass at a point: the sources, and each stage's signals."""

    x: Vector
    s: Vector
    signals: dict[RowKernel, list[Array]]


class ChainRule:
    """The sources ``s`` are the point followed by the heads; the top stage gives the rows.

    A head is a ``RowKernel`` that reads earlier sources, or a ``GraphFunction`` of the point.
    """

    def __init__(
        self, parts: Decomposition, space: Space, anchor: Vector, shape: tuple, backend: str
    ) -> None:
        self.parts, self.space = parts, space
        regions = [region for region in [*parts.heads.values(), parts.top] if region]
        signals = [variable for region in regions for variable in region.signals]
        self._signals = Program(list(space.inputs), signals).bind(space.data)
        constants = [variable for region in regions for variable in region.data]
        constants += [x for v in parts.collapsed for x in v.owner.inputs if x not in parts.active]
        wanted = [*constants, *parts.heads]
        known = dict(zip(wanted, evaluate(wanted, space.values(anchor)), strict=True))

        shapes = {symbol: symbol.type.shape for symbol in space.inputs}
        shapes |= {head: np.shape(known[head]) for head in parts.heads}
        self.width = sum(map(prod, shapes.values()))
        self.slices: dict[Variable, slice] = {}
        start = 0
        for variable, own_shape in shapes.items():
            known[variable] = Affine.source(own_shape, start, self.width)
            self.slices[variable] = slice(start, start := start + prod(own_shape))
        with np.errstate(all="ignore"):
            for variable in parts.collapsed:
                known[variable] = collapse(variable.owner, known, self.width)

        def staged(region: Region, own_shape: tuple) -> RowKernel:
            return RowKernel(region, [known[p] for p in region.predictors], known, own_shape)

        self.shapes = shapes
        self.heads: dict[Variable, RowKernel | GraphFunction] = {
            head: staged(region, shapes[head]) if region else GraphFunction(head, space, backend)
            for head, region in parts.heads.items()
        }
        self.top = staged(parts.top, shape)
        self._has_signals = bool(signals)

    def forward(self, x: Vector) -> State:
        values = iter(self._signals(*self.space.arguments(x)) if self._has_signals else ())
        stages = [s for s in [*self.heads.values(), self.top] if isinstance(s, RowKernel)]
        signals = {s: [s.flat(next(values)) for _ in s.region.signals] for s in stages}
        s = np.concatenate([x, np.zeros(self.width - x.size)]) if self.heads else x
        for head, stage in self.heads.items():
            if isinstance(stage, RowKernel):
                s[self.slices[head]] = stage.values(s, signals[stage])
            else:
                s[self.slices[head]] = stage.value(x)
        return State(x, s, signals)

    def total(self, x: Vector, weights: Vector | None) -> float:
        state = self.forward(x)
        return self.top.total(state.s, state.signals[self.top], weights)

    def rows(self, x: Vector) -> Vector:
        state = self.forward(x)
        return self.top.values(state.s, state.signals[self.top])

    def row_slopes(self, x: Vector) -> Matrix:
        state = self.forward(x)
        chain = self.chain(state).toarray() if self.heads else np.eye(x.size)
        return self.top.pushforward(state.s, state.signals[self.top], chain)

    def chain(self, state: State) -> Sparse:
        """The Jacobian of the sources in the point."""
        jacobian = sparse.eye_array(state.x.size, format="csr")
        for stage in self.heads.values():
            if isinstance(stage, RowKernel):
                local = stage.jacobian(state.s, state.signals[stage])
                block = local[:, : jacobian.shape[0]] @ jacobian
            else:
                block = sparse.csr_array(stage.jacobian(state.x))
            jacobian = sparse.vstack([jacobian, block], format="csr")
        return jacobian

    def derivatives(
        self, x: Vector, weights: Vector | None, pick: Pick, basis: Matrix | None = None
    ) -> tuple[float, Vector, Matrix | Sparse | None]:
        """The sum of the rows, its gradient in ``x``, and its Hessian in ``x`` or the basis."""
        state = self.forward(x)
        chain = self.chain(state) if self.heads and pick is not SLOPES else None
        lifted = basis if chain is None or basis is None else chain @ basis

        def swept(stage: RowKernel, pick: Pick, cotangent: Vector | None) -> tuple:
            program = pick(stage.region)
            return stage.accumulate(program, state.s, state.signals[stage], cotangent, lifted)

        total, gradient, hessian = swept(self.top, pick, weights)
        hessians, direct = [hessian], []
        for head, stage in reversed(self.heads.items()):
            cotangent = gradient[self.slices[head]]
            if isinstance(stage, RowKernel):
                _, more, hessian = swept(stage, BENDS if pick is BENDS else SLOPES, cotangent)
                gradient = gradient + more
                hessians.append(hessian)
                continue
            cotangent = cotangent.reshape(self.shapes[head])
            gradient[: x.size] += stage.pullback(x, cotangent)
            if pick is BENDS:
                products = stage.curvature(x, cotangent, basis)
                direct.append(sparse.csr_array(products) if basis is None else basis.T @ products)
        if pick is SLOPES:
            return total, gradient[: x.size], None
        hessian = _added([part for part in hessians if part is not None])
        if chain is not None and basis is None:
            hessian = chain.T @ (hessian @ chain)
        return total, gradient[: x.size], _added([hessian, *direct])


def _added(matrices: list[Matrix | Sparse]) -> Matrix | Sparse:
    return sum(matrices[1:], matrices[0])
