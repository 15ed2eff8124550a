"""The values that a discrete latent can take, whatever the parameters and the other latents."""

import numpy as np
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import Variable
from pytensor.tensor.random import basic

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.nodes import operands
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.model import families
from ppmle.model.discrete.states import Discrete
from ppmle.model.reader import ModelGraph
from ppmle.model.support import charts
from ppmle.model.terms import Term

_OUT_OF_N = (basic.BinomialRV, basic.BetaBinomialRV, basic.MultinomialRV)


def discrete_latent(graph: ModelGraph, density: Term) -> Discrete:
    """Raises ``ModelError`` if its values cannot be listed."""
    assert density.distribution is not None
    parameter, [distribution] = (
        graph.space.parameter(density.name),
        as_tensors([density.distribution]),
    )
    leaves = [v for v in families.leaves(distribution) if not isinstance(v.owner.op, DiracDeltaRV)]
    lower, upper = parameter.chart.box
    others = [p.coordinates for p in graph.space.with_chart(charts.Integers)]
    # The box was found with the other variables at one value each, which may close it too early.
    is_box_sure = not depends_on([distribution], others)
    has_atom = len(leaves) < len(families.leaves(distribution))
    if len(leaves) == 1 and not has_atom and (greatest := _greatest(graph, leaves[0])) is not None:
        lower, upper = np.zeros(lower.shape), np.broadcast_to(greatest, lower.shape)
    elif not (is_box_sure and np.isfinite(lower).all()):
        is_count = all(map(_is_count, leaves))
        lower, upper = (
            np.full(lower.shape, 0 if is_count else -np.inf),
            np.full(lower.shape, np.inf),
        )
    if np.isinf(lower).any() or (np.isinf(upper).any() and density.is_mixture):
        kind = "has no least value" if np.isinf(lower).any() else "is a mixture of unbounded counts"
        raise ModelError(
            f"{density.name} {kind}, so the tail of the sum over its values cannot be bounded. "
            "Give it fixed ends with pm.Truncated or pm.DiscreteUniform."
        )
    return Discrete(density.name, parameter.coordinates, 1.0 * lower, 1.0 * upper)


def _greatest(graph: ModelGraph, leaf: Variable) -> Array | None:
    """The greatest value, where the family starts at 0 and the data show where it ends."""
    if not families.is_random(leaf):
        return None
    family, arguments = families.family(leaf), families.arguments(leaf)
    if issubclass(family, basic.BernoulliRV):
        return np.ones(())
    if issubclass(family, basic.CategoricalRV):
        return np.array(shape_of(arguments[0], graph.at_anchor)[-1] - 1)
    if issubclass(family, _OUT_OF_N) and not depends_on(arguments[:1], graph.space.inputs):
        return np.max(evaluate(arguments[:1], graph.data)[0])
    return None


def _is_count(leaf: Variable) -> bool:
    """Whether its family is never negative, as all of PyMC's are but the uniform."""
    if operands(leaf, TruncatedRV):
        return _is_count(families.untruncated(leaf))
    is_own = families.is_random(leaf) and not families.is_user_defined(leaf.owner.op)
    return is_own and not operands(leaf, DiscreteUniformRV)
