"""Rewrites a log density into plain operations whose values and derivatives are accurate."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp, ViewOp
from pytensor.graph import Apply, Constant, Variable, ancestors
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Prod
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax, XLog1PY, XLogY
from scipy.special import log_ndtr

from ppmle.graph import special
from ppmle.graph.analysis.comparisons import inequality_sides
from ppmle.graph.analysis.linearity import combine, linear_form
from ppmle.graph.analysis.nodes import (
    is_padding,
    is_real,
    nodes_of,
    number,
    operands,
    scalar_op,
    stripped,
    unpadded,
)
from ppmle.graph.analysis.ranges import value_range
from ppmle.graph.evaluation.program import Program
from ppmle.graph.incomplete import DIFFERENTIABLE, student_cdf
from ppmle.graph.rebuilding import inlined, rebuild
from ppmle.graph.rewrites.distances import as_squared_differences
from ppmle.graph.rewrites.logarithms import exact_log, log_add_exp, log_sum_exp
from ppmle.graph.rewrites.simplify import as_indexed_sum

_SAME_FUNCTION = 1e-9  # Relative. PyMC's formulas for log Φ agree with SciPy's to within this.
_POISSON_FROM = 1e10  # Past this alpha, PyMC computes a negative binomial as a Poisson.
_MOST_FACTORS = 32  # A longer product is kept, since writing it out adds a node per factor.


def stabilise(outputs: Sequence[Variable]) -> list[Variable]:
    """The same functions, exact in the tails, and -inf where a parameter check fails."""
    accurate = rebuild(rebuild(outputs, _padded_inside), _make_accurate)
    # These go last, so that a logarithm or a sum above one has had the chance to see it.
    return rebuild(accurate, _finished)


def _padded_inside(node: Apply) -> Variable | None:
    """log Γ(a) with a's axes added first, so that it can be paired with a log Γ(a + y)."""
    inner = operands(node.inputs[0], psm.GammaLn) if is_padding(node.outputs[0]) else []
    return pt.gammaln(node.op(inner[0])) if inner else None


def _make_accurate(node: Apply) -> Sequence[Variable] | Variable | None:
    op, output = node.op, node.outputs[0]
    if scalar_op(output):
        return _typed_like(output, _elementwise(output))
    match op:
        case CheckParameterValue():
            return _checked(node)
        case ViewOp():  # Those that stop or clip a gradient too: we need the true one.
            return node.inputs[0]
        case TypeCastingOp() if inner := operands(node.inputs[0], TypeCastingOp):
            # Named dims that were put on a tensor and taken off again.
            return inner[0] if output.type.is_super(inner[0].type) else None
        case Alloc() if number(node.inputs[0]) is None:
            # As an elementwise broadcast, it no longer hides the rows beneath it.
            return _typed_like(output, pt.second(pt.alloc(0.0, *node.inputs[1:]), node.inputs[0]))
        case Blockwise() if op.batch_ndim(node) == 0:
            return _accurate_above(node.inputs, op.core_op.make_node(*node.inputs).outputs)
        case OpFromGraph():
            return _expanded(node)
        case Prod():
            return _typed_like(output, _multiplied_out(node))
    return as_indexed_sum(node)


def _multiplied_out(node: Apply) -> Variable | None:
    """A short product, as in a Matérn spectrum, which PyTensor can differentiate only once."""
    [x] = node.inputs
    for axis in sorted(range(x.ndim) if node.op.axis is None else node.op.axis, reverse=True):
        if not 0 < (length := x.type.shape[axis] or 0) <= _MOST_FACTORS:
            return None
        x = pt.mul(*(x[(slice(None),) * axis + (k,)] for k in range(length)))
    return x


def _accurate_above(inputs: list[Variable], outputs: list[Variable]) -> list[Variable]:
    """Rewrites a new piece of graph, but not its inputs, which are rewritten already."""
    return rebuild(outputs, _make_accurate, {variable: variable for variable in inputs})


