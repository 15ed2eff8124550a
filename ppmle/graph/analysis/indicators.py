"""Recognises a log density that is only ever 0 or -inf, and reads its condition as inequalities."""

from functools import reduce

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph import Constant, Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Max, Min, Prod, Sum

from ppmle.graph.analysis.comparisons import inequality_sides
from ppmle.graph.analysis.nodes import REARRANGING, is_real, number, operands, stripped
from ppmle.graph.named_dims import as_tensors, has_named_dims

_COPYING = (DimShuffle, TypeCastingOp, ps.Identity, ps.Cast)
_CHOOSING = (ps.Switch, IfElse)
_LEVELS = (0.0, -np.inf)


def is_log_indicator(logp: Variable) -> bool:
    """Whether its form shows that each of its elements is 0 or -inf."""
    return _takes_only(_plain(logp), _LEVELS)


def _takes_only(graph: Variable, levels: tuple[float, float]) -> bool:
    """The levels are those of a truth value, or their logarithms."""
    graph, is_log = stripped(graph, (*_COPYING, *REARRANGING)), levels == _LEVELS
    if (value := number(graph)) is not None or isinstance(graph, Constant):
        return bool(np.isin(graph.data if value is None else value, levels).all())
    if is_log and (inner := operands(graph, ps.Log)):
        return _takes_only(inner[0], (1.0, 0.0))
    parts = operands(graph, _CHOOSING)[1:]
    parts = parts or operands(graph, (ps.Add, Sum) if is_log else (ps.Mul, Prod))
    if parts:
        return all(_takes_only(part, levels) for part in parts)
    return not is_log and graph.dtype == "bool"


def margins(logp: Variable) -> list[Variable] | None:
    """Graphs that are all positive where a constraint holds. None if it has no such form."""
    return _of_levels(_plain(logp), 0.0)


def _plain(logp: Variable) -> Variable:
    return as_tensors([logp])[0] if has_named_dims(logp) else logp


def _of_levels(graph: Variable, allowed: float) -> list[Variable] | None:
    graph = stripped(graph, _COPYING)
    if graph.dtype == "bool":
        return _of_condition(graph, holds=True)
    if number(graph) == allowed:
        return []
    if inner := operands(graph, ps.Log):
        return _of_levels(inner[0], 1.0)
    if parts := operands(graph, (ps.Add, Sum, ps.Mul, Prod)):
        return _joined([_of_levels(part, allowed) for part in parts])
    condition, *branches = operands(graph, _CHOOSING) or [graph]
    for k, branch in enumerate(branches):
        if number(branch) not in (None, allowed):
            rest = _of_levels(branches[1 - k], allowed)
            return _joined([_of_condition(condition, holds=bool(k)), rest])
    return None


def _of_condition(condition: Variable, *, holds: bool) -> list[Variable] | None:
    parts = _elementwise(condition, holds=holds)
    return None if parts is None else [each for part in parts for each in _without_extremes(part)]


def _elementwise(condition: Variable, *, holds: bool) -> list[Variable] | None:
    """Margins that broadcast as the condition does, but for any ``all`` on top of it."""
    if inner := operands(condition, (TypeCastingOp, ps.Identity, ps.Cast)):
        return _elementwise(inner[0], holds=holds) if inner[0].dtype == "bool" else None
    if inner := operands(condition, DimShuffle):
        return _elementwise(inner[0], holds=holds)
    if sides := inequality_sides(condition):
        larger, smaller = sides if holds else sides[::-1]
        return [larger - smaller] if is_real(larger) or is_real(smaller) else None
    if condition.dtype != "bool":
        return None
    if inner := operands(condition, ps.Invert):
        return _elementwise(inner[0], holds=not holds)
    if parts := operands(condition, (ps.AND, ps.Mul, All) if holds else (ps.OR, Any)):
        return _joined([_elementwise(part, holds=holds) for part in parts])
    # Either of two inequalities is enough. More involved alternatives have no single margin.
    parts = operands(condition, ps.OR if holds else ps.AND)
    if not parts or not all(map(inequality_sides, parts)):
        return None
    either = _joined([_elementwise(part, holds=holds) for part in parts])
    return either and [reduce(pt.maximum, either)]


def _without_extremes(margin: Variable) -> list[Variable]:
    """min(x) > a as x > a, and |x| < a as -a < x < a, which have no kinks."""
    larger, smaller = operands(margin, ps.Sub) or (margin, None)
    if smaller is None:
        return [margin]
    if not margin.ndim and (inner := operands(larger, Min)):
        return _without_extremes(inner[0] - smaller)
    if not margin.ndim and (inner := operands(smaller, Max)):
        return _without_extremes(larger - inner[0])
    if inner := operands(smaller, ps.Abs):
        return [larger - inner[0], larger + inner[0]]
    return [margin]


def _joined(parts: list[list[Variable] | None]) -> list[Variable] | None:
    return None if None in parts else [margin for part in parts for margin in part or ()]
