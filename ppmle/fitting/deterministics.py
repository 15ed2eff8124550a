"""A model's Deterministics as functions of the coordinates of its fit."""

from ppmle.errors import ModelError
from ppmle.fitting.problem import Problem
from ppmle.fitting.quantities import Quantity
from ppmle.likelihood.function import GraphFunction
from ppmle.model.layout import Field
from ppmle.model.roles import free_variables_in
from ppmle.wording import listing


def deterministic(problem: Problem, name: str) -> tuple[Field, Quantity]:
    """A Deterministic of the model, with its labels."""
    graph, space = problem.graph, problem.space
    variable = graph.deterministics[name]
    unknown = [rv.name for rv in free_variables_in(graph.model, [variable])]
    if unknown := [other for other in unknown if other not in space.slices]:
        raise ModelError(f"{name} depends on {listing(unknown)}, of which the fit has no estimate.")
    function = GraphFunction(graph.express([variable])[0], space)
    return graph.field(name, function.array(problem.box.centre).shape), function
