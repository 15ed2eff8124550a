"""Priors in the words of the analyst: ``Normal(0, 5)``, ``Normal(mu, tau)``."""

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Variable, ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import generators, value_ancestors
from ppmle.graph.analysis.nodes import is_matrix_product, operands, scalar_op
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import new_input, rebuild, with_inputs_replaced
from ppmle.model.families import is_random
from ppmle.model.priors.forms import element_of, form_of
from ppmle.model.reader import ModelGraph
from ppmle.text.wording import listing

_MOST_NUMBERS = 6  # A longer array is written as its range.
_LONGEST = 60  # In characters. A longer expression is written as "a function of" its variables.
_DEEPEST = 8  # The same for one that is nested more deeply.
# The sign of each operator, and how tightly it binds.
_OPERATORS = {ps.Add: ("+", 1), ps.Sub: ("-", 1), ps.Mul: ("*", 2), ps.TrueDiv: ("/", 2)}
_POWER, _ATOM = 3, 4
_UNWRITTEN = (DimShuffle, Alloc, SpecifyShape, TypeCastingOp, CheckAndRaise, ps.Identity, ps.Cast)
# Families whose arguments would be misread without their keywords.
_BY_KEYWORD = ("LKJCholeskyCov", "LKJCorr", "SkewNormal", "AsymmetricLaplace", "NegativeBinomial")
_OF_SHARES = ("Dirichlet", "Mixture")  # The length of their first argument is part of the prior.
_ENDS = ("lower", "upper")


class _TooIntricate(Exception):
    """The expression would be of no help to a reader."""


class Writer:
    """Writes a model's variables and long data by name, and anything else as numbers."""

    def __init__(self, graph: ModelGraph) -> None:
        model = graph.model
        self._data, self._substitutes = graph.data, dict(graph.substitutes)
        self._names: dict[Variable, str] = {}
        derived = [v for name, v in graph.deterministics.items() if graph.free_names_in(name)]
        for variable in [*model.free_RVs, *derived]:
            symbol = new_input(variable.name, variable.type.dtype, variable.type.shape)
            self._substitutes[variable] = typed_as(variable, symbol)
            self._names[symbol] = variable.name
        # A long pm.Data says more by its name than by its range.
        long = [v for v in model.data_vars if np.size(graph.data.get(v, 0)) > _MOST_NUMBERS]
        self._names |= {v: v.name for v in long}

    def distribution(
        self, prior: Variable, element: tuple[tuple[int, ...], int] | None = None
    ) -> str:
        """``element`` is the variable's shape, and the flat position of one of its elements."""
        stated = with_inputs_replaced(prior, self._substitutes)
        if not has_named_dims(stated):
            [stated] = as_tensors([stated])
        if element is not None:
            try:
                stated = element_of(stated, *element, self._names)
            except (NotImplementedError, TypeError, *IMPOSSIBLE):
                pass
        return self._family(stated) if has_named_dims(stated) else self._text(stated)

    def expression(self, variable: Variable) -> str:
        """What a Potential or a Deterministic is made of."""
        others = {v: new for v, new in self._substitutes.items() if v is not variable}
        return self._text(as_tensors(rebuild([variable], replace=others))[0])

    def _text(self, v: Variable) -> str:
        if is_random(v):
            return self._family(v)
        try:
            text = self._written(v, _DEEPEST)[0]
            if len(text) <= _LONGEST or generators([v]) or not self._variables_in(v):
                return text
        except _TooIntricate:
            pass
        parts = self._variables_in(v) or [self._family(x) for x in ancestors([v]) if is_random(x)]
        return f"a function of {listing(parts) or 'the data'}"

    def _variables_in(self, v: Variable) -> list[str]:
        used = value_ancestors([v])
        return [name for symbol, name in self._names.items() if symbol in used]

    def _family(self, distribution: Variable) -> str:
        family, arguments = form_of(distribution)
        parts: list[str] = []
        for keyword, argument in arguments.items():
            text = self._text(argument)
            if family in _OF_SHARES and not parts:
                text = self._spelled_out(argument) or text
            is_cut = keyword in _ENDS and family.startswith(("Truncated", "Censored"))
            if (is_cut and text.endswith("inf")) or (keyword == "n" and family.startswith("LKJ")):
                continue
            parts.append(f"{keyword}={text}" if is_cut or family in _BY_KEYWORD else text)
        return f"{family}({', '.join(parts)})" if parts else family

    def _spelled_out(self, v: Variable) -> str | None:
        """A short vector of numbers with every element, even if they are equal."""
        if self._variables_in(v) or generators([v]):
            return None
        [values] = evaluate([v], self._data)
        return _listed(values) if np.ndim(values) == 1 and len(values) <= _MOST_NUMBERS else None

    def _written(self, v: Variable, depth: int) -> tuple[str, int]:
        """The text, and how tightly it is bound together."""
        if v in self._names or is_random(v):
            return self._names.get(v) or self._family(v), _ATOM
        if inner := operands(v, _UNWRITTEN) or operands(v, ps.Second)[1:]:
            return self._written(inner[0], depth)
        if not self._variables_in(v) and not generators([v]):
            try:
                return _numbers(evaluate([v], self._data)[0]), _ATOM
            except (KeyError, TypeError, *IMPOSSIBLE):
                raise _TooIntricate from None
        if depth == 0 or v.owner is None:
            raise _TooIntricate

        def part(x: Variable, binding: int = 0) -> str:
            text, own = self._written(x, depth - 1)
            return text if own >= binding else f"({text})"

        inputs, op = v.owner.inputs, scalar_op(v)
        if isinstance(op, ps.Mul) and (precision := _precision(inputs)) is not None:
            return f"{part(precision, _ATOM)} ** -0.5", _POWER
        match op or v.owner.op:
            case _ if type(op) in _OPERATORS:
                sign, binding = _OPERATORS[type(op)]
                rest = [part(x, binding + (sign in "-/")) for x in inputs[1:]]
                rest = [text for text in rest if text != ("0" if binding == 1 else "1")]
                if not rest:
                    return self._written(inputs[0], depth - 1)
                return f" {sign} ".join([part(inputs[0], binding), *rest]), binding
            case _ if is_matrix_product(v.owner):
                return " @ ".join(part(x, _POWER) for x in inputs), 2
            case ps.Pow():
                return " ** ".join(part(x, _ATOM) for x in inputs), _POWER
            case ps.Neg():
                return f"-{part(inputs[0], 2)}", 1
            case ps.Reciprocal():
                return f"1 / {part(inputs[0], _POWER)}", 2
            case ps.UnaryScalarOp():
                return f"{type(op).__name__.lower()}({part(inputs[0])})", _ATOM
            case Sum():
                return f"sum({part(inputs[0])})", _ATOM
            case Subtensor() if all(isinstance(k, int) for k in v.owner.op.idx_list):
                return f"{part(inputs[0], _ATOM)}[{', '.join(map(part, inputs[1:]))}]", _ATOM
            case Subtensor() | AdvancedSubtensor():
                return f"{part(inputs[0], _ATOM)}[...]", _ATOM
        raise _TooIntricate