def _typed_like(old: Variable, new: Variable | None) -> Variable | None:
    """The replacement with the original's type, or None if it would broadcast differently."""
    if new is None:
        return None
    new = pt.atleast_Nd(new, n=old.ndim)
    return new.astype(old.dtype) if new.type.broadcastable == old.type.broadcastable else None


def _elementwise(output: Variable) -> Variable | None:
    x, *rest = output.owner.inputs
    if _is_infinite(output) and number(output) is None:
        # An absent truncation bound; its derivatives would be NaN.
        return special.stop_gradient(output)
    match scalar_op(output):
        case ps.Log():
            return exact_log(x)
        case ps.Clip():
            return as_squared_differences(output)
        case ps.Log1p():
            return exact_log(x, shift=1.0)
        case psm.Log1mexp():
            return exact_log((operands(x, ps.Log) or [pt.exp(x)])[0], shift=1.0, scale=-1.0)
        case ps.Pow() if number(rest[0]) == 2:
            return pt.sqr(x.astype(output.dtype))
        case ps.Pow() if number(rest[0]) == -1:
            return _as_sigmoid(None, x)
        case ps.Pow():
            return _as_compound_growth(x, rest[0])
        case ps.Reciprocal():
            return _as_sigmoid(None, x)
        case ps.TrueDiv():
            return _as_sigmoid(x, rest[0])
        case psm.BetaInc() if student := _student_arguments(x, *rest):
            return student_cdf(*student)
        case psm.GammaInc() | psm.GammaIncC() | psm.BetaInc():
            return _constant_at_infinity(output)
        case ps.Switch() if alpha := _switched_to_poisson(output):
            # The branches are one function, so this is no threshold for a search to try.
            return pt.switch(special.stop_gradient(alpha[0]) > _POISSON_FROM, *rest)
        case ps.Switch():
            return _as_log_normal_cdf(output)
        case ps.Add() | ps.Sub() if is_real(output):
            return _better_sum(output)
    return None


def _as_compound_growth(base: Variable, power: Variable) -> Variable | None:
    """(1 + x / a)^a. On the way to its limit at a large a, the sum would keep no digit of x."""
    constant, atoms = linear_form(base)
    if constant != 1 or not atoms:
        return None
    shared = set(ancestors([power])).intersection(ancestors(atoms))
    if not any(is_real(v) and v.owner is None and not isinstance(v, Constant) for v in shared):
        return None
    return pt.exp(power * pt.log1p(_expression(0, atoms)))


def _student_arguments(a: Variable, b: Variable, x: Variable) -> tuple[Variable, Variable] | None:
    """ν and t, if these are ν / 2, ν / 2 and (t + r) / 2r with r = √(t² + ν), as PyMC has them."""
    top, bottom = operands(x, ps.TrueDiv) or (x, x)
    if len(terms := operands(top, ps.Add)) != 2 or not (root := operands(terms[1], ps.Sqrt)):
        return None
    (t, r), parts = terms, operands(root[0], ps.Add)
    if len(parts) != 2 or operands(parts[0], ps.Sqr) != [t] or linear_form(bottom) != (0, {r: 2}):
        return None
    half = combine([(0.5, linear_form(nu := parts[1]))])
    return (nu, t) if all(linear_form(shape) == half for shape in (a, b)) else None


def _constant_at_infinity(incomplete: Variable) -> Variable:
    """At an absent bound a distribution function is constant, but PyTensor's derivatives are NaN.

    An incomplete gamma or beta function is 0 if its first argument is infinite, and 1 if its
    second is.
    """
    first, second, *rest = incomplete.owner.inputs
    absent = [pt.eq(x, np.inf) for x in (first, second)]
    finite = pt.switch(absent[0], 1.0, first), pt.switch(absent[1], 1.0, second)
    inner = DIFFERENTIABLE.get(type(scalar_op(incomplete)), incomplete.owner.op)(*finite, *rest)
    is_upper = isinstance(scalar_op(incomplete), psm.GammaIncC)
    return pt.switch(absent[0] | absent[1], absent[0 if is_upper else 1], inner)


