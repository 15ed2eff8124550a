"""Gives a latent variable unbounded coordinates, non-centred wherever its family allows.

The Laplace approximation is the same in any coordinates that are linearly related, so the centred
and non-centred spellings of a model get one fit. A walk that is written as ``cumsum`` of its steps
gets its positions as coordinates: that keeps it sparse, and has a determinant of 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import CARRV, ICARRV, ZeroSumNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.basic import LogNormalRV
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import splu

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.linearity import is_rescaled, is_running_sum
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import new_input, rebuild, with_inputs_replaced
from ppmle.model.families import family, parameters
from ppmle.model.latent import standard_forms
from ppmle.model.latent.standard_forms import LOG_ROOT_TWO_PI, LocationScale, standard_normal
from ppmle.model.reader import ModelGraph
from ppmle.model.support import charts
from ppmle.model.terms import log_density


class RunningSum(NamedTuple):
    """A running sum in the model, and a latent's coordinates as positions and as steps."""

    node: Apply
    positions: Variable
    steps: Variable

    def shortcut(self, substitutes: dict[Variable, Variable]) -> dict[Variable, Variable]:
        """The sum without the summing, if all its steps have the same scale."""
        [summed], axis = rebuild(self.node.inputs, replace=substitutes), self.node.op.axis
        if not is_rescaled(summed, self.steps, axis):
            return {}
        [drift] = rebuild([summed], replace={self.steps: pt.zeros(self.positions.type.shape)})
        [moved] = rebuild([summed], replace={self.steps: self.positions})
        return {self.node.outputs[0]: moved - drift + pt.cumsum(drift, axis=axis)}


def running_sum(model: pm.Model, rv: Variable, positions: Variable) -> RunningSum | None:
    """The model's first running sum of this variable, scaled or shifted."""
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if is_running_sum(node) and is_rescaled(node.inputs[0], rv, node.op.axis):
            by_time = pt.moveaxis(positions, node.op.axis, 0)
            steps = pt.concatenate([by_time[:1], by_time[1:] - by_time[:-1]])
            return RunningSum(node, positions, pt.moveaxis(steps, 0, node.op.axis))
    return None


class Parametrisation(NamedTuple):
    """A latent's value as a graph of new coordinates, and the terms of their log density."""

    coordinates: Variable
    value: Variable
    densities: list[Variable]
    start: Array | float = 0.0
    walk: RunningSum | None = None


