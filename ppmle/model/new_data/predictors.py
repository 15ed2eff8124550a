"""How a ``pm.Data`` enters a model: as numbers, as categories, or as the codes of random groups."""

from collections.abc import Collection, Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Variable
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, indices_from_subtensor

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on, made_by
from ppmle.graph.analysis.nodes import REARRANGING, nodes_of
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rewrites.floats import float_symbols, with_floats
from ppmle.model import families
from ppmle.model.families import has_user_defined_part
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term

_COPYING = (*REARRANGING, TypeCastingOp, ps.Cast)
# A cut such as ``x > 0`` can pick elements too, but that does not make codes of x.
_KEEPING_CODES = (*_COPYING, ps.Add, ps.Sub, ps.Mul, ps.Minimum)


def arguments_of(term: Term) -> list[Variable]:
    """The arguments of a response's distribution, or its density if that is the user's own."""
    distribution, _ = families.plain_distribution(term.distribution)
    is_own = has_user_defined_part(distribution)
    return [term.logp] if is_own else families.arguments(distribution)


def is_stepwise(outputs: Sequence[Variable], data: Collection[Variable]) -> bool:
    """Whether the data enter, but only through steps such as ``age > 65``, which have no slope."""
    symbols = float_symbols(data)
    graphs = [with_floats(output, symbols) for output in outputs]
    # What could not take floats is not known to be a step.
    if depends_on(graphs, data) or not depends_on(graphs, symbols.values()):
        return False
    return not depends_on(graphs, symbols.values(), smoothly=True)


def is_index(graph: ModelGraph, variable: Variable) -> bool:
    """Whether the data are codes that pick elements, as in ``effect[group]``."""
    outputs = [term.logp for term in graph.terms]
    return _is_whole(graph.data[variable]) and bool(_lookups(outputs, variable))


def holds_categories(graph: ModelGraph, variable: Variable, outputs: Sequence[Variable]) -> bool:
    """Whether the data are codes, or whole numbers of which the graphs ask only what they equal."""
    copies = made_by(outputs, variable, _COPYING)
    compared = (node.inputs for node in nodes_of(outputs, (ps.EQ, ps.NEQ)))
    if any(not copies.isdisjoint(pair) for pair in compared) and is_stepwise(outputs, [variable]):
        return _is_whole(graph.data[variable])
    return is_index(graph, variable)


def require_codes(graph: ModelGraph, variable: Variable, values: Array, argument: str) -> None:
    least = min(np.min(graph.data[variable]), 0)
    if not (_is_whole(values) and values.min() >= least) and is_index(graph, variable):
        raise ModelError(
            f"{argument}: {variable.name} picks elements, so it needs whole numbers from 0."
        )


def code_labels(graph: ModelGraph, variable: Variable, codes: Array) -> list:
    """The coords of the elements that these codes pick, if all that they pick from agree."""
    found = set()
    # Data that are shifted first, as codes from 1 are, do not pick the element of their number.
    for array, axis in _lookups([term.logp for term in graph.terms], variable, _COPYING):
        [shape] = evaluate([array.shape], graph.at_anchor)
        fields = (p.field for p in graph.space.parameters_in([array]))
        found |= {tuple(f.coords[axis]) for f in fields if f.shape == tuple(shape)}
    if len(found) != 1 or len(set(labels := found.pop())) < len(labels):
        return codes.tolist()
    return [labels[code] for code in codes]


def effects_picked(graph: ModelGraph, variable: Variable, effects: Collection[str]) -> set[str]:
    """The random effects whose groups the data name, by codes or by a matrix of dummies."""
    outputs = [term.logp for term in graph.terms]
    lookups = _lookups(outputs, variable)
    shapes = evaluate([array.shape for array, _ in lookups], graph.at_anchor)
    # In u[subject, condition], the groups lie along the longer axis.
    picked = {a for (a, axis), s in zip(lookups, shapes, strict=True) if axis == np.argmax(s)}
    copies = made_by(outputs, variable, _COPYING)
    for node in nodes_of(outputs, Dot):
        if not copies.isdisjoint(node.inputs):
            picked.update(node.inputs)
    return {p.name for p in graph.space.parameters_in(picked)}.intersection(effects)


def _lookups(
    outputs: Sequence[Variable], variable: Variable, through: tuple[type, ...] = _KEEPING_CODES
) -> list[tuple[Variable, int]]:
    """Each array that the data pick from, with the axis."""
    codes, found = made_by(outputs, variable, through), []
    for node in nodes_of(outputs, AdvancedSubtensor):
        if not codes.isdisjoint(node.inputs[1:]):
            indices = indices_from_subtensor(node.inputs[1:], node.op.idx_list)
            own = (isinstance(index, Variable) and index in codes for index in indices)
            found += [(node.inputs[0], axis) for axis, is_own in enumerate(own) if is_own]
    return found


def _is_whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and np.all(values == np.round(values)))
