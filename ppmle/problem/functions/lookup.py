"""A problem's parameters and Deterministics as functions of the coordinates, found by name."""

from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.vector_function import Coordinates, Differenced, Stacked, VectorFunction
from ppmle.model.labels import owner_of
from ppmle.model.layout import Field, Layout
from ppmle.model.space import Space
from ppmle.model.support.quantity_ranges import deterministic_range
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Quantity, random_quantity
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing, suggestion

# The size of the last probe's step, for a function that is defined only very near the centre.
_NEAR_CENTRE = 1e-4


class NaturalValues(Stacked):
    """The elements of all the parameters, with angles wrapped and whole numbers rounded."""

    def __init__(self, space: Space) -> None:
        super().__init__([natural_variable(space, name) for name in space.slices])
        self._space = space

    def value(self, x: Vector) -> Vector:
        return self._space.natural(x)


def natural_variable(space: Space, name: str) -> VectorFunction:
    """The elements of one parameter."""
    found = space.parameter(name)
    if found.is_plain:
        return Coordinates(np.arange(space.size)[space.slices[name]])
    return GraphFunction(found.natural, space)


def natural_curvature(space: Space, x: Vector, score: Vector) -> Matrix:
    """What to add to the information in the coordinates to get that of the natural elements.

    Away from a maximum the observed information depends on the scale, by the score times the
    curvature of the map between the two.
    """
    tied = Stacked([GraphFunction(p.natural, space) for p in space.parameters if not p.is_plain])
    own = np.setdiff1d(np.arange(space.size), space.coordinate_of)
    if not (own.size and np.isfinite(score[own]).all()):
        return np.zeros((x.size, x.size))
    return tied.hessian(x, np.linalg.lstsq(tied.jacobian(x)[:, own].T, score[own])[0])


class Lookup:
    """Looks up quantities in a problem. A solution lends its point and its standard errors."""

    def __init__(self, problem: Problem, solution: Solution | None = None) -> None:
        self.problem, self._solution = problem, solution
        self.known = [*problem.space.layout.names, *problem.declared.deterministics]
        self._variables: dict[str, Quantity] = {}
        self.unit = np.ones(problem.space.size) if solution is None else solution.units

    @cached_property
    def probes(self) -> list[Vector]:
        """Ordinary points, at some of which any sound function is defined. The best come first."""
        points = [*self.scattered_points, *self.ordered_points]
        if self._solution is None:
            return points
        box, x = self.problem.box, self._solution.point
        nearby = (box.interior(x) + move * self.unit for move in _irregular_moves(x.size))
        return [x, *map(box.clip, nearby), *points]

    @property
    def scattered_points(self) -> list[Vector]:
        """Points around the centre of the box, with no pattern among their coordinates."""
        return list(map(self.problem.box.constrain, _irregular_moves(self.problem.space.size)))

    @property
    def ordered_points(self) -> list[Vector]:
        """Points whose coordinates rise or fall in turn, all on one side of the centre."""
        ramp = np.linspace(0.2, 0.9, self.problem.space.size)
        return list(map(self.problem.box.constrain, [ramp, ramp[::-1], -ramp, _NEAR_CENTRE * ramp]))

    def variable(self, name: str) -> Quantity:
        """A parameter, or a Deterministic of the parameters alone."""
        if name in self._variables:
            return self._variables[name]
        space = self.problem.space
        if name in space.slices:
            where, (lower, upper) = space.layout.slices[name], space.limits
            limits = lower[where], upper[where]
            found = Quantity.of(space.layout[name], limits, natural_variable(space, name))
        else:
            field, function = deterministic(self.problem, name)
            ends = deterministic_range(self.problem.declared, name)
            found = Quantity.of(field, ends, self.smooth(function))
        return self._variables.setdefault(name, found)

    def locate(self, key: str, argument: str) -> tuple[str, Indices | None]:
        """The variable that a name or label belongs to, and the position that a label picks."""
        if (owner := owner_of(key, self.known)) is None:
            hint = suggestion(key, self.known)
            raise ModelError(f"{argument}: the model has no parameter {key!r}. {hint}")
        layout = Layout((self.variable(owner).variable,))
        return owner, None if key == owner else layout.locate(key, argument)

    def smooth(self, graph: GraphFunction) -> VectorFunction:
        """The graph with its exact derivatives, or with careful differences if it lacks any."""
        is_exact = graph.has_derivative(2)
        return graph if is_exact else Differenced(graph.value, graph.columns, self.unit)


def _irregular_moves(size: int) -> Matrix:
    """Three short moves, one to a row, in directions that are special to no function."""
    return 0.3 * np.cos(np.outer([2.4, 1.7, 0.9], 1 + np.arange(size)) + 1)


def deterministic(problem: Problem, name: str) -> tuple[Field, GraphFunction]:
    """The labels and the graph of a Deterministic of the parameters alone."""
    if is_random(problem, name):
        raise random_quantity(name)
    declared = problem.declared
    function = GraphFunction(declared.express([declared.deterministics[name]])[0], problem.space)
    return declared.field(name, function.array(problem.box.centre).shape), function


def is_random(problem: Problem, name: str) -> bool:
    """Whether this Deterministic depends on anything that is integrated out."""
    require_estimated(problem, name)
    return any(other not in problem.space.slices for other in problem.declared.free_names_in(name))


def require_estimated(problem: Problem, name: str) -> None:
    used = problem.declared.free_names_in(name)
    if unknown := [other for other in used if other not in problem.declared.space.slices]:
        raise ModelError(f"{name} depends on {listing(unknown)}, of which the fit has no estimate.")
