"""An elementwise expression as a constant plus multiples of other variables."""

from collections.abc import Iterable
from math import inf, prod

import pytensor.scalar as ps
from pytensor.graph.basic import Variable

from ppmle.graph.analysis.nodes import is_real, number, scalar_op

type LinearForm = tuple[float, dict[Variable, float]]


def linear_form(variable: Variable, depth: int = 8) -> LinearForm:
    """The variable as a constant plus multiples of other variables."""
    if (value := number(variable)) is not None:
        return value, {}
    if depth and (parts := _weighted_parts(variable)):
        return combine((weight, linear_form(part, depth - 1)) for weight, part in parts)
    return 0.0, {variable: 1.0}


def combine(forms: Iterable[tuple[float, LinearForm]]) -> LinearForm:
    """A weighted sum of linear forms."""
    constant, atoms = 0.0, dict[Variable, float]()
    for weight, (shift, parts) in forms:
        constant += weight * shift
        for atom, factor in parts.items():
            atoms[atom] = atoms.get(atom, 0.0) + weight * factor
    return constant, {atom: factor for atom, factor in atoms.items() if factor}


def _weighted_parts(variable: Variable) -> list[tuple[float, Variable]]:
    op = scalar_op(variable)
    inputs = variable.owner.inputs if op else []
    match op:
        case ps.Add():
            return [(1.0, term) for term in inputs]
        case ps.Sub():
            return [(1.0, inputs[0]), (-1.0, inputs[1])]
        case ps.Neg():
            return [(-1.0, inputs[0])]
        case ps.Cast() if is_real(variable):
            return [(1.0, inputs[0])]
        case ps.TrueDiv() if divisor := number(inputs[1]):
            return [(1 / divisor, inputs[0])]
        case ps.Mul():
            values = [number(factor) for factor in inputs]
            scales = [value for value in values if value is not None]
            if len(scales) == len(inputs) - 1 and all(0 < abs(scale) < inf for scale in scales):
                return [(prod(scales), inputs[values.index(None)])]
    return []
