"""Reads a PyMC model into graphs of one coordinate vector and fixed data."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values, evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import building, new_input, rebuild, with_inputs_replaced
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.data.snapshot import SharedArray, Snapshot, take_snapshot, with_own_constants
from ppmle.model.families import covariance_order, family, is_black_box
from ppmle.model.layout import Field
from ppmle.model.restating.restated import RestatedModel
from ppmle.model.roles import Roles, assign_roles, free_variables_in, parents
from ppmle.model.space import Parameter, Space
from ppmle.model.support.supports import BoundsArgument, SupportReader
from ppmle.model.terms import Term, evaluable, log_density, row_shape


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a model declares apart from its rows of data: names, supports and Deterministics."""

    model: pm.Model
    roles: Roles
    space: Space
    # PyMC's initial point on the natural scale. It need not be in the support.
    initial: Vector
    # What each random variable and large constant of the model becomes in our graphs.
    substitutes: Mapping[Variable, Variable]
    coords: Mapping[str, Any]
    deterministics: Mapping[str, Variable]
    shared_arrays: tuple[SharedArray, ...] = ()
    # The latents whose distribution has no parameter, so that the estimates simply assume it.
    assumed: tuple[str, ...] = ()
    # Why a variable that could be either latent or a parameter was read as it was.
    remarks: tuple[str, ...] = ()

    @property
    def written(self) -> pm.Model:
        """The user's own model. ``model`` is another only if that had to be restated."""
        return self.model.written if isinstance(self.model, RestatedModel) else self.model

    @property
    def notes(self) -> tuple[str, ...]:
        """What a printed fit says of how the model was read."""
        changes = self.model.notes if isinstance(self.model, RestatedModel) else ()
        return *changes, *self.remarks

    def without_rows(self, deterministics: Collection[str]) -> "Declaration":
        """What holds for any other rows too, given the Deterministics that use none."""
        own = {field.name: getattr(self, field.name) for field in fields(Declaration)}
        own["deterministics"] = {name: self.deterministics[name] for name in deterministics}
        return Declaration(**own)

    def require_unchanged(self, purpose: str) -> None:
        """Refuse to go on if the user has edited an array that could not be copied."""
        for array in self.shared_arrays:
            if not array.is_intact:
                raise ModelError(
                    f"{purpose or 'This'} needs the data that were fitted, but "
                    f"{array.name or 'an array'} of shape {array.values.shape} has been changed "
                    "in place since. Fit again, or give the model a copy of an array that you "
                    "mean to change."
                )

    def free_names_in(self, deterministic: str) -> list[str]:
        """The free variables that a Deterministic is computed from."""
        variable = self.deterministics[deterministic]
        return [rv.name for rv in free_variables_in(self.model, [variable])]

    def express(self, variables: Sequence[Variable]) -> list[Variable]:
        """Expressions of the model's variables as graphs of the coordinates and the data."""
        graphs = stabilise(as_tensors(rebuild(variables, replace=self.substitutes)))
        return with_own_constants(graphs)

    def field(self, name: str, shape: Sequence[int]) -> Field:
        """The labels of an array that has the dims of this variable of the model."""
        return Field.of(name, shape, self.model.named_vars_to_dims.get(name, ()), self.coords)

    def prior_name(self, name: str) -> str:
        """The family of a free variable's prior, as PyMC prints it. It is only for messages."""
        op = self.model[name].owner.op
        return getattr(op, "_print_name", [str(getattr(op, "name", "own"))])[0]


