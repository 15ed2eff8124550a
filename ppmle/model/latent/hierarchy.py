"""Gives each latent variable unbounded coordinates, non-centred wherever its family allows.

The Laplace approximation is the same in any coordinates that are linearly related, so the centred
and non-centred spellings of a model get one fit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.latent import standard_forms
from ppmle.model.latent.running_sums import RunningSum, running_sum_along, running_sums
from ppmle.model.latent.standard_forms import (
    LOG_ROOT_TWO_PI,
    LocationScale,
    arguments,
    standard_normal,
)
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.terms import Term, log_density, without_randomness


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """``graph.space`` holds the parameters, then the latents in their standard coordinates.

    ``graph.terms`` are those of the data, and ``densities`` those of the latents' coordinates.
    """

    graph: ModelGraph
    latents: tuple[str, ...]
    densities: tuple[Term, ...]
    start: Vector

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.graph.terms, *self.densities

    @property
    def n_data_terms(self) -> int:
        return len(self.graph.terms)

    @property
    def parameters(self) -> Space:
        space = self.graph.space
        return Space(space.parameters[: len(space.parameters) - len(self.latents)], space.data)

    def with_data(self, changes: Values) -> "Hierarchy":
        return replace(self, graph=self.graph.with_data(changes))


class _Form(NamedTuple):
    coordinates: Variable
    value: Variable
    densities: list[Variable]
    start: Array | float = 0.0
    walk: RunningSum | None = None


def build_hierarchy(
    graph: ModelGraph, latents: Sequence[str], fresh: Collection[str] = ()
) -> Hierarchy:
    """The same joint model, in the coordinates in which the latents are integrated.

    The coordinates of those in ``fresh`` are independent standard normals.
    """
    old = graph.space
    kept = [p for p in old.parameters if p.field.name not in latents]
    hidden = [p for p in old.parameters if p.field.name in latents]
    _require_free_of_latents(kept, hidden)
    initial = old.layout.split(graph.initial)
    substitutes, known = dict(graph.substitutes), old.values(graph.anchor)
    parameters, densities, starts, walks = list(kept), [], [], []
    for parameter in hidden:
        name = parameter.field.name
        rv = graph.model[name]
        latent = _Latent(graph, parameter, substitutes, known, initial[name])
        form = latent.fresh_form() if name in fresh else latent.form()
        shape = form.coordinates.type.shape
        substitutes[rv] = typed_as(rv, form.value)
        known[form.coordinates] = np.broadcast_to(form.start, shape)
        chart = charts.Interval(np.full(shape, -np.inf), np.full(shape, np.inf))
        [value] = as_tensors([form.value])
        parameters.append(Parameter(parameter.field, chart, form.coordinates, value))
        densities += [(name, logp) for logp in form.densities]
        starts.append(known[form.coordinates].ravel())
        walks += [form.walk] if form.walk else []
    for walk in walks:
        substitutes |= walk.shortcut(substitutes)

    space = Space(tuple(parameters), old.data)
    joint = replace(graph, space=space, substitutes=substitutes, initial=space.layout.join(initial))
    joint = joint.with_terms_of(v for v in graph.roles.terms if v.name not in latents)
    priors = []
    for name, density in densities:
        logp = without_randomness(name, stabilise(as_tensors([density]))[0])
        with np.errstate(all="ignore"):
            priors.append(Term(name, logp, np.shape(evaluate([logp], known)[0]), None))
    start = np.concatenate([np.empty(0), *starts])
    names = tuple(p.field.name for p in hidden)
    return Hierarchy(joint, names, tuple(term for term in priors if term.n_rows), start)


def _require_free_of_latents(kept: list[Parameter], hidden: list[Parameter]) -> None:
    for parameter in kept:
        if parameter.natural in dependents([parameter.natural], [p.coordinates for p in hidden]):
            raise ModelError(
                f"The range of {parameter.field.name} is set by a variable that is integrated "
                "out. Add it to latent=, or give it a fixed range with bounds=."
            )


class _Latent:
    """One latent variable, with its distribution as a graph of the earlier coordinates."""

    def __init__(
        self,
        graph: ModelGraph,
        parameter: Parameter,
        substitutes: dict[Variable, Variable],
        known: Values,
        initial: Array,
    ) -> None:
        self._name, self._shape = parameter.field.name, parameter.field.shape
        self._chart, self._known, self._initial = parameter.chart, known, initial
        self._rv = graph.model[self._name]
        self._transform = graph.model.rvs_to_transforms[self._rv]
        node = self._rv.owner
        inputs = rebuild(node.inputs, replace=substitutes)
        self._declared = node.clone_with_new_inputs(inputs, strict=False).outputs[self._rv.index]
        self._is_partial = isinstance(node.op, PartialObservedRV)
        self._graph, self._substitutes = graph, substitutes

    def form(self) -> _Form:
        if self._is_partial:
            return self._imputed()
        is_named = hasattr(self._declared.type, "dims")
        distribution = as_tensors([self._declared])[0] if is_named else self._declared
        name, z = standard_forms.family(distribution), self._symbol(self._shape)
        if name == "ZeroSumNormal" and isinstance(self._chart, charts.ZeroSum):
            return self._zero_sum(distribution, self._chart.axes)
        if name == "icar":
            return self._intrinsic(distribution)
        if name == "car":
            return self._conditional(distribution, z)
        if not isinstance(self._chart, charts.Interval):
            return self._transformed()
        lower, upper = self._chart.box
        is_unbounded = np.isinf(lower).all() and np.isinf(upper).all()
        if (is_unbounded or name == "lognormal") and (
            value := standard_forms.from_normal(distribution, z)
        ) is not None:
            return _Form(z, value, [standard_normal(z)])
        if not is_unbounded:
            return self._bounded(z, lower, upper)
        if standard := standard_forms.location_scale(distribution):
            total = next(running_sums(self._graph.model, self._rv), None)
            walk = running_sum_along(total, z) if total else None
            steps = walk.steps if walk else z
            return _Form(z, standard.value(steps), [standard.density(steps)], walk=walk)
        if isinstance(distribution.owner.op, RandomWalkRV) and (
            step := standard_forms.location_scale(distribution.owner.inputs[1])
        ):
            return self._walk(distribution, step, z)
        return _Form(z, z, [self._logp(z)], self._initial)

    def fresh_form(self) -> _Form:
        distribution, z = as_tensors([self._declared])[0], self._symbol(self._shape)
        if isinstance(self._chart, charts.ZeroSum) and len(self._shape) > 1:
            return self.form()
        if (value := standard_forms.from_independent_normals(distribution, z)) is None:
            raise ModelError(
                f"Predictions cannot be averaged over the distribution of {self._name}. Name only "
                "the other effects in new_groups=, or draw from it with simulate(fit)."
            )
        return _Form(z, value, [standard_normal(z)])

    def _symbol(self, shape: Sequence[int]) -> Variable:
        symbol = pt.tensor(dtype="float64", shape=tuple(shape))
        symbol.name = self._name  # As an argument, PyTensor would try to read it as a dtype.
        return symbol

    def _logp(self, value: Variable) -> Variable:
        if self._is_partial:
            observed = self._substitutes[self._rv.owner.outputs[0]]
            return log_density(self._name, self._declared, [observed, value])
        try:
            logp = pm.logp(self._declared, typed_as(self._rv, value), warn_rvs=False)
        except NotImplementedError as error:
            raise ModelError(f"PyMC has no log density for {self._name}: {error}") from None
        return as_tensors([logp])[0]

    def _imputed(self) -> _Form:
        """The missing part of a variable that PyMC could not split."""
        z = self._symbol(self._shape)
        if isinstance(self._chart, charts.Interval) and np.isfinite(self._chart.box).any():
            return self._bounded(z, *self._chart.box)
        return _Form(z, z, [self._logp(z)], self._initial)

    def _zero_sum(self, distribution: Variable, axes: Sequence[int]) -> _Form:
        z = value = self._symbol(self._chart.box[0].shape)
        for axis in axes:
            value = standard_forms.zero_sum(value, axis, self._shape[axis])
        return _Form(
            z, standard_forms.times(arguments(distribution)[0])(value), [standard_normal(z)]
        )

    def _walk(self, distribution: Variable, step: LocationScale, z: Variable) -> _Form:
        """Only the scale comes out: summing standard steps would make the structure dense."""
        origin = distribution.owner.inputs[0]
        axis = -distribution.owner.op.ndim_supp
        by_time = pt.moveaxis(z, axis, 0)
        if standard := standard_forms.location_scale(origin):
            first, density = standard.value(by_time[0]), standard.density(by_time[0])
        else:
            first, density = by_time[0], pm.logp(origin, by_time[0], warn_rvs=False)
        path = pt.concatenate([np.zeros((1, *by_time.type.shape[1:])), by_time[1:]])
        times = np.arange(float(self._shape[axis])).reshape(-1, *[1] * (z.ndim - 1))
        value = pt.moveaxis(first + times * step.location + step.scale(path), 0, axis)
        return _Form(z, value, [density, step.density(path[1:] - path[:-1])])

    def _intrinsic(self, distribution: Variable) -> _Form:
        """PyMC's ICAR density lacks the power of its scale, without which it has no MLE."""
        adjacency, scale, spread = arguments(distribution)
        size, links = self._shape[-1], (self._links(adjacency) == 1).astype(float)
        if (count := connected_components(links)[0]) > 1:
            raise ModelError(
                f"The map of {self._name} falls into {count} unconnected parts, so its ICAR "
                "density is improper. Give each part an ICAR of its own."
            )
        pivots = splu(sparse.csc_array(laplacian(links))[1:, 1:]).U.diagonal()
        log_det = np.log(size) + np.log(np.abs(pivots)).sum()
        first, second = sparse.tril(links, -1).nonzero()
        z = self._symbol(self._shape)
        field = standard_forms.zero_sum(z[..., :-1], -1, size)
        constant = (log_det / 2 - (size - 1) * LOG_ROOT_TWO_PI) / first.size
        pairs = constant - 0.5 * pt.sqr(field[..., first] - field[..., second])
        value = standard_forms.times(scale[..., None])(field) + spread[..., None] * z[..., -1:]
        return _Form(z, value, [pairs, standard_normal(z[..., -1])])

    def _conditional(self, distribution: Variable, z: Variable) -> _Form:
        """A CAR density over its sparse links, with the constants that PyMC leaves out."""
        mean, adjacency, alpha, precision = arguments(distribution)[:4]
        links = self._links(adjacency)
        degrees, (first, second) = links.sum(axis=0), sparse.tril(links, -1).nonzero()
        spectrum = np.linalg.eigvalsh(links.toarray() / np.sqrt(np.outer(degrees, degrees)))
        alpha, precision = alpha[..., None], precision[..., None]
        constant = (pt.log1p(-alpha * spectrum) + np.log(degrees)) / 2 - LOG_ROOT_TWO_PI
        own = constant - (1 - alpha) * degrees * pt.sqr(z) / 2
        pairs = -alpha * links[first, second] * pt.sqr(z[..., first] - z[..., second]) / 2
        return _Form(z, mean + z / pt.sqrt(precision), [own, pairs])

    def _links(self, adjacency: Variable) -> sparse.csr_array:
        [links] = evaluate([adjacency], self._known)
        return sparse.csr_array(links.reshape((self._shape[-1],) * 2), dtype=float)

    def _bounded(self, z: Variable, lower: Array, upper: Array) -> _Form:
        if np.isfinite(lower).all() and np.isfinite(upper).all():
            value = lower + (upper - lower) * pt.sigmoid(z)
            value = pt.sigmoid(z) if (lower == 0).all() and (upper == 1).all() else value
            jacobian = np.log(upper - lower) - pt.softplus(z) - pt.softplus(-z)
            start = np.log(self._initial - lower) - np.log(upper - self._initial)
        elif np.isfinite(lower).all() and np.isinf(upper).all():
            value = lower + pt.exp(z) if lower.any() else pt.exp(z)
            jacobian, start = z, np.log(self._initial - lower)
        elif np.isinf(lower).all() and np.isfinite(upper).all():
            value, jacobian, start = upper - pt.exp(z), z, np.log(upper - self._initial)
        else:
            return self._transformed()
        return _Form(z, value, [self._logp(value), jacobian], _finite(start))

    def _transformed(self) -> _Form:
        inputs = self._declared.owner.inputs
        transform = self._transform or transforms._default_transform(self._rv.owner.op, self._rv)
        initial = typed_as(self._rv, pt.as_tensor(self._initial))
        [start] = evaluate(as_tensors([transform.forward(initial, *inputs)]), self._known)
        z = self._symbol(np.shape(start))
        free = typed_as(self._rv, z) if hasattr(self._rv.type, "dims") else z
        value, jacobian = as_tensors(
            [transform.backward(free, *inputs), transform.log_jac_det(free, *inputs)]
        )
        return _Form(z, value, [self._logp(value), jacobian], _finite(start))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
