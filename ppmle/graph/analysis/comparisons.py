"""Finds the comparisons in a log density that make support boundaries, kinks and steps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.math import All

from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.nodes import is_padding, number, operands, scalar_op
from ppmle.graph.special import StopGradient


class Nonsmoothness(NamedTuple):
    """Where a log density is not smooth, as graphs that are zero there.

    The density is zero where one of ``boundaries`` is negative. ``kinks`` maps each variable that
    has two branches to the graphs whose signs choose between them. ``smooth_in`` are the sources
    in which there is a derivative at all.
    """

    boundaries: list[Variable]
    kinks: dict[Variable, list[Variable]]
    smooth_in: set[Variable]


def find_nonsmoothness(logp: Variable, sources: list[Variable]) -> Nonsmoothness:
    active = dependents([logp], sources, smoothly=True)
    varying = dependents([logp], sources)

    def value_inputs(variable: Variable) -> list[Variable]:
        """Inputs whose value passes on: neither a condition nor a constant held for safety."""
        node, op = variable.owner, scalar_op(variable)
        if node is None or isinstance(op, StopGradient) or inequality_sides(variable):
            return []
        inputs = node.inputs[1:] if isinstance(op, ps.Switch) else node.inputs
        return [x for x in inputs if x in varying]

    def margins(pairs: Iterable[Sequence[Variable | None]]) -> list[Variable]:
        return [a if b is None else a - b for a, b in pairs if a in active or b in active]

    boundaries: list[Variable] = []
    kinks = {}
    for variable in walk([logp], value_inputs):
        inputs = variable.owner.inputs if variable.owner else []
        match scalar_op(variable):
            case ps.Switch() if -np.inf in map(number, inputs[1:]):
                boundaries += margins(_required(inputs[0], holds=number(inputs[1]) != -np.inf))
            case ps.Switch():
                kinks[variable] = margins(_compared(inputs[0]))
            case ps.Abs() | ps.Sign():
                kinks[variable] = margins([(inputs[0], None)])
            case ps.Maximum() | ps.Minimum() | ps.Clip():
                kinks[variable] = margins((inputs[0], other) for other in inputs[1:])
            case ps.LogicalComparison():
                kinks[variable] = margins(_compared(variable))
    smooth_in = {x for x in sources if depends_on([logp], [x], smoothly=True)}
    return Nonsmoothness(boundaries, {v: found for v, found in kinks.items() if found}, smooth_in)


def inequality_sides(condition: Variable) -> list[Variable]:
    """The two sides of an inequality, larger first."""
    return operands(condition, (ps.GE, ps.GT)) or operands(condition, (ps.LE, ps.LT))[::-1]


def _required(condition: Variable, holds: bool) -> list[list[Variable]]:
    """Pairs a ≥ b that must all hold for the condition to have this outcome."""
    if pair := inequality_sides(condition):
        return [pair if holds else pair[::-1]]
    if inner := operands(condition, ps.Invert):
        return _required(inner[0], not holds)
    joining = (ps.AND, ps.Mul, All) if holds else ps.OR
    parts = condition.owner.inputs if is_padding(condition) else operands(condition, joining)
    return [pair for part in parts for pair in _required(part, holds)]


def _compared(condition: Variable) -> list[list[Variable]]:
    """Every inequality that has a say in a condition."""
    if pair := inequality_sides(condition):
        return [pair]
    if is_padding(condition) or operands(condition, (ps.AND, ps.OR, ps.Invert)):
        return [pair for part in condition.owner.inputs for pair in _compared(part)]
    return []