@dataclass(frozen=True, eq=False)
class ModelGraph(Declaration):
    """A model with its rows, as read. Later changes to it, or to its data, have no effect."""

    # Terms that are already built, or that differ from those of ``roles``.
    given_terms: tuple[Term, ...] | None = None

    @property
    def data(self) -> Values:
        """The value of every graph input other than the coordinates."""
        return self.space.data

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The summands of the log-likelihood. Deriving them is slow, so it waits for a use."""
        if self.given_terms is not None:
            return self.given_terms
        return tuple(self.term(variable) for variable in self.roles.terms)

    @cached_property
    def nobs(self) -> int | None:
        # A front end that weights the rows inside the density says how many they stand for.
        counts = [
            getattr(self.model[term.name].tag, "total_weight", term.nobs)
            for term in self.terms
            if term.name not in self.space.slices
        ]
        return None if None in counts else sum(count or 0 for count in counts)

    @cached_property
    def has_black_box(self) -> bool:
        return any(is_black_box(node.op) for node in toposort(t.logp for t in self.terms))

    def term(self, variable: Variable) -> Term:
        """The log density of an observed variable, a Potential, or a parameter's prior."""
        name = variable.name
        if variable not in self.model.rvs_to_values:
            potential = evaluable(name, rebuild([variable], replace=self.substitutes))
            [logp] = with_own_constants(potential)
            return Term(name, logp, shape_of(logp, self.at_anchor), None)
        distribution, logp = _density(variable, self.substitutes)
        if variable not in self.model.observed_RVs:
            return Term(name, logp, shape_of(logp, self.at_anchor), distribution)
        substitute = self.substitutes[variable]
        observed = substitute.owner.inputs[0] if substitute.owner else substitute
        observed_shape = np.shape(self.data[observed])
        try:
            shape = shape_of(logp, self.at_anchor)
        except IMPOSSIBLE:  # The search may yet find a point at which it can be computed.
            shape = observed_shape[: logp.ndim]
        rows = row_shape(distribution, shape, observed_shape)
        logp = logp if rows == shape else logp.reshape(rows)
        return Term(name, logp, rows, distribution, observed, observed_shape)

    def with_data(self, changes: Values) -> "ModelGraph":
        """The same graphs on other data of the same shapes, such as a simulated response."""
        space = replace(self.space, data={**self.data, **changes})
        return replace(self, space=space, given_terms=self.terms)

    def with_terms_of(self, variables: Iterable[Variable]) -> "ModelGraph":
        """The graph whose terms are the log densities of these variables, derived again."""
        return replace(self, given_terms=tuple(map(self.term, variables)))

    @cached_property
    def anchor(self) -> Vector:
        """Some point in the box, for working out shapes."""
        return _inside(*self.space.box)

    @property
    def at_anchor(self) -> dict[Variable, Array]:
        """The inputs of a graph whose value, or shape, does not depend on the parameters."""
        return self.space.values(self.anchor)

    @cached_property
    def some_point(self) -> Vector:
        """PyMC's initial point if it is in the box, which makes it likelier to be possible."""
        point, (lower, upper) = self.space.coordinates(self.initial), self.space.box
        return np.where((lower < point) & (point < upper), point, self.anchor)

    @cached_property
    def generic_point(self) -> Vector:
        """A point in the box at which nothing vanishes or coincides by accident."""
        lower, upper = self.space.box
        share = np.random.default_rng(0).uniform(0.1, 0.4, lower.size)
        return self.anchor + share * np.minimum((upper - lower) / 2, 1)


