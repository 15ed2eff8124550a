"""Elements of a free variable that the model replaces before it uses them."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import toposort

from ppmle.arrays import Mask, irregular
from ppmle.graph.analysis.linearity import WRITING
from ppmle.graph.analysis.nodes import core_op
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.reader import Declaration
from ppmle.model.roles import free_variables_in


@np.errstate(all="ignore")
def overwritten(declared: Declaration, name: str, idle: Mask) -> Mask:
    """Among elements with no effect, those that lose it to ``set_subtensor``, a switch or a mask.

    The others are in use, and only lack data, as a level with no rows does.
    """
    model, space = declared.model, declared.space
    parameter, copies = space.parameter(name), [model[name]]
    for node in toposort(declared.roles.terms):
        others = [variable for variable in node.inputs if variable not in copies]
        op, output = core_op(node), node.outputs[0]
        is_masking = isinstance(op, ps.Mul) and not free_variables_in(model, others)
        is_writing = isinstance(op, WRITING) and node.inputs[0] in copies
        if others != node.inputs and (is_masking or is_writing or isinstance(op, ps.Switch)):
            copies.append(output)
    found = np.zeros(idle.size, dtype=bool)
    if not (parameter.is_plain and copies[1:]):
        return found
    x, graphs = 1.5 + irregular(space.size), declared.express(copies[1:])
    moved = x.copy()
    moved[space.slices[name]] += idle
    for before, after in zip(*(evaluate(graphs, space.values(y)) for y in (x, moved)), strict=True):
        if np.shape(before) == parameter.field.shape:
            found |= idle & (before == after).ravel()
    return found
