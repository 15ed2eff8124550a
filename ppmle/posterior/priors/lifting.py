"""Which bounds are only a prior's, and which real parameters are logarithms or logits."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from ppmle.arrays import Mask, Vector, replaced
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import affine_dependents, is_product, selected_inputs
from ppmle.graph.analysis.nodes import core_op, is_matrix_product, is_real, reads_shape
from ppmle.graph.named_dims import as_tensors
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.tolerances import TIED_LOGLIK

_PROBES = (1.0, 5.0, 30.0)  # Standard errors beyond a bound at which the likelihood must exist.
_SHARES = (0.5, 0.99)  # The same, as shares of the way from a bound to 0 or 1.
_LINKS = (ps.Exp, ps.Exp2, ps.Expm1, ps.Sigmoid, ps.Softplus, ps.Tanh, ps.Erf, ps.Erfc)
# What takes its first input for a magnitude, and so has no use for a negative one.
_OF_MAGNITUDES = (ps.Log, ps.Log2, ps.Log10, ps.Sqrt, ps.Reciprocal, ps.GammaLn)


@np.errstate(all="ignore")
def lifted_box(problem: Problem, solution: Solution) -> Box:
    """The box without the bounds that the likelihood has no need of.

    An effect that was declared positive gets the whole line. A scale, a rate or a probability gets
    its own natural range, and so does anything whose other sign only mirrors this one.
    """
    box = problem.box
    for p in problem.space.parameters:
        own = np.flatnonzero(problem.space.mask(p.name) & box.bounded)
        if type(p.chart) is not charts.Interval or not own.size:
            continue
        lower, upper = box.lower[own], box.upper[own]
        may_cross = not _is_magnitude(problem, solution, p)
        ends = []
        for sense, bound, natural in ((-1, lower, 0.0), (1, upper, 1.0)):
            is_sign = (sense * bound <= 0).all()
            wanted = [sense * np.inf] if may_cross or not is_sign else []
            wanted += [natural] if (sense * (natural - bound) > 0).all() else []
            possible = (e for e in wanted if _exists_up_to(problem, solution, own, bound, e))
            ends.append(next(possible, bound) if np.isfinite(bound).all() else bound)
        box = box.narrowed(own, *ends)
    return box


def _exists_up_to(
    problem: Problem, solution: Solution, own: np.ndarray, bound: Vector, end: float
) -> bool:
    x, value = solution.point, problem.likelihood.value
    if np.isfinite(end):
        tried = [bound + share * (end - bound) for share in _SHARES]
    else:
        steps = [*(k * solution.units[own] for k in _PROBES), np.abs(x[own] - bound)]
        tried = [bound + np.sign(end) * step for step in steps]
    values = np.array([value(replaced(x, own, there)) for there in tried])
    if not np.isfinite(values).all():
        return False
    if np.isfinite(end) or (np.sign(end) * bound > 0).any():
        return True
    mirrored = [value(replaced(x, own, -there)) for there in tried]
    return not np.allclose(values, mirrored, rtol=0, atol=TIED_LOGLIK)


def _is_magnitude(problem: Problem, solution: Solution, parameter: Parameter) -> bool:
    """Whether it is a variance or a scale, or the model divides by it or takes its logarithm."""
    first = problem.space.slices[parameter.name].start
    if parameter.name in [variance.name for variance in problem.variances]:
        return True
    if problem.latents.is_scale(solution.point, first):
        return True
    outputs, symbol = (
        _definitions(problem),
        problem.graph.space.parameter(parameter.name).coordinates,
    )
    affine = affine_dependents(outputs, [symbol])
    for node in toposort(outputs):
        op = core_op(node)
        position = 1 if isinstance(op, ps.TrueDiv) else 0
        if (
            isinstance(op, (ps.TrueDiv, ps.Pow, *_OF_MAGNITUDES))
            and node.inputs[position] in affine
        ):
            is_square = isinstance(op, ps.Pow) and not is_real(node.inputs[1])
            if not is_square:
                return True
    return False


def linked_alone(problem: Problem) -> Mask:
    """The coordinates that reach the data only through a link, with no other parameter beside.

    Such a one is a scale, a rate or a probability that was declared by its logarithm or logit.
    """
    outputs, space = _definitions(problem), problem.graph.space
    nodes, moving = list(toposort(outputs)), dependents(outputs, space.inputs)

    def is_alone(symbol: Variable) -> bool:
        plain, is_linked = {symbol}, False
        for node in nodes:
            if reads_shape(node) or not (
                own := [k for k, v in enumerate(node.inputs) if v in plain]
            ):
                continue
            op, others = core_op(node), [v for v in node.inputs if v not in plain]
            if not moving.isdisjoint(others):
                return False
            is_rescaled = is_product(node) and not is_matrix_product(node) and len(own) == 1
            is_rescaled = is_rescaled and all(all(v.type.broadcastable) for v in others)
            is_shifted = (
                isinstance(op, (ps.Add, ps.Sub, ps.Neg, ps.Cast, ps.Second)) and len(own) == 1
            )
            if isinstance(op, _LINKS) or (isinstance(op, ps.Pow) and own == [1]):
                is_linked = True
            elif is_rescaled or is_shifted or set(own) <= set(selected_inputs(node)):
                plain.update(node.outputs)
            else:
                return False
        return is_linked and plain.isdisjoint(outputs)

    plain = [p for p in problem.space.parameters if type(p.chart) is charts.Interval]
    names = [p.name for p in plain if is_alone(space.parameter(p.name).coordinates)]
    return problem.space.mask(*names)


def multiplies_data(problem: Problem) -> list[str]:
    """The parameters that a column of data multiplies: slopes, as opposed to intercepts."""
    outputs, space = _definitions(problem), problem.graph.space
    moving = dependents(outputs, space.inputs)
    factors = {
        factor
        for node in filter(is_product, toposort(outputs))
        if any(v not in moving and not all(v.type.broadcastable) for v in node.inputs)
        for factor in node.inputs
    }
    symbols = {name: space.parameter(name).coordinates for name in problem.space.slices}
    return [name for name, s in symbols.items() if factors & affine_dependents(outputs, [s])]


def _definitions(problem: Problem) -> list[Variable]:
    return as_tensors([term.definition for term in problem.graph.terms])