def read_model(
    model: pm.Model,
    *,
    likelihood: Any = None,
    bounds: Mapping[Any, Any] | None = None,
    priors: Sequence[str] = (),
    snapshot: Snapshot | None = None,
) -> ModelGraph:
    """Read a model, leaving it unchanged.

    ``priors`` names free variables whose densities join the terms, as those of random effects do.
    Several readings of one model can share a ``snapshot``.
    """
    roles = assign_roles(model, likelihood, priors)
    snapshot = snapshot or take_snapshot(model)
    data, substitutes, starts = dict(snapshot.data), dict(snapshot.stand_ins), snapshot.starts

    def stand_in(rv: Variable, value: Array) -> None:
        # Data keep the lengths that the model knows, so that the same graph can take new data.
        shape = [n if n == m else None for n, m in zip(rv.type.shape, value.shape, strict=True)]
        symbol = new_input(rv.name, rv.type.dtype, shape)
        data[symbol] = value
        substitutes[rv] = typed_as(rv, symbol)

    for rv in model.observed_RVs:
        given = as_tensors(rebuild([model.rvs_to_values[rv]], replace=substitutes))
        stand_in(rv, np.asarray(evaluate(given, data)[0]))
    for rv in roles.uninformed:
        stand_in(rv, np.full(starts[rv].shape, np.nan if is_real(rv) else 0))

    coords = dict(model.coords)
    labelled = [
        Field.of(rv.name, starts[rv].shape, model.named_vars_to_dims.get(rv.name, ()), coords)
        for rv in roles.parameters
    ]
    requested = BoundsArgument(bounds or {}, labelled)
    parameters: list[Parameter] = []
    known = dict(data)
    for rv, field in zip(roles.parameters, labelled, strict=True):
        reader = SupportReader(substitutes, known, [p.coordinates for p in parameters], starts)
        with building(), np.errstate(all="ignore"):
            chart = reader.chart(rv, model.rvs_to_transforms[rv], starts[rv])
        chart = requested.apply(field, own := chart)
        symbol = new_input(rv.name, "float64", chart.box[0].shape)
        natural = chart.natural(symbol)
        known[symbol] = _inside(*chart.box)
        substitutes[rv] = typed_as(rv, natural)
        # Where the box may hold points of no prior density, the estimate is checked against it.
        is_whole_prior = set(parents(model, rv)).isdisjoint(roles.uninformed)
        is_doubtful = chart is own and is_whole_prior and reader.may_exceed_support(rv)
        prior = _prior_density(rv, substitutes) if is_doubtful else None
        parameters.append(Parameter(field, chart, symbol, natural, prior))

    initial = np.concatenate([starts[rv].ravel() for rv in roles.parameters])
    deterministics = {variable.name: variable for variable in model.deterministics}
    deterministics |= _deviations_and_correlations(model, parameters)
    space, shared = Space(tuple(parameters), data), snapshot.shared_arrays
    return ModelGraph(model, roles, space, initial, substitutes, coords, deterministics, shared)


def _deviations_and_correlations(
    model: pm.Model, parameters: Iterable[Parameter]
) -> dict[str, Variable]:
    """The Deterministics that ``pm.LKJCholeskyCov`` was told not to add."""
    found: dict[str, Variable] = {}
    for p in parameters:
        rv = model[p.name]
        if family(rv) is _LKJCholeskyCovRV and (order := covariance_order(rv, p.field.shape)):
            names = f"{p.name}_corr", f"{p.name}_stds"
            if not any(name in model.named_vars for name in names):
                with building():
                    _, *parts = pm.LKJCholeskyCov.helper_deterministics(order, rv)
                found.update(zip(names, parts, strict=True))
    return found


def _density(rv: Variable, substitutes: Mapping[Variable, Variable]) -> tuple[Variable, Variable]:
    """Its distribution and its log density, as graphs of the coordinates and the data."""
    node, distribution = rv.owner, with_inputs_replaced(rv, substitutes)
    valued = node.outputs if isinstance(node.op, PartialObservedRV) else [rv]
    return distribution, log_density(rv.name, distribution, [substitutes[v] for v in valued])


def _prior_density(rv: Variable, substitutes: Mapping[Variable, Variable]) -> Variable | None:
    try:
        return _density(rv, substitutes)[1]
    except ModelError:  # A prior that can only be drawn from says nothing of its support.
        return None


def _inside(lower: Array, upper: Array) -> Array:
    with np.errstate(invalid="ignore"):
        one_sided = np.where(np.isfinite(lower), lower + 1, np.minimum(upper - 1, 0))
        return np.where(np.isfinite(lower + upper), (lower + upper) / 2, one_sided)
