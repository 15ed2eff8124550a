"""Matches the keys of ``priors=`` with parameters, and checks that each prior can serve there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Indices, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import is_real
from ppmle.model.bambi import centring, stated_prior
from ppmle.model.families import is_discrete, is_improper, is_random, plain_distribution
from ppmle.model.labels import owner_of
from ppmle.model.priors.given import fitted_to, read_prior, sources, support
from ppmle.model.priors.one_to_one import OneToOne, one_to_one
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in, parents
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.support.supports import SupportReader
from ppmle.model.support.transforms import default_steps, is_elementwise, steps_of
from ppmle.text.wording import listing, suggestion

# What a variable of each chart is, and a prior that suits it.
_STRUCTURES: dict[type, tuple[str, str]] = {
    charts.Simplex: ("a vector of shares", "pm.Dirichlet.dist(...)"),
    charts.ZeroSum: ("a vector that sums to zero", "pm.ZeroSumNormal.dist(...)"),
    charts.CholeskyFactor: ("the factor of a covariance matrix", "pm.LKJCholeskyCov.dist(...)"),
    charts.CorrelationFactor: ("the factor of a correlation matrix", "pm.LKJCorr.dist(...)"),
    charts.CovarianceMatrix: ("a covariance matrix", "pm.Wishart.dist(...)"),
}


@dataclass(frozen=True, eq=False)
class Replacement:
    """A new prior for some elements of a parameter, or for all of them."""

    key: str
    parameter: Parameter
    # The flat positions of those elements, and the shape that the prior has.
    positions: Indices
    shape: tuple[int, ...]
    # It may hold variables of the model.
    prior: Variable
    # The support of each element.
    lower: Vector
    upper: Vector
    # The scale that the prior is on, if that is not the parameter's own.
    scale: OneToOne | None = None

    @property
    def is_whole(self) -> bool:
        """Whether it is one prior for the variable as it stands."""
        return self.scale is None and self.shape == self.parameter.field.shape


def read_replacements(
    graph: ModelGraph, space: Space, given: Mapping[str, Any]
) -> dict[str, list[Replacement]]:
    """The new priors, by the variable that they are for."""
    found: dict[str, list[Replacement]] = {}
    for key, value in given.items():
        new = _replacement(graph, space, key, value)
        for other in (others := found.setdefault(new.parameter.name, [])):
            if (shared := np.intersect1d(new.positions, other.positions)).size:
                raise ModelError(
                    f"priors: {other.key} and {key} both set the prior of "
                    f"{new.parameter.field.labels[shared[0]]}. Give only one of them."
                )
        others.append(new)
    for name in found:
        if name in ancestors_of(graph, found, name):
            raise ModelError(f"priors: the prior on {name} would depend on {name} itself.")
    return found


def ancestors_of(
    graph: ModelGraph, replacements: Mapping[str, list[Replacement]], name: str
) -> list[str]:
    """The free variables that a variable's prior depends on, directly or through their priors."""
    found = parents_of(graph, replacements, name)
    for parent in found:
        found += [other for other in parents_of(graph, replacements, parent) if other not in found]
    return found


def parents_of(
    graph: ModelGraph, replacements: Mapping[str, list[Replacement]], name: str
) -> list[str]:
    model, new = graph.model, replacements.get(name, [])
    graphs = [each.prior for each in new]
    if new and (shift := centring(model[name])) is not None:
        graphs.append(shift)
    kept = parents(model, model[name]) if keeps_own_prior(new) else []
    return list(dict.fromkeys(rv.name for rv in [*kept, *free_variables_in(model, graphs)]))


def keeps_own_prior(new: list[Replacement]) -> bool:
    """Whether any element of a variable with these replacements has the model's prior still."""
    return not new or sum(each.positions.size for each in new) < new[0].parameter.field.size


def has_independent_elements(graph: ModelGraph, parameter: Parameter) -> bool:
    is_free = type(parameter.chart) in (charts.Interval, charts.Integers, charts.Angle)
    rv = stated_prior(graph.model[parameter.name])
    return is_free and not getattr(plain_distribution(rv)[0].owner.op, "ndim_supp", 1)


def _replacement(graph: ModelGraph, space: Space, key: str, value: Any) -> Replacement:
    parameter, positions, shape, scale = _target(graph, space, key)
    prior = fitted_to(graph, key, read_prior(graph, key, value), shape)
    _require_same_kind(graph, key, parameter, prior)
    is_part = positions.size < parameter.field.size
    if is_part and not has_independent_elements(graph, parameter):
        raise ModelError(
            f"priors: the elements of {parameter.name} have one joint prior, so {key} cannot be "
            f"given its own. Give a prior for the whole of {parameter.name}."
        )
    if is_part and any(rv.owner.op.ndim_supp for rv in sources(prior, graph.substitutes)):
        raise ModelError(
            f"priors: {key} is only a part of {parameter.name}, so it cannot have a joint prior."
        )
    for parent in free_variables_in(graph.model, [prior]):
        if parent.name in graph.space.slices and parent.name not in space.slices:
            raise ModelError(
                f"priors: the prior on {key} involves {parent.name}, which the fit integrates out."
            )
    lower, upper = (ends.ravel() for ends in support(graph, prior, shape))
    new = Replacement(key, parameter, positions, shape, prior, lower, upper, scale)
    if scale is not None:
        lower, upper = np.sort(scale.inverse(np.array([lower, upper])), axis=0)
        if (lower >= upper).any():
            raise ModelError(f"priors: the prior on {key} allows no value that {key} can take.")
        new = replace(new, lower=lower, upper=upper)
    _require_reachable(graph, new)
    return new


