"""Reads a joint log density as minus half a sum of squares, plus a rest that holds no latent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from ppmle.arrays import Indices, Sparse, Vector, irregular, replaced, times_weights
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import linear_form
from ppmle.graph.analysis.nodes import number, operands
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values
from ppmle.graph.rebuilding import rebuild
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.likelihood.marginal.gaussian.polynomials import (
    Factors,
    Monomial,
    NotPolynomial,
    Polynomial,
    expanded,
)
from ppmle.likelihood.marginal.gaussian.residuals import Column, Residuals
from ppmle.likelihood.marginal.joint_term import JointTerm
from ppmle.likelihood.marginal.rowwise import JointRowTerm
from ppmle.likelihood.rowwise.affine import scale_rows

# The latents of one colour are one factor. Their numbers come after those of any parameter.
_FIRST_COLOUR = 2**20


class Coefficients(NamedTuple):
    """All that the parameters set. ``factors`` ends in 1 and then the reciprocals, reversed."""

    factors: Vector
    monomials: Vector
    rest: float


class SumOfSquares:
    """Each residual is linear in the latents, and in some monomials of the parameters.

    So the information in the latents is a fixed matrix times the products of those monomials.
    ``earlier`` is that of the same model on other data, whose graphs may serve again.
    """

    def __init__(
        self,
        terms: Sequence[JointRowTerm],
        plan: Elimination,
        values: Values,
        earlier: "SumOfSquares | None",
    ) -> None:
        factors, numbers = Factors(), dict[Monomial, int]()
        columns = [list(_columns(term, factors, numbers, values)) for term in terms]
        pairs = zip(columns, terms, strict=True)
        self.residuals = [Residuals(own, term.graphs.n_rows) for own, term in pairs if own]
        self._n_factors, degree = factors.size, max(1, *map(len, numbers))
        self._members = np.array([[*m, *[factors.size] * (degree - len(m))] for m in numbers])
        self._pairs, self._slots, self._products = self._cross_products(plan)
        # A slot off the diagonal stands for two entries.
        shares = replaced(np.ones(plan.size), plan.diagonal, 0.5)[self._slots]
        self._n_slots, self._by_pair = plan.size, scale_rows(self._products, shares).T.tocsr()
        self._arrays, space = list(factors.starts), terms[0].split.space
        rests = [_rest(term) for term in terms]
        if earlier and earlier._arrays == self._arrays:
            self._function: GraphFunction = earlier._function.with_data(space.data)
        else:
            graph = joined([*self._arrays, *rests])
            self._function = GraphFunction(graph, space, terms[0].split.backend)
        self._counts = np.concatenate(list(map(_counts, terms, rests)))
        self._latents = np.zeros(space.size)

    def _cross_products(self, plan: Elimination) -> tuple[Indices, Indices, Sparse]:
        """The pairs of monomials that occur, the slots that do, and the matrix between them."""
        parts = zip(*(part for own in self.residuals for part in own.cross_products()), strict=True)
        latents, monomials, entries = (np.concatenate(part, axis=-1) for part in parts)
        count = len(self._members)
        pairs, columns = _renumbered(monomials.max(axis=0) * count + monomials.min(axis=0))
        slots, rows = _renumbered(plan.slots(*latents))
        products = sparse.csr_array((entries, (rows, columns)), (slots.size, pairs.size))
        return np.array(np.divmod(pairs, count)), slots, products

    def coefficients(self, x: Vector) -> Coefficients:
        values = self._function.value(self._point(x))
        own, rests = values[: self._n_factors], values[self._n_factors :]
        factors = np.concatenate([own, [1.0], 1 / own[::-1]])
        rest = float(times_weights(rests, self._counts).sum())
        return Coefficients(factors, factors[self._members].prod(axis=1), rest)

    def is_regular(self, x: Vector) -> bool:
        """Whether all that the parameters set is finite, and has finite slopes."""
        at = self.coefficients(x)
        slopes = self.gradient(
            x, at, irregular(at.monomials.size), np.zeros(self._pairs.shape[1]), 1.0
        )
        return bool(np.isfinite(at.rest + at.monomials.sum() + slopes.sum()))

    def products(self, monomials: Vector) -> Vector:
        """All that the information in the latents depends on."""
        return monomials[self._pairs].prod(axis=0)

    def information(self, products: Vector) -> Vector:
        slots = np.zeros(self._n_slots)
        slots[self._slots] = self._products @ products
        return slots

    def traces(self, inverse: Vector) -> Vector:
        """The gradient of ½ log det H in the products, from the slots of H⁻¹."""
        return self._by_pair @ inverse[self._slots]

    def gradient(
        self, x: Vector, at: Coefficients, by_monomial: Vector, by_product: Vector, by_rest: float
    ) -> Vector:
        """That of a function with these slopes in the monomials, their products and the rest."""
        by_monomial, by_factor = by_monomial.copy(), np.zeros(at.factors.size)
        np.add.at(by_monomial, self._pairs, by_product * at.monomials[self._pairs[::-1]])
        members = at.factors[self._members]
        for k, own in enumerate(self._members.T):
            np.add.at(by_factor, own, by_monomial * np.delete(members, k, axis=1).prod(axis=1))
        count = self._n_factors
        by_reciprocal = times_weights(-(at.factors[:count:-1] ** 2), by_factor[:count:-1])
        cotangent = np.append(by_factor[:count] + by_reciprocal, by_rest * self._counts)
        return self._function.pullback(self._point(x), cotangent)[: x.size]

    def _point(self, x: Vector) -> Vector:
        """The latents may lend their shapes."""
        return np.append(x, self._latents[x.size :])


@np.errstate(all="ignore")
def sum_of_squares(
    terms: Sequence[JointTerm], plan: Elimination, values: Values, earlier: SumOfSquares | None
) -> SumOfSquares | None:
    """None unless every term has that form, with residuals that are short polynomials."""
    by_rows = [term for term in terms if isinstance(term, JointRowTerm) and _curvature(term) > 0]
    if len(by_rows) < len(terms):
        return None
    try:
        return SumOfSquares(by_rows, plan, values, earlier)
    except (NotPolynomial, *IMPOSSIBLE):
        return None


def _curvature(term: JointRowTerm) -> float:
    """The c of a row that is -c η² / 2 plus a rest without its predictor η. Otherwise NaN."""
    row, [predictor, *others] = term.region.row, term.region.symbols
    moving = dependents([row], [predictor], by_shape=False)

    def multiple(variable: Variable) -> float:
        if variable not in moving:
            return 0.0
        base, *exponent = operands(variable, (ps.Sqr, ps.Pow)) or [None]
        if base is predictor and [number(e) for e in exponent] in ([], [2]):
            return 1.0
        if parts := operands(variable, ps.Second):
            return multiple(parts[1])
        if (parts := operands(variable, ps.Switch)) and parts[0] not in moving:
            possible = [branch for branch in parts[1:] if number(branch) != -np.inf]
            return multiple(possible[0]) if len(possible) == 1 else np.nan
        parts_of = linear_form(variable)[1]
        if variable in parts_of:
            return np.nan
        return sum(weight * multiple(part) for part, weight in parts_of.items())

    return np.nan if others else -2 * multiple(row)


def _columns(
    term: JointRowTerm, factors: Factors, numbers: dict[Monomial, int], values: Values
) -> Iterator[Column]:
    """Those of its residuals. Any new monomial of the parameters is added to ``numbers``."""
    inner, shape = term.graphs.inner, term.graphs.shape
    seeds = {colour: term.seeds(colour) for colour in term.columns_of}
    latents: dict[Variable, Polynomial] = {
        s: {(_FIRST_COLOUR + c,): seeds[c][k] for c in seeds} for k, s in enumerate(inner)
    }
    [predictor] = term.region.predictors
    polynomial = expanded(predictor, latents, list(term.split.outer.inputs), factors, values)
    scale = np.sqrt(_curvature(term) * (1.0 if term.weights is None else term.weights))
    for monomial, array in polynomial.items():
        entries, latent = np.broadcast_to(array, shape).ravel() * scale, np.array(-1)
        if not np.isfinite(entries.sum()):
            raise NotPolynomial
        if monomial and (colour := monomial[-1] - _FIRST_COLOUR) >= 0:
            members, monomial = np.flatnonzero(term.colours == colour), monomial[:-1]
            by_row = term.latents[term.columns_of[colour][0]]
            latent = members.reshape(()) if members.size == 1 else by_row
        yield Column(numbers.setdefault(monomial, len(numbers)), latent, entries)


def _rest(term: JointRowTerm) -> Variable:
    """The rows where the predictor is zero: one number, if that is the same for them all."""
    region = term.region
    arrays = {s: term.graphs.flat(v) for v, s in (region.passives | region.data).items()}
    zero = pt.constant(0.0, dtype="float64")
    [row] = rebuild([region.row], lambda node: operands(node.outputs[0], ps.Second)[1:] or None)
    return rebuild([row], replace={region.symbols[0]: zero, **arrays})[0]


def _counts(term: JointRowTerm, rest: Variable) -> Vector:
    """How many times each element of the rest counts."""
    counts = np.ones(term.graphs.n_rows) if term.weights is None else term.weights
    return counts if rest.ndim else counts.sum(keepdims=True)


def _renumbered(labels: Indices) -> tuple[Indices, Indices]:
    """``np.unique`` with its inverse, without a sort."""
    is_used = np.bincount(labels) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[labels]
