"""A model's Deterministics as functions of the coordinates of its fit."""

from ppmle.errors import ModelError
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Field
from ppmle.model.roles import free_variables_in
from ppmle.problem.latent.modes import at_modes
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing


def deterministic(problem: Problem, name: str) -> tuple[Field, VectorFunction]:
    """A Deterministic of the model, with its labels. Any latents in it are at their modes."""
    graph, space = problem.graph, problem.space
    variable = graph.deterministics[name]
    used = [rv.name for rv in free_variables_in(graph.model, [variable])]
    if unknown := [other for other in used if other not in graph.space.slices]:
        raise ModelError(f"{name} depends on {listing(unknown)}, of which the fit has no estimate.")
    if any(other not in space.slices for other in used):
        at_mode = at_modes(problem, variable)
        return graph.field(name, at_mode.shape), at_mode
    function = GraphFunction(graph.express([variable])[0], space)
    return graph.field(name, function.array(problem.box.centre).shape), function