class LatentVariable:
    """One latent variable, with its distribution as a graph of the earlier coordinates."""

    def __init__(
        self, graph: ModelGraph, name: str, substitutes: dict[Variable, Variable], known: Values
    ) -> None:
        self._name, self._shape = name, graph.space.layout[name].shape
        self._chart, self._known = graph.space.parameter(name).chart, known
        self._initial = graph.space.layout.split(graph.initial)[name]
        self._rv = graph.model[self._name]
        self._declared = with_inputs_replaced(self._rv, substitutes)
        self._is_partial = isinstance(self._rv.owner.op, PartialObservedRV)
        self._model, self._substitutes = graph.model, substitutes

    def for_integration(self) -> Parametrisation:
        is_named = has_named_dims(self._declared)
        distribution = as_tensors([self._declared])[0] if is_named else self._declared
        kind, z = family(distribution), new_input(self._name, "float64", self._shape)
        if kind is ZeroSumNormalRV and isinstance(self._chart, charts.ZeroSum):
            return self._zero_sum(distribution, self._chart.axes)
        if kind is ICARRV:
            return self._icar(distribution, z)
        if kind is CARRV:
            return self._car(distribution, z)
        if not isinstance(self._chart, charts.Interval):
            # The missing part of a variable that PyMC could not split has no transform.
            return self._as_declared(z) if self._is_partial else self._transformed()
        is_unbounded = np.isinf(self._chart.box).all()
        may_be_curved = is_unbounded or kind is LogNormalRV
        if may_be_curved and (value := standard_forms.from_normal(distribution, z)) is not None:
            return Parametrisation(z, value, [standard_normal(z)])
        if not is_unbounded:
            return self._bounded(z, *self._chart.box)
        if standard := standard_forms.location_scale(distribution):
            walk = running_sum(self._model, self._rv, z)
            steps = walk.steps if walk else z
            return Parametrisation(z, standard.value(steps), [standard.density(steps)], walk=walk)
        if isinstance(distribution.owner.op, RandomWalkRV) and (
            step := standard_forms.location_scale(distribution.owner.inputs[1])
        ):
            return self._random_walk(distribution, step, z)
        return self._as_declared(z)

    def for_new_groups(self) -> Parametrisation:
        """Independent standard normals, from which new values can be drawn."""
        [distribution] = as_tensors([self._declared])
        z = new_input(self._name, "float64", self._shape)
        if isinstance(self._chart, charts.ZeroSum) and len(self._shape) > 1:
            return self.for_integration()
        if (value := standard_forms.from_independent_normals(distribution, z)) is None:
            raise ModelError(
                f"Predictions cannot be averaged over the distribution of {self._name}. Name only "
                "the other effects in new_groups=, or draw from it with simulate(fit)."
            )
        return Parametrisation(z, value, [standard_normal(z)])

    def _logp(self, value: Variable) -> Variable:
        observed = [self._substitutes[self._rv.owner.outputs[0]]] if self._is_partial else []
        return log_density(self._name, self._declared, [*observed, typed_as(self._rv, value)])

    def _as_declared(self, z: Variable) -> Parametrisation:
        return Parametrisation(z, z, [self._logp(z)], self._initial)

    def _zero_sum(self, distribution: Variable, axes: Sequence[int]) -> Parametrisation:
        z = value = new_input(self._name, "float64", self._chart.box[0].shape)
        for axis in axes:
            value = standard_forms.zero_sum(value, axis, self._shape[axis])
        scale = standard_forms.scaled_by(parameters(distribution)[0])
        return Parametrisation(z, scale(value), [standard_normal(z)])

    def _random_walk(
        self, distribution: Variable, step: LocationScale, z: Variable
    ) -> Parametrisation:
        """The coordinates are the positions over the scale. Steps would make the Hessian dense."""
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
        return Parametrisation(z, value, [density, step.density(path[1:] - path[:-1])])

    def _icar(self, distribution: Variable, z: Variable) -> Parametrisation:
        """PyMC's ICAR density lacks the power of its scale, without which it has no MLE."""
        adjacency, scale, spread = parameters(distribution)
        size, links = self._shape[-1], (self._adjacency(adjacency) == 1).astype(float)
        if (count := connected_components(links)[0]) > 1:
            raise ModelError(
                f"The map of {self._name} falls into {count} unconnected parts, so its ICAR "
                "density is improper. Give each part an ICAR of its own."
            )
        pivots = splu(sparse.csc_array(laplacian(links))[1:, 1:]).U.diagonal()
        log_det = np.log(size) + np.log(np.abs(pivots)).sum()
        first, second = sparse.tril(links, -1).nonzero()
        field = standard_forms.zero_sum(z[..., :-1], -1, size)
        constant = (log_det / 2 - (size - 1) * LOG_ROOT_TWO_PI) / first.size
        pairs = constant - 0.5 * pt.sqr(field[..., first] - field[..., second])
        value = standard_forms.scaled_by(scale[..., None])(field) + spread[..., None] * z[..., -1:]
        return Parametrisation(z, value, [pairs, standard_normal(z[..., -1])])

    def _car(self, distribution: Variable, z: Variable) -> Parametrisation:
        """A CAR density over its sparse links, with the constants that PyMC leaves out."""
        mean, adjacency, alpha, precision = parameters(distribution)[:4]
        links = self._adjacency(adjacency)
        degrees, (first, second) = links.sum(axis=0), sparse.tril(links, -1).nonzero()
        spectrum = np.linalg.eigvalsh(links.toarray() / np.sqrt(np.outer(degrees, degrees)))
        alpha, precision = alpha[..., None], precision[..., None]
        constant = (pt.log1p(-alpha * spectrum) + np.log(degrees)) / 2 - LOG_ROOT_TWO_PI
        own = constant - (1 - alpha) * degrees * pt.sqr(z) / 2
        pairs = -alpha * links[first, second] * pt.sqr(z[..., first] - z[..., second]) / 2
        return Parametrisation(z, mean + z / pt.sqrt(precision), [own, pairs])

    def _adjacency(self, adjacency: Variable) -> sparse.csr_array:
        [links] = evaluate([adjacency], self._known)
        return sparse.csr_array(links.reshape((self._shape[-1],) * 2), dtype=float)

    def _bounded(self, z: Variable, lower: Array, upper: Array) -> Parametrisation:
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
        return Parametrisation(z, value, [self._logp(value), jacobian], start)

    def _transformed(self) -> Parametrisation:
        inputs = self._declared.owner.inputs
        given = self._model.rvs_to_transforms[self._rv]
        transform = given or transforms._default_transform(self._rv.owner.op, self._rv)
        initial = typed_as(self._rv, pt.as_tensor(self._initial))
        [start] = evaluate(as_tensors([transform.forward(initial, *inputs)]), self._known)
        z = new_input(self._name, "float64", np.shape(start))
        free = typed_as(self._rv, z) if has_named_dims(self._rv) else z
        graphs = [transform.backward(free, *inputs), transform.log_jac_det(free, *inputs)]
        value, jacobian = as_tensors(graphs)
        return Parametrisation(z, value, [self._logp(value), jacobian], start)