def _precision(factors: list[Variable]) -> Variable | None:
    """PyMC turns ``tau=`` into ``abs(tau) ** -0.5 * sign(tau)``."""
    signed, power = operands(factors[-1], ps.Sign), operands(factors[0], ps.Pow)
    is_match = len(factors) == 2 and signed and power and operands(power[0], ps.Abs) == signed
    return signed[0] if is_match else None


def _numbers(values: Array) -> str:
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, dtype=float)
    texts = [_number(x) for x in np.unique(values)[[0, -1]]] if values.size else ["[]"]
    if len(set(texts)) == 1:
        return texts[0]
    if np.squeeze(values).ndim == 1 and values.size <= _MOST_NUMBERS:
        return _listed(values.ravel())
    if values.size <= _MOST_NUMBERS:
        return _listed(values)
    if values.ndim == 2 and min(values.shape) > 1:
        is_diagonal = len(values) == len(values.T) and not (values - np.diag(np.diag(values))).any()
        rows, columns = values.shape
        return (
            f"diag({_numbers(np.diag(values))})" if is_diagonal else f"a {rows} × {columns} matrix"
        )
    return f"[{' to '.join(texts)}]"


def _listed(values: Array) -> str:
    return f"[{', '.join(map(_listed, values))}]" if np.ndim(values) else _number(float(values))


def _number(x: float) -> str:
    """To four digits, but a large number in full unless that takes many zeros."""
    return (
        f"{x:.0f}"
        if 1e4 <= abs(x) < 1e6
        else f"{x + 0.0:.4g}".replace("e+0", "e").replace("e-0", "e-")
    )
