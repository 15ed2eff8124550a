"""Random draws of a model's responses, run by NumPy."""

import copy
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, EulerMaruyamaRV
from pytensor.graph import Apply, Variable
from pytensor.tensor.random.basic import BernoulliRV, binomial
from pytensor.tensor.random.op import RandomVariable

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on, generators
from ppmle.graph.evaluation.program import Program
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import rebuild
from ppmle.model.families import is_random
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.terms import Term


class Sampler:
    """Draws the ``latents`` and then the responses, each given those before it."""

    def __init__(
        self, graph: ModelGraph, latents: Sequence[Term] = (), terms: Sequence[Term] | None = None
    ) -> None:
        self._space = graph.space
        responses = data_terms(graph) if terms is None else terms
        for term in responses:
            if term.distribution is None:
                raise ModelError(
                    f"{term.name} is a Potential, which has no distribution to draw from. "
                    "Declare it as a pm.CustomDist with logp= and random=, or with dist=."
                )
        order = list(graph.model.named_vars)
        redrawn = {term.name for term in latents}
        self._terms = sorted([*latents, *responses], key=lambda term: order.index(term.name))
        self._latents = {p.name: p for p in graph.space.parameters if p.name in redrawn}
        outputs = [
            _without_overhead(as_tensors([_from_observed_start(graph, term)])[0])
            for term in self._terms
        ]
        self._generators = generators(outputs)
        more = [*(term.observed for term in responses), *self._generators]
        self._inputs = [*graph.space.inputs, *more]
        self._programs = [graph.space.program([output], *more) for output in outputs]

    def draw(self, x: Vector, rng: np.random.Generator) -> dict[Variable, Array]:
        """New values for the ``observed`` input of each response, at a point of the graph."""
        values = self._space.values(x)
        # PyTensor may copy a generator before it draws, so no two variables may share one.
        values |= dict(zip(self._generators, rng.spawn(len(self._generators)), strict=True))
        drawn = {}
        for term, program in zip(self._terms, self._programs, strict=True):
            value = _run(term.name, program, [values[v] for v in self._inputs])
            if latent := self._latents.get(term.name):
                values[latent.coordinates] = latent.chart.coordinates(value, values)
            else:
                values[term.observed] = drawn[term.observed] = value
        return drawn


def _from_observed_start(graph: ModelGraph, term: Term) -> Variable:
    """A series starts where the data do, unless its first values tell of the parameters."""
    assert term.distribution is not None
    node = term.distribution.owner
    if term.observed is None or not isinstance(node.op, AutoRegressiveRV | EulerMaruyamaRV):
        return term.distribution
    start = next(given for given in node.inputs if is_random(given))
    if depends_on([start], graph.space.inputs):
        return term.distribution
    first = slice(node.op.ar_order) if isinstance(node.op, AutoRegressiveRV) else 0
    seen = pt.specify_shape(term.observed[..., first], start.type.shape)
    return rebuild([term.distribution], replace={start: seen})[0]


def _without_overhead(distribution: Variable) -> Variable:
    """The same draws, without the work that takes longer than drawing."""
    node = distribution.owner
    if type(node.op) is BernoulliRV:
        # PyTensor would go through SciPy and all its checks.
        rng, size, p = node.inputs
        node = binomial(1, p, size=size, rng=rng, return_next_rng=True)[1].owner
    if not isinstance(node.op, RandomVariable):
        return distribution
    # Its generator is spawned for each draw, so there is no need to copy it first.
    op = copy.copy(node.op)
    op.inplace = True
    return Apply(op, node.inputs, [output.type() for output in node.outputs]).outputs[1]


def _run(name: str, program: Program, arguments: list[Array]) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(program(*arguments)[0])
    except NotImplementedError:
        raise ModelError(
            f"PyMC cannot draw from {name}. A CustomDist needs random= or dist= for that, and an "
            "improper distribution such as Flat has no draws."
        ) from None
    except (ValueError, AssertionError, np.linalg.LinAlgError) as error:
        raise ModelError(f"{name} cannot be drawn at these parameter values: {error}") from None
