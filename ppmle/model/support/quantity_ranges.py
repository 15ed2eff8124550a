"""The range of a quantity of a model, given the supports of its parameters."""

from math import inf

import numpy as np
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pytensor.graph import Constant, Variable, ancestors

from ppmle.arrays import Array
from ppmle.graph.analysis.ranges import Range, overlap, value_range
from ppmle.model.families import family
from ppmle.model.reader import Declaration


def deterministic_range(declared: Declaration, name: str) -> Range:
    # This is how pm.LKJCholeskyCov names the correlations that it adds to a model.
    owner = name.removesuffix("_corr")
    if owner in declared.space.slices and family(declared.model[owner]) is _LKJCholeskyCovRV:
        return -1.0, 1.0
    return quantity_range(declared, declared.deterministics[name])


def quantity_range(declared: Declaration, variable: Variable) -> Range:
    """Bounds for an expression of the model's variables, or of the graph's inputs.

    Only constants count among the data, as a ``pm.Data`` can be given any value.
    """
    space, known = declared.space, dict[Variable, Range]()
    for parameter in space.parameters:
        known[parameter.coordinates] = _between(*parameter.chart.box)
        name = parameter.name
        known[parameter.natural] = known[declared.model[name]] = _between(*parameter.chart.limits)
    # Each form can show what the other hides: only the stable one knows 1 / (1 + exp(-x)).
    forms = [variable, *declared.express([variable])]
    copies = {new for old, new in declared.substitutes.items() if isinstance(old, Constant)}
    for leaf in ancestors(forms, blockers=list(known)):
        if leaf not in copies and not isinstance(leaf, Constant):
            continue
        own = declared.substitutes.get(leaf, leaf)
        values = own.data if isinstance(own, Constant) else space.data[own]
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.size:
            known[leaf] = _between(values, values)
    return overlap(*(value_range(form, known) for form in forms))


def _between(lower: Array, upper: Array) -> Range:
    ends = np.asarray(lower, float).min(initial=inf), np.asarray(upper, float).max(initial=-inf)
    return float(np.fmax(ends[0], -inf)), float(np.fmin(ends[1], inf))
