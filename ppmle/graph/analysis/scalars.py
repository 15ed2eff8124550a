"""The elementwise top of a graph as a graph on scalars, which is the same function in every row."""

from collections.abc import Callable, Container
from functools import cache, reduce

import pytensor.tensor as pt
from pytensor.graph import Variable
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
    is_predictor: Callable[[Variable], bool],
    is_within: Callable[[Variable], bool],
    operands_of: Callable[[Variable], list[Variable]] = lambda variable: variable.owner.inputs,
    simplify: Callable[[Variable], Variable] = lambda scalar: scalar,
) -> tuple[Variable, ScalarInputs, ScalarInputs, ScalarInputs]:
    """One row of the output, with its inputs: the predictors, others that vary, and the data.

    An array becomes an input if it is a predictor, or is not within the row's function. Single
    numbers that are not ``varying`` become constants.
    """
    predictors: ScalarInputs = {}
    passives: ScalarInputs = {}
    data: ScalarInputs = {}

    @cache
    def convert(variable: Variable) -> Variable:
        dtype = working_dtype(variable)
        if variable not in varying and (value := number(variable)) is not None:
            return pt.constant(value, dtype=dtype)
        if is_predictor(variable):
            return predictors.setdefault(variable, pt.scalar(dtype=dtype))
        if not is_within(variable):
            table = passives if variable in varying else data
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

    return convert(output), predictors, passives, data
