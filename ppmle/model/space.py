"""The parameters of a model as one vector of coordinates in a box."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices, Mask, Vector
from ppmle.graph.analysis.dependence import value_ancestors
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.evaluation.program import Program, Values
from ppmle.model.layout import Field, Layout
from ppmle.model.support import charts


@dataclass(frozen=True, eq=False)
class Parameter:
    """A free variable: ``natural`` is its value as a graph of the input ``coordinates``."""

    field: Field
    chart: charts.Chart
    coordinates: Variable
    natural: Variable
    # The prior's log density, where the chart may hold more than its support.
    prior: Variable | None = None

    @property
    def name(self) -> str:
        return self.field.name

    @property
    def is_plain(self) -> bool:
        """Whether each coordinate is one element."""
        return isinstance(self.chart, charts.Interval)


@dataclass(frozen=True, eq=False)
class Space:
    """Maps between a point ``x`` in the box and the flat vector of natural values.

    The two differ only for ordered, simplex, zero-sum and matrix variables, and for bounds
    that other parameters set.
    """

    parameters: tuple[Parameter, ...]
    data: Values

    @cached_property
    def layout(self) -> Layout:
        """The labels of the natural values."""
        return Layout(tuple(parameter.field for parameter in self.parameters))

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each variable's coordinates lie in ``x``."""
        ends = list(accumulate((p.chart.box[0].size for p in self.parameters), initial=0))
        return {p.name: slice(*ends[k : k + 2]) for k, p in enumerate(self.parameters)}

    @cached_property
    def inputs(self) -> dict[Variable, slice]:
        return {p.coordinates: self.slices[p.name] for p in self.parameters}

    @cached_property
    def box(self) -> tuple[Vector, Vector]:
        return _joined([parameter.chart.box for parameter in self.parameters])

    @cached_property
    def limits(self) -> tuple[Vector, Vector]:
        """The range of each natural element."""
        return _joined([parameter.chart.limits for parameter in self.parameters])

    @property
    def size(self) -> int:
        return self.box[0].size

    @cached_property
    def discrete(self) -> Mask:
        return self.mask(*(p.name for p in self.with_chart(charts.Integers)))

    @property
    def angles(self) -> tuple[str, ...]:
        """The names of the variables that wrap around."""
        return tuple(p.name for p in self.with_chart(charts.Angle))

    @cached_property
    def coordinate_of(self) -> Indices:
        """For each natural element, the coordinate that equals it, or -1."""
        index = np.full(self.layout.size, -1)
        for p in self.parameters:
            if p.is_plain:
                index[self.layout.slices[p.name]] = np.arange(self.size)[self.slices[p.name]]
        return index

    def mask(self, *names: str) -> Mask:
        """Marks the coordinates of these variables."""
        mask = np.zeros(self.size, dtype=bool)
        for name in names:
            mask[self.slices[name]] = True
        return mask

    def parameters_in(self, graphs: Iterable[Variable]) -> list[Parameter]:
        """Those whose values enter the graphs."""
        found = value_ancestors(graphs)
        return [p for p in self.parameters if p.coordinates in found]

    def periods_in(self, graphs: Iterable[Variable]) -> list[Parameter]:
        """Those inside a sine or cosine: periods and frequencies, and phases too."""
        angles = [node.inputs[0] for node in nodes_of(graphs, (ps.Sin, ps.Cos))]
        # The angles that chart a correlation matrix go only half way round.
        charted = self.with_chart(charts.CorrelationFactor)
        return [parameter for parameter in self.parameters_in(angles) if parameter not in charted]

    def with_chart(self, *kinds: type[charts.Chart]) -> list[Parameter]:
        return [p for p in self.parameters if isinstance(p.chart, kinds)]

    def parameter(self, name: str) -> Parameter:
        return self.parameters[self.layout.names.index(name)]

    def arguments(self, x: Array) -> list[Array]:
        """The point, or a stack of them, as values for the graph inputs, in their order."""
        stack = x.shape[:-1]
        return [x[..., at].reshape(stack + symbol.type.shape) for symbol, at in self.inputs.items()]

    def values(self, x: Vector) -> dict[Variable, Array]:
        """Everything that a graph of this model needs in order to be evaluated at ``x``."""
        return {**self.data, **dict(zip(self.inputs, self.arguments(x), strict=True))}

    def program(self, graphs: Sequence[Variable], *more: Variable) -> Program:
        """The graphs as a function of the ``arguments`` of a point, and of any more inputs."""
        data = {v: value for v, value in self.data.items() if v not in more}
        return Program([*self.inputs, *more], graphs).bind(data)

    def flat_values(self, program: Program, x: Vector) -> Vector:
        """The outputs of such a ``program`` at a point, end to end."""
        with np.errstate(all="ignore"):
            outputs = program(*self.arguments(x))
        return np.concatenate([np.empty(0), *map(np.ravel, outputs)])

    def natural(self, x: Vector) -> Vector:
        return self.flat_values(self._natural, x)

    def named(self, x: Vector) -> dict[str, Array]:
        return self.layout.split(self.natural(x))

    def coordinates(self, natural: Vector) -> Vector:
        """The point with these natural values. It is outside the box, or NaN, if they are."""
        values, known = self.layout.split(natural), dict(self.data)
        with np.errstate(all="ignore"):
            for p in self.parameters:
                known[p.coordinates] = p.chart.coordinates(values[p.name], known)
        return np.concatenate([np.ravel(known[symbol]) for symbol in self.inputs]).astype(float)

    @cached_property
    def _natural(self) -> Program:
        return self.program([p.natural for p in self.parameters])


def _joined(pairs: list[charts.Limits]) -> tuple[Vector, Vector]:
    lower, upper = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    return lower, upper