def _is_infinite(x: Variable) -> bool:
    if (value := number(x)) is not None:
        return bool(np.isinf(value))
    passing = operands(x, (ps.Add, ps.Sub, ps.Neg, ps.Mul)) or operands(x, ps.TrueDiv)[:1]
    return any(_is_marked_infinite(operand) for operand in passing)


def _is_marked_infinite(x: Variable) -> bool:
    x = stripped(x, DimShuffle)
    if inner := operands(x, special.StopGradient):
        return _is_infinite(inner[0])
    return bool(np.isinf(number(x) or 0))


def _switched_to_poisson(choice: Variable) -> list[Variable]:
    sides = operands(unpadded(choice.owner.inputs[0]), ps.GT)
    is_limit = sides and number(sides[1]) == _POISSON_FROM and nodes_of([choice], psm.GammaLn)
    return sides[:1] if is_limit else []


def _as_log_normal_cdf(choice: Variable) -> Variable | None:
    """PyMC spells log Φ with a formula for each tail. It is recognised by its values."""
    sides = operands(choice.owner.inputs[0], ps.LogicalComparison)
    compared = [x for x in sides if number(x) is None]
    if len(compared) != 1 or not any(operands(x, ps.Log1p) for x in choice.owner.inputs):
        return None
    inside = [x for x in ancestors([choice], compared) if x not in compared]
    if not all(scalar_op(x) or number(x) is not None for x in inside):
        return None
    z = np.array([-30.0, -4.0, -1.5, -0.3, 0.6, 2.0, 4.0, 30.0])
    with np.errstate(all="ignore"):
        values = np.ravel(Program(compared, [choice])(z)[0])
    for sign, argument in ((1, compared[0]), (-1, -compared[0])):
        if np.allclose(values, log_ndtr(sign * z), rtol=_SAME_FUNCTION, atol=0):
            return special.log_normal_cdf(argument)
    return None


def _as_sigmoid(top: Variable | None, bottom: Variable) -> Variable | None:
    """top / (1 + exp(t)), without the overflow."""
    constant, atoms = linear_form(bottom)
    if constant != 1 or list(atoms.values()) != [1]:
        return None
    [exponential] = atoms
    if not (exponent := operands(exponential, ps.Exp)):
        return None
    if top is exponential:
        return pt.sigmoid(exponent[0])
    share = pt.sigmoid(-exponent[0])
    return share if top is None or number(top) == 1 else top * share


def _better_sum(output: Variable) -> Variable | None:
    constant, atoms = linear_form(output)
    gammas = {x: linear_form(inner[0]) for x in atoms if (inner := operands(x, psm.GammaLn))}
    for top, bottom in permutations(gammas, 2):
        # These are log Γ(a + b) and log Γ(a) if a is real and b is not just a's twin.
        a, b = gammas[bottom], combine([(1, gammas[top]), (-1, gammas[bottom])])
        is_rising = any(map(is_real, a[1])) and a[1].items() <= gammas[top][1].items()
        if is_rising and atoms[top] == -atoms[bottom] and (atoms[top] > 0 or _is_count(*b)):
            ratio = special.log_rising(_expression(*a), _expression(*b))
            rest = {atom: factor for atom, factor in atoms.items() if atom not in (top, bottom)}
            merged = _expression(constant, {ratio: atoms[top], **rest})
            again = _better_sum(merged)
            return merged if again is None else again
    return None


def _is_count(constant: float, atoms: dict[Variable, float]) -> bool:
    """Whether a linear form is a sum of whole numbers, as in a compound count."""
    is_whole = float(constant).is_integer() and not any(map(is_real, atoms))
    return is_whole and (constant > 0 or bool(atoms))


