"""An array of the graph as a polynomial in a few numbers, with arrays of data as coefficients.

``(y - X @ b - tau * z[group]) / sigma`` is one in ``b``, ``tau``, ``1 / sigma`` and the latents.
Its coefficients never change, so their cross-products are needed only once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, product
from math import prod
from operator import add

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import is_affine, is_product, summands
from ppmle.graph.analysis.nodes import core_op, is_matrix_product, is_real
from ppmle.graph.evaluation.program import Program, Values, evaluate

# The numbers of its factors, in order. ``~k`` stands for the reciprocal of factor k.
type Monomial = tuple[int, ...]
type Polynomial = dict[Monomial, Array]

# Past this many monomials, or numbers in their coefficients, a pass over the rows is the cheaper.
_MOST_MONOMIALS, _MOST_CELLS = 256, 2**25


class NotPolynomial(Exception):
    """The array is no polynomial, or none that is short enough to be of use."""


class Factors:
    """The arrays that the parameters set, whose elements are numbered end to end from 0."""

    def __init__(self) -> None:
        self.starts: dict[Variable, int] = {}
        self.size = 0

    def elements(self, variable: Variable, shape: tuple[int, ...]) -> Polynomial:
        _require_few(size := prod(shape), size)
        if variable not in self.starts:
            self.starts[variable], self.size = self.size, self.size + size
        start = self.starts[variable]
        return {(start + k,): unit.reshape(shape) for k, unit in enumerate(np.eye(size))}


def expanded(
    output: Variable,
    seeds: Mapping[Variable, Polynomial],
    parameters: Sequence[Variable],
    factors: Factors,
    values: Values,
) -> Polynomial:
    """The output, given the polynomial of each latent. ``values`` has any value of every root."""
    random = dependents([output], seeds, by_shape=False)
    varying = dependents([output], [*seeds, *parameters], by_shape=False)
    nodes = [node for node in toposort([output]) if node.outputs[0] in varying]
    wanted = list(dict.fromkeys([output, *(v for node in nodes for v in node.inputs)]))
    known = dict(zip(wanted, evaluate(wanted, values), strict=True))
    # How many monomials each would have. What cannot be expanded has one for each element.
    counts = {variable: np.size(known[variable]) for variable in wanted if variable in varying}
    is_expanded = set(random)
    for node in nodes:
        if node.outputs[0] not in random and _is_multilinear(node, varying):
            own = (counts.get(node.inputs[k], 1) for k in _operands(node, varying))
            count = prod(own) if is_product(node) else sum(own)
            for variable in (v for v in node.outputs if count <= counts.get(v, 0)):
                counts[variable] = count
                is_expanded.add(variable)
    found = {symbol: _nonzero(polynomial) for symbol, polynomial in seeds.items()}
    uses = _uses(output, nodes, is_expanded, varying)

    def taken(variable: Variable) -> Polynomial:
        if variable not in varying:
            return {(): known[variable]}
        if variable not in is_expanded:
            return factors.elements(variable, np.shape(known[variable]))
        uses[variable] -= 1
        return found[variable] if uses[variable] else found.pop(variable)

    for node in nodes:
        if (variable := node.outputs[0]) in is_expanded and any(map(uses.get, node.outputs)):
            if not _is_multilinear(node, varying):
                raise NotPolynomial
            operands = {k: taken(node.inputs[k]) for k in _operands(node, varying)}
            if isinstance(core_op(node), ps.TrueDiv) and 1 in operands:
                if node.inputs[1] in random:
                    raise NotPolynomial
                operands[1] = _divisors(operands[1], node.inputs[1], known, factors)
            found[variable] = _applied(node, operands, known)
    return taken(output)


def _uses(
    output: Variable, nodes: list[Apply], is_expanded: set[Variable], varying: set[Variable]
) -> dict[Variable, int]:
    """How often each polynomial is read, so that none is made or kept for nothing."""
    uses = {output: 1}
    for node in reversed(nodes):
        if any(v in uses and v in is_expanded for v in node.outputs):
            for k in _operands(node, varying):
                uses[node.inputs[k]] = uses.get(node.inputs[k], 0) + 1
    return uses


def _is_multilinear(node: Apply, varying: set[Variable]) -> bool:
    multiplies = isinstance(core_op(node), ps.Mul | ps.TrueDiv) or is_matrix_product(node)
    is_plain = len(node.outputs) == 1 and is_real(node.outputs[0])
    return is_plain and (multiplies or is_affine(node, varying))


def _operands(node: Apply, varying: set[Variable]) -> Sequence[int]:
    """The inputs that are taken as polynomials. The others only say where, or by how much."""
    if is_product(node):
        return [k for k, variable in enumerate(node.inputs) if variable in varying]
    return summands(node)


def _divisors(
    polynomial: Polynomial, variable: Variable, known: Values, factors: Factors
) -> Polynomial:
    """Reciprocal monomials, with what to divide by for each: infinity where it has no part."""
    if not np.all(sum(array != 0 for array in polynomial.values()) == 1):
        polynomial = factors.elements(variable, np.shape(known[variable]))
    return {tuple(~k for k in m): np.where(a == 0, np.inf, a) for m, a in polynomial.items()}


def _applied(node: Apply, operands: dict[int, Polynomial], known: Values) -> Polynomial:
    result: Polynomial = {}
    shape, run = np.shape(known[node.outputs[0]]), _kernel(node, known)
    if is_product(node):
        for terms in _overlapping(node, list(operands.values()), shape):
            monomials, arrays = zip(*terms, strict=True)
            monomial = tuple(sorted(chain(*monomials)))
            array = run(dict(zip(operands, arrays, strict=True)))
            result[monomial] = result[monomial] + array if monomial in result else array
        return _nonzero(result)
    monomials = tuple(dict.fromkeys(chain(*operands.values())))
    _require_few(len(monomials), prod(shape))
    if isinstance(core_op(node), ps.Add):
        return {m: _sum((p[m] for p in operands.values() if m in p), shape) for m in monomials}
    zeros = {k: np.broadcast_to(0.0, np.shape(known[node.inputs[k]])) for k in operands}
    return _nonzero(
        {m: run({k: p.get(m, zeros[k]) for k, p in operands.items()}) for m in monomials}
    )


def _overlapping(
    node: Apply, polynomials: list[Polynomial], shape: tuple[int, ...]
) -> list[tuple[tuple[Monomial, Array], ...]]:
    """The choices of one term from each whose product may be nonzero.

    Of ``scales * effects``, element by element, that is one for each element and not its square.
    """
    terms = [list(polynomial.items()) for polynomial in polynomials]
    count, is_pair = prod(map(len, terms)), len(terms) == 2 and isinstance(core_op(node), ps.Mul)
    if not is_pair or count <= _MOST_MONOMIALS:
        _require_few(count, prod(shape))
        return list(product(*terms))
    _require_few(max(map(len, terms)), prod(shape))
    left, right = (
        np.array([np.broadcast_to(array != 0, shape) for _, array in own], dtype=np.float32)
        for own in terms
    )
    pairs = np.argwhere(left.reshape(len(left), -1) @ right.reshape(len(right), -1).T)
    _require_few(len(pairs), prod(shape))
    return [(terms[0][a], terms[1][b]) for a, b in pairs]


def _kernel(node: Apply, known: Values) -> Callable[[Mapping[int, Array]], Array]:
    """The node as a function of those inputs, by position, that differ from the known ones."""
    inputs = [variable.type() for variable in node.inputs]
    program = Program(inputs, node.clone_with_new_inputs(inputs).outputs)
    return lambda given: program(*(given.get(k, known[v]) for k, v in enumerate(node.inputs)))[0]


def _sum(arrays: Iterable[Array], shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(reduce(add, arrays), shape)


def _nonzero(polynomial: Polynomial) -> Polynomial:
    return {monomial: array for monomial, array in polynomial.items() if np.any(array)}


def _require_few(monomials: int, size: int) -> None:
    if monomials > _MOST_MONOMIALS or monomials * size > _MOST_CELLS:
        raise NotPolynomial
