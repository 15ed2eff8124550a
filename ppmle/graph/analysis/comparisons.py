"""Finds the comparisons in a log density that make support boundaries, kinks and steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.math import All

from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.nodes import is_padding, number, operands, scalar_op
from ppmle.graph.special import StopGradient


@dataclass(frozen=True)
class Nonsmoothness:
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
        if (
            variable.owner is None
            or isinstance(scalar_op(variable), StopGradient)
            or inequality_sides(variable)
        ):
            return []
        inputs = variable.owner.inputs[isinstance(scalar_op(variable), ps.Switch) :]
        return [x for x in inputs if x in varying]

    def margins(pairs: Iterable[tuple[Variable, Variable | None]]) -> list[Variable]:
        return [a if b is None else a - b for a, b in pairs if a in active or b in active]

    boundaries: list[Variable] = []
    kinks = {}
    for variable in walk([logp], value_inputs):
        inputs = variable.owner.inputs if variable.owner else []
        match scalar_op(variable):
            case ps.Switch() if (impossible := _impossible_branch(inputs)) is not None:
                boundaries += margins(_required(inputs[0], holds=impossible == 2))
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


def _impossible_branch(inputs: list[Variable]) -> int | None:
    return next((k for k in (1, 2) if number(inputs[k]) == -np.inf), None)


def inequality_sides(condition: Variable) -> list[Variable]:
    """The two sides of an inequality, larger first."""
    return operands(condition, (ps.GE, ps.GT)) or operands(condition, (ps.LE, ps.LT))[::-1]


def _required(condition: Variable, holds: bool) -> Iterator[tuple[Variable, Variable]]:
    """Pairs a ≥ b that must all hold for the condition to have this outcome."""
    if pair := inequality_sides(condition):
        yield (pair[0], pair[1]) if holds else (pair[1], pair[0])
    elif inner := operands(condition, ps.Invert):
        yield from _required(inner[0], not holds)
    elif is_padding(condition):
        yield from _required(condition.owner.inputs[0], holds)
    else:
        for part in operands(condition, (ps.AND, ps.Mul, All) if holds else ps.OR):
            yield from _required(part, holds)


def _compared(condition: Variable) -> Iterator[tuple[Variable, Variable]]:
    """Every inequality that has a say in a condition."""
    if pair := inequality_sides(condition):
        yield pair[0], pair[1]
    elif is_padding(condition) or operands(condition, (ps.AND, ps.OR, ps.Invert)):
        for part in condition.owner.inputs:
            yield from _compared(part)
