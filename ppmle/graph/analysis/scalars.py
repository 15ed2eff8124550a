"""The elementwise top of a graph as a graph on scalars, which is the same function in every row."""

from collections.abc import Callable, Container
from functools import cache, reduce

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.math import All

from ppmle.graph.analysis.nodes import is_padding, number, operands, scalar_op, working_dtype

# The scalar that stands for each array.
type ScalarInputs = dict[Variable, Variable]


class NotByRows(Exception):
    """The graph is not an elementwise function of its inputs."""


def scalar_graph(
    output: Variable,
    varying: Container[Variable],
    table_for: Callable[[Variable], ScalarInputs | None],
    *,
    operands_of: Callable[[Variable], list[Variable]] = lambda variable: variable.owner.inputs,
    simplify: Callable[[Variable], Variable] = lambda scalar: scalar,
) -> Variable:
    """One row of the output.

    An array for which ``table_for`` gives a table becomes an input, and is entered in that table.
    Single numbers that are not ``varying`` become constants.
    """

    @cache
    def convert(variable: Variable) -> Variable:
        dtype = working_dtype(variable)
        if variable not in varying and (value := number(variable)) is not None:
            return pt.constant(value, dtype=dtype)
        if (table := table_for(variable)) is not None:
            return table.setdefault(variable, pt.scalar(dtype=dtype))
        if is_padding(variable):
            return convert(variable.owner.inputs[0])
        if dtype == "bool" and (checks := operands(variable, (All, MakeVector))):
            # A check on all the rows fails in the rows at fault, which gives the same sum.
            return reduce(pt.and_, map(convert, checks))
        if scalar_op(variable) is None:
            raise NotByRows
        inputs = map(convert, operands_of(variable))
        return simplify(variable.owner.op(*inputs, return_list=True)[variable.index])

    return convert(output)