def _target(
    graph: ModelGraph, space: Space, key: str
) -> tuple[Parameter, Indices, tuple[int, ...], OneToOne | None]:
    model = graph.model
    owner = owner_of(key, model.named_vars)
    if owner in space.slices:
        parameter = space.parameter(owner)
        positions = space.layout.locate(key, "priors") - space.layout.slices[owner].start
        return parameter, positions, parameter.field.shape if key == owner else (), None
    if owner is None:
        hint = suggestion(key, [*space.slices, *graph.deterministics])
        raise ModelError(f"priors: the model has no parameter {key!r}. {hint}")
    if model[owner] in model.free_RVs:
        raise _no_parameter(graph, space, key, owner)
    names = graph.free_names_in(owner) if owner in graph.deterministics else []
    if not names:
        raise ModelError(
            f"priors: {key} is no parameter, so it has no prior. The parameters are "
            f"{listing(space.slices)}."
        )
    if absent := [name for name in names if name not in space.slices]:
        raise _no_parameter(graph, space, key, absent[0])
    if len(names) > 1 or key != owner:
        raise ModelError(
            f"priors: {key} is not one-to-one with a parameter: {owner} is computed from "
            f"{listing(names)}. Give priors for {'those' if len(names) > 1 else names[0]} instead."
        )
    parameter = space.parameter(names[0])
    if type(parameter.chart) not in (charts.Interval, charts.Ordered):
        raise ModelError(
            f"priors: {key} is not one-to-one with the elements of {names[0]}. Give a prior for "
            f"{names[0]} instead."
        )
    scale = one_to_one(graph, key, parameter)
    return parameter, scale.positions, scale.shape, scale


def _no_parameter(graph: ModelGraph, space: Space, key: str, name: str) -> ModelError:
    subject = name if owner_of(key, [name]) else f"{key} is made from {name}, which"
    if name not in graph.space.slices:
        return ModelError(
            f"priors: {subject} does not enter the likelihood, so the fit does not hold it. "
            "Change its prior in the model, and compare the two models."
        )
    return ModelError(
        f"priors: {subject} is a random effect. The fit integrates it out, so its distribution is "
        f"part of the likelihood. The priors that can be replaced are on {listing(space.slices)}."
    )


def _require_same_kind(graph: ModelGraph, key: str, parameter: Parameter, prior: Variable) -> None:
    """A density of counts, or on a surface such as a simplex, is none for other values."""
    parts = sources(prior, graph.substitutes)
    is_flat = is_random(prior) and is_improper(prior)
    is_counted = any(map(is_discrete, parts)) or not (is_random(prior) or is_real(prior))
    if is_counted != isinstance(parameter.chart, charts.Integers):
        kinds = ("continuous", "discrete") if is_counted else ("discrete", "continuous")
        raise ModelError(f"priors: {key} is {kinds[0]}, but the prior given for it is {kinds[1]}.")
    if isinstance(parameter.chart, charts.MovingInterval | charts.Transformed):
        raise ModelError(
            f"priors: the range of {parameter.name} is set by other parameters or by its "
            "transform, so its prior cannot be replaced. Change it in the model, and fit again."
        )
    own, new = type(parameter.chart), _structure(graph, prior, parameter)
    if own in _STRUCTURES and new is not own and not is_flat:
        what, example = _STRUCTURES[own]
        raise ModelError(f"priors: {key} is {what}, so it needs a prior such as {example}.")
    if new in _STRUCTURES and new is not own:
        raise ModelError(
            f"priors: the prior on {key} is for {_STRUCTURES[new][0]}, and it is none."
        )


def _structure(graph: ModelGraph, prior: Variable, parameter: Parameter) -> type | None:
    """The kind of chart that a variable with this prior would have, if its elements are tied."""
    if not is_random(prior) or all(map(is_elementwise, default_steps(prior))):
        return None
    reader = SupportReader(graph.substitutes, graph.at_anchor, list(graph.space.inputs), {})
    return type(reader.chart(prior, None, np.ones(parameter.field.shape)))


def _require_reachable(graph: ModelGraph, new: Replacement) -> None:
    """The coordinates of an ordered vector cannot pass the ends that it was declared with."""
    chart, name = new.parameter.chart, new.parameter.name
    if not isinstance(chart, charts.Ordered):
        return
    steps = steps_of(graph.model.rvs_to_transforms[graph.model[name]])
    floor = 0.0 if any(getattr(step, "positive", False) for step in steps) else -np.inf
    if max(new.lower.min(), floor) < chart.lower or new.upper.max() > chart.upper:
        raise ModelError(
            f"priors: {name} is ordered and was fitted between {chart.lower:g} and "
            f"{chart.upper:g}, but the prior on {new.key} reaches further. Truncate that prior, or "
            "change it in the model and fit again."
        )
