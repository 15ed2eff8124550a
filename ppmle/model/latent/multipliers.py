"""What multiplies a latent on its way to the linear predictors: a scale, or loadings."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from ppmle.graph.analysis.linearity import affine_dependents, is_product
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.named_dims import as_tensors
from ppmle.model.latent.hierarchy import Hierarchy
from ppmle.model.space import Parameter
from ppmle.model.support import charts


class Multipliers:
    """The products through which one latent reaches the data."""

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

    @property
    def factors(self) -> list[Variable]:
        return [factor for factors in self._products.values() for factor in factors]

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
