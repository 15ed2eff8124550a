"""Finds the fixed effects, and the variance components: spreads that can vanish while data vary.

One may be declared as a standard deviation, a variance, a precision, a share or a logarithm.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvStudentTRV
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.random.basic import LogNormalRV, MvNormalRV, NormalRV, StudentTRV

from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.linearity import affine_dependents, is_product
from ppmle.graph.analysis.nodes import core_op, is_real, operands, reads_shape, scalar_op
from ppmle.graph.named_dims import as_tensors
from ppmle.model.families import family, has_user_defined_part, is_discrete, parameters
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts
from ppmle.model.terms import Term

_POSITION_OF_MEAN = {NormalRV: 0, LogNormalRV: 0, MvNormalRV: 0, StudentTRV: 1, MvStudentTRV: 1}
_ALGEBRAIC = (
    *(ps.Add, ps.Mul, ps.TrueDiv, ps.Reciprocal, ps.Pow, ps.Sqr, ps.Sqrt, ps.Abs),
    *(ps.Cast, ps.Identity, ps.Second, ps.Switch),
)
# What a density does to a variance or a covariance matrix.
_OF_VARIANCES = (ps.Log, ps.Sqrt, Cholesky, Det, SLogDet)


def fixed_effects(hierarchy: Hierarchy) -> list[str]:
    """The parameters on which the linear predictors depend linearly, together with the latents."""
    inner = [latent.coordinates for latent in hierarchy.latent_variables]
    predictors = linear_predictors(hierarchy)
    found = []
    for parameter in hierarchy.parameters.parameters:
        if type(parameter.chart) not in (charts.Interval, charts.ZeroSum):
            continue
        reached = dependents(predictors, [parameter.coordinates]).intersection(predictors)
        if reached and reached <= affine_dependents(predictors, [*inner, parameter.coordinates]):
            inner.append(parameter.coordinates)
            found.append(parameter.name)
    return found


def linear_predictors(hierarchy: Hierarchy, *, by_row: bool = False) -> list[Variable]:
    """The last arrays that are affine in the latents, and the means of responses that have none.

    ``by_row`` spreads a mean over the observations that share it.
    """
    found, latents = [], [latent.coordinates for latent in hierarchy.latent_variables]
    for term in hierarchy.graph.terms:
        [output] = as_tensors([term.definition])
        affine = affine_dependents([output], latents)
        if (position := _POSITION_OF_MEAN.get(family(output))) is not None:
            mean = parameters(output)[position]
            if mean in affine or not depends_on([mean], latents):
                found.append(pt.broadcast_to(mean, term.observed_shape) if by_row else mean)
                continue
        for node in toposort([output]):
            if node.outputs[0] not in affine and not reads_shape(node):
                found += [variable for variable in node.inputs if variable in affine]
    return list(dict.fromkeys(found))


class VarianceParameter(NamedTuple):
    """A parameter that sets a variance which can vanish."""

    name: str
    # Whether the model exponentiates it.
    is_log: bool
    # How many latent values it spreads, or 0 if it spreads the observations themselves.
    n_latents: int = 0


def summed_variances(space: Space, terms: Sequence[Term]) -> tuple[VarianceParameter, ...]:
    """The parameters that add a variance to another, as in ``sqrt(se**2 + tau**2)``."""
    found: dict[str, VarianceParameter] = {}
    for term in terms:
        if term.distribution is not None and is_discrete(term.distribution):
            continue
        sums = list(_variance_sums(term))
        for parameter in _aperiodic(space, sums):
            is_log = _is_exponentiated(parameter, sums)
            if is_log or _is_bounded(parameter) or _is_squared(parameter, sums):
                found[parameter.name] = VarianceParameter(parameter.name, is_log)
    return tuple(found.values())


def latent_variances(hierarchy: Hierarchy) -> tuple[VarianceParameter, ...]:
    """The parameters that scale or shape the latents, and the noise if they can take its place."""
    space, data = hierarchy.parameters, hierarchy.graph.terms
    linear = set(fixed_effects(hierarchy))
    found = {v.name: v for v in summed_variances(space, data) if v.name not in linear}
    for latent in hierarchy.latent_variables:
        multipliers = _Multipliers(hierarchy, latent.coordinates)
        factors = multipliers.factors
        densities = [t.logp for t in hierarchy.densities if t.name == latent.name]
        scaling = space.parameters_in(factors)
        for parameter in _aperiodic(space, [*factors, *densities]):
            name, is_log = parameter.name, _is_exponentiated(parameter, factors + densities)
            is_signed = parameter in scaling and parameter.field.size == 1
            is_scale = name not in linear and (is_log or is_signed or _is_bounded(parameter))
            if is_scale and not multipliers.are_loadings(parameter):
                earlier = found[name].n_latents if name in found else 0
                found[name] = VarianceParameter(name, is_log, earlier + latent.field.size)
    if hierarchy.start.size >= sum(term.n_rows for term in data):
        spreads = [term.logp for term in data]
        in_means = space.parameters_in(linear_predictors(hierarchy))
        for parameter in space.parameters_in(spreads):
            name, is_log = parameter.name, _is_exponentiated(parameter, spreads)
            if parameter not in in_means and (is_log or _is_bounded(parameter)):
                found.setdefault(name, VarianceParameter(name, is_log))
    return tuple(found.values())


def scaled_latents(hierarchy: Hierarchy, parameter: Parameter) -> list[str]:
    """The latents that have this parameter in their density, or are multiplied by it."""

    def is_scaled(latent: Parameter) -> bool:
        densities = [t.logp for t in hierarchy.densities if t.name == latent.name]
        factors = _Multipliers(hierarchy, latent.coordinates).factors
        return parameter in hierarchy.parameters.parameters_in([*factors, *densities])

    return [latent.name for latent in hierarchy.latent_variables if is_scaled(latent)]


def has_nonlinear_mean(hierarchy: Hierarchy) -> bool:
    """Whether a linear predictor holds a parameter that is neither a coefficient nor a scale."""
    space, latents = hierarchy.parameters, hierarchy.latent_variables
    factors = [f for u in latents for f in _Multipliers(hierarchy, u.coordinates).factors]
    scaling, linear = space.parameters_in(factors), fixed_effects(hierarchy)
    return any(
        type(parameter.chart) is charts.Interval
        and parameter not in scaling
        and parameter.name not in linear
        for parameter in space.parameters_in(linear_predictors(hierarchy))
    )


class _Multipliers:
    """What multiplies one latent on its way to the linear predictors: a scale, or loadings."""

    def __init__(self, hierarchy: Hierarchy, latent: Variable) -> None:
        self._hierarchy, self._latent = hierarchy, latent
        outputs = as_tensors([term.definition for term in hierarchy.graph.terms])
        affine = affine_dependents(outputs, [latent])
        # Each product that is affine in the latent, with its other operands.
        self._products: dict[Variable, list[Variable]] = {}
        self._predictors: list[Variable] = []
        for node in toposort(outputs):
            # A distribution's first output is its generator.
            output = node.outputs[-1]
            if output in affine and is_product(node):
                self._products[output] = [v for v in node.inputs if v not in affine]
            elif output not in affine and is_real(output):
                self._predictors += [v for v in node.inputs if v in affine]
        self.factors = [factor for factors in self._products.values() for factor in factors]

    @np.errstate(all="ignore")
    def are_loadings(self, parameter: Parameter) -> bool:
        """Whether an element sets only part of a latent value's effect, as an item's slope does.

        The Laplace approximation rises falsely as one loading grows, so that is no way to search.
        """
        own = [p for p, by in self._products.items() if parameter.coordinates in ancestors(by)]
        if not (own and self._predictors) or type(parameter.chart) is not charts.Interval:
            return False
        is_bypassed = self._latent in ancestors(self._predictors, blockers=own)
        if parameter.field.size == 1 and not is_bypassed:
            return False
        graph, parameters = self._hierarchy.graph, self._hierarchy.parameters
        space, total = graph.space, pt.add(*map(pt.sum, self._predictors))
        slopes = [
            pt.grad(total, self._latent, consider_constant=held, disconnected_inputs="ignore")
            for held in ([], own)
        ]
        program = space.program(slopes)
        # At the initial point any correlations are zero, so each deviation scales its own effects.
        initial = parameters.coordinates(graph.initial[: parameters.layout.size])
        x, where = np.append(initial, self._hierarchy.start), space.slices[parameter.name]
        whole, bypass = program(*space.arguments(x))
        is_shared = bypass != 0
        for j in range(where.start, where.stop):
            moved = x + (np.arange(x.size) == j) * (abs(x[j]) + 1)
            is_scaled = ~np.isclose(program(*space.arguments(moved))[0], whole, atol=0)
            if (is_scaled & is_shared).any():
                return True
            is_shared = is_shared | is_scaled
        return False


def _variance_sums(term: Term) -> Iterator[Variable]:
    """The sums whose root, logarithm or determinant the density takes, apart from the response."""
    nodes = list(toposort([term.logp]))
    response = dependents([term.logp], [] if term.observed is None else [term.observed])
    is_own = term.distribution is None or has_user_defined_part(term.distribution)
    spreads: set[Variable] = set()
    for node in reversed(nodes):
        op, output = core_op(node), node.outputs[0]
        if isinstance(op, Scan) and is_own:
            # A filter written as a loop adds its variances inside.
            yield from node.inputs
        elif isinstance(op, _OF_VARIANCES):
            spreads.update(variable for variable in node.inputs if variable not in response)
        elif output in spreads and (scalar_op(output) is None or isinstance(op, _ALGEBRAIC)):
            spreads.update(node.inputs)
            if isinstance(op, ps.Add):
                yield output


def _aperiodic(space: Space, graphs: list[Variable]) -> list[Parameter]:
    """The graphs' parameters but for a kernel's period, whose aliases are maxima without end."""
    periods = space.periods_in(graphs)
    return [parameter for parameter in space.parameters_in(graphs) if parameter not in periods]


def _is_bounded(parameter: Parameter) -> bool:
    return bool(np.isfinite(parameter.chart.box).any())


def _is_exponentiated(parameter: Parameter, outputs: Sequence[Variable]) -> bool:
    kinds = (ps.Exp, ps.Exp2, ps.Softplus, ps.Sigmoid)
    powers = {x for v in ancestors(outputs) for x in operands(v, kinds) + operands(v, ps.Pow)[1:]}
    return not _is_bounded(parameter) and _enters(parameter, outputs, powers)


def _is_squared(parameter: Parameter, outputs: Sequence[Variable]) -> bool:
    bases = {x for v in ancestors(outputs) for x in operands(v, (ps.Sqr, ps.Pow, ps.Abs))[:1]}
    return parameter.field.size == 1 and _enters(parameter, outputs, bases)


def _enters(parameter: Parameter, outputs: Sequence[Variable], inputs: set[Variable]) -> bool:
    return not affine_dependents(outputs, [parameter.coordinates]).isdisjoint(inputs)