def _expression(constant: float, atoms: dict[Variable, float]) -> Variable:
    terms = [atom if factor == 1 else np.float64(factor) * atom for atom, factor in atoms.items()]
    if constant or not terms:
        terms.append(pt.constant(constant, dtype="float64"))
    return terms[0] if len(terms) == 1 else pt.add(*terms)


def _checked(node: Apply) -> Variable:
    logp, *required = node.inputs
    for condition in _open_conditions(required):
        logp = pt.switch(pt.all(condition) if condition.ndim else condition, logp, -np.inf)
    return logp


def _open_conditions(conditions: list[Variable]) -> Iterator[Variable]:
    """The elementwise conditions in PyMC's nested ``all`` that can fail."""
    for condition in conditions:
        if parts := operands(condition, (ScalarFromTensor, MakeVector, All)):
            yield from _open_conditions(parts)
        elif not _always_holds(condition):
            yield condition


def _always_holds(condition: Variable) -> bool:
    if number(condition):
        return True
    # exp(x) > 0 counts as certain: where it underflows, the density itself says so.
    pair = inequality_sides(condition)
    if not pair or (number(pair[0]) is not None and number(pair[1]) is not None):
        return False
    return value_range(pair[0])[0] >= value_range(pair[1])[1]


def _expanded(node: Apply) -> Sequence[Variable] | Variable | None:
    op, (x, *rest) = node.op, node.inputs
    match op:
        case Softmax():
            return None
        case LogSoftmax():
            return x - log_sum_exp(x, op.axis)
        case LogSumExp():
            exponent, weights = _without_weights(x)
            return log_sum_exp(exponent, op.axis, weights).squeeze(op.axis)
        case LogAddExp():
            return log_add_exp(*node.inputs)
        case XLogY() | XLog1PY():
            logarithm = pt.log(rest[0]) if isinstance(op, XLogY) else pt.log1p(rest[0])
            [logarithm] = _accurate_above(node.inputs, [logarithm])
            return pt.switch(pt.eq(x, 0) & pt.isinf(logarithm), 0.0, x * logarithm)
    if op.pullback_overrides is not None or type(op).pullback is not OpFromGraph.pullback:
        return None
    return inlined(node, _make_accurate)


def _without_weights(x: Variable) -> tuple[Variable, Variable | None]:
    """Split log(w) + a, the terms of a mixture, into a and w."""
    terms = operands(x, ps.Add)
    for k, term in enumerate(terms):
        shuffled = operands(term, DimShuffle)
        if inner := operands((shuffled or [term])[0], ps.Log):
            weights = term.owner.op(inner[0]) if shuffled else inner[0]
            return pt.add(*terms[:k], *terms[k + 1 :]), weights
    return x, None


def _finished(node: Apply) -> Variable | None:
    if type(scalar_op(output := node.outputs[0])) is psm.Log1mexp:
        return special.log_complement(node.inputs[0])
    if operands(output, (ps.Add, ps.Sub)) and len((form := linear_form(output))[1]) == 1:
        [(atom, factor)] = form[1].items()
        if form[0] == -factor and (exponent := operands(unpadded(atom), ps.Exp)):
            return _typed_like(output, factor * pt.expm1(exponent[0]))
        if form[0] == -factor and (logit := operands(unpadded(atom), psm.Sigmoid)):
            return _typed_like(output, form[0] * pt.sigmoid(-logit[0]))
    if (pair := operands(output, ps.TrueDiv)) and nodes_of(pair[1:], psm.Gamma):
        # The derivative squares a divisor, and that of Γ(100) would overflow without a sign.
        size = special.stop_gradient(pt.switch(pt.isinf(pair[1]) | pt.eq(pair[1], 0), 1.0, pair[1]))
        return (pair[0] / size) / (pair[1] / size)
    if not isinstance(node.op, Softmax):
        return None
    return pt.exp(node.inputs[0] - log_sum_exp(node.inputs[0], node.op.axis))
