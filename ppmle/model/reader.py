"""Reads a PyMC model into graphs of one coordinate vector and fixed data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.basic import Variable

from ppmle.arrays import Array, Vector
from ppmle.model import snapshot
from ppmle.model.bounds import BoundsArgument
from ppmle.model.graph.program import Values, evaluate
from ppmle.model.graph.reading import rebuild, value_range
from ppmle.model.graph.stabilise import stabilise
from ppmle.model.layout import Field
from ppmle.model.roles import Roles, assign_roles
from ppmle.model.space import Parameter, Space
from ppmle.model.supports import SupportReader
from ppmle.model.terms import Term, as_tensors, log_density, without_randomness


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """A model as it stood when read. Later changes to it, or to its ``pm.Data``, have no effect."""

    model: pm.Model
    roles: Roles
    space: Space
    # PyMC's initial point on the natural scale. It need not be in the support.
    initial: Vector
    # What each random variable and large constant of the model becomes in our graphs.
    substitutes: Mapping[Variable, Variable]
    coords: Mapping[str, Any]
    deterministics: Mapping[str, Variable]

    @property
    def data(self) -> Values:
        """The value of every graph input other than the coordinates."""
        return self.space.data

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(self.term(variable) for variable in self.roles.terms)

    @property
    def nobs(self) -> int | None:
        counts = [term.nobs for term in self.terms if term.name not in self.space.slices]
        return None if None in counts else sum(count or 0 for count in counts)

    def express(self, variables: Sequence[Variable]) -> list[Variable]:
        """Expressions of the model's variables as graphs of the coordinates and the data."""
        return stabilise(as_tensors(rebuild(variables, replace=self.substitutes)))

    def field(self, name: str, shape: Sequence[int]) -> Field:
        """The labels of an array that has the dims of this variable of the model."""
        return Field.of(name, shape, self.model.named_vars_to_dims.get(name, ()), self.coords)

    def range_of(self, name: str) -> tuple[float, float]:
        """Bounds that a Deterministic keeps whatever the parameters are, as its form shows."""
        return value_range(self.express([self.deterministics[name]])[0])

    def prior_name(self, name: str) -> str:
        """The family of a free variable's prior, as PyMC prints it."""
        op = self.model[name].owner.op
        return getattr(op, "_print_name", [str(getattr(op, "name", "own"))])[0]

    def term(self, variable: Variable) -> Term:
        """The log density of an observed variable, a Potential, or a parameter's prior."""
        name = variable.name
        if variable not in self.model.rvs_to_values:
            logp = without_randomness(name, self.express([variable])[0])
            return Term(name, logp, self._shape(logp), None)
        node = variable.owner
        inputs = rebuild(node.inputs, replace=self.substitutes)
        distribution = node.clone_with_new_inputs(inputs, strict=False).outputs[variable.index]
        valued = node.outputs if isinstance(node.op, PartialObservedRV) else [variable]
        logp = log_density(name, distribution, [self.substitutes[rv] for rv in valued])
        if name in self.space.slices or isinstance(node.op, PartialObservedRV):
            shape = self._shape(logp)
        else:
            shape = np.shape(self.data[self._input(variable)])[: logp.ndim]
        if variable not in self.model.observed_RVs:
            return Term(name, logp, shape, distribution)
        observed = self._input(variable)
        return Term(name, logp, shape, distribution, observed, np.shape(self.data[observed]))

    def with_data(self, changes: Values) -> "ModelGraph":
        """The same graphs on other data of the same shapes, such as a simulated response."""
        changed = replace(self, space=replace(self.space, data={**self.data, **changes}))
        vars(changed)["terms"] = self.terms
        return changed

    @cached_property
    def anchor(self) -> Vector:
        """Some point in the box, for working out shapes."""
        return _inside(*self.space.box)

    def _input(self, rv: Variable) -> Variable:
        substitute = self.substitutes[rv]
        return substitute.owner.inputs[0] if substitute.owner else substitute

    def _shape(self, graph: Variable) -> tuple[int, ...]:
        if None not in graph.type.shape:
            return graph.type.shape
        return np.shape(evaluate([graph], self.space.values(self.anchor))[0])


def read_model(
    model: pm.Model,
    *,
    likelihood: Any = None,
    bounds: Mapping[Any, Any] | None = None,
    priors: Sequence[str] = (),
) -> ModelGraph:
    """Read a model, leaving it unchanged.

    ``priors`` names free variables whose densities join the terms, as those of random effects do.
    """
    roles = assign_roles(model, likelihood, priors)
    data, substitutes = snapshot.take_data(model)
    starts = snapshot.initial_values(model, data)

    def express(variables: list[Variable]) -> list[Variable]:
        return as_tensors(rebuild(variables, replace=substitutes))

    def stand_in(rv: Variable, value: Array) -> None:
        symbol = _symbol(rv.name, rv.type.dtype, _static(rv, value.shape))
        data[symbol] = value
        substitutes[rv] = typed_as(rv, symbol)

    for rv in model.observed_RVs:
        stand_in(rv, np.asarray(evaluate(express([model.rvs_to_values[rv]]), data)[0]))
    for rv in roles.uninformed:
        is_real = rv.type.dtype.startswith("float")
        stand_in(rv, np.full(starts[rv].shape, np.nan if is_real else 0))

    coords = dict(model.coords)
    fields = [
        Field.of(rv.name, starts[rv].shape, model.named_vars_to_dims.get(rv.name, ()), coords)
        for rv in roles.parameters
    ]
    requested = BoundsArgument(bounds or {}, fields)
    parameters: list[Parameter] = []
    known = dict(data)
    for rv, field in zip(roles.parameters, fields, strict=True):
        reader = SupportReader(express, known, [p.coordinates for p in parameters])
        with np.errstate(all="ignore"):
            chart = reader.chart(rv, model.rvs_to_transforms[rv], starts[rv])
        chart = requested.apply(field, chart)
        symbol = _symbol(rv.name, "float64", chart.box[0].shape)
        natural = chart.natural(symbol)
        known[symbol] = _inside(*chart.box)
        substitutes[rv] = typed_as(rv, natural)
        parameters.append(Parameter(field, chart, symbol, natural))

    initial = np.concatenate([starts[rv].ravel() for rv in roles.parameters])
    deterministics = {variable.name: variable for variable in model.deterministics}
    space = Space(tuple(parameters), data)
    return ModelGraph(model, roles, space, initial, substitutes, coords, deterministics)


def _symbol(name: str, dtype: str, shape: tuple[int | None, ...]) -> Variable:
    # pt.tensor would try to read the name as a dtype, and fail on ones like "1|group".
    return pt.TensorType(dtype, shape)(name)


def _inside(lower: Array, upper: Array) -> Array:
    with np.errstate(invalid="ignore"):
        one_sided = np.where(np.isfinite(lower), lower + 1, np.minimum(upper - 1, 0))
        return np.where(np.isfinite(lower + upper), (lower + upper) / 2, one_sided)


def _static(rv: Variable, shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """Data keep the lengths that the model knows, so that the same graph can take new data."""
    return tuple(n if n == m else None for n, m in zip(rv.type.shape, shape, strict=True))


def typed_as(rv: Variable, value: Variable) -> Variable:
    if hasattr(rv.type, "dims"):
        # Importing xtensor is slow, and only a model that has loaded it gets here.
        from pytensor.xtensor import as_xtensor

        return as_xtensor(value, dims=rv.type.dims)
    return value if rv.type.is_super(value.type) else pt.specify_shape(value, rv.type.shape)
