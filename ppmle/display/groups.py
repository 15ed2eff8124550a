"""Each group's own effect, such as ``mu + tau * z``, where the model's latent is the bare ``z``."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor
from pytensor.xtensor.indexing import Index
from pytensor.xtensor.vectorization import XElemwise

from ppmle.arguments import critical_z
from ppmle.arrays import Array, Indices, Matrix, Vector, positions
from ppmle.display.sources import Results, median_and_interval, sampled_points
from ppmle.fitting.quantities.latents import conditional_estimates
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import value_ancestors
from ppmle.graph.analysis.nodes import core_op, number, operands, reads_shape, scalar_op, stripped
from ppmle.inference.prediction.predictive_state import effect_names
from ppmle.likelihood.function import GraphFunction
from ppmle.model.latent.hierarchy import is_shared_by_groups
from ppmle.model.layout import Field, Layout
from ppmle.model.roles import free_variables_in, parents
from ppmle.posterior.draws.reading import draws_of, sample_dataset
from ppmle.posterior.result import Comparison
from ppmle.problem.latent.interface import conditional
from ppmle.problem.problem import Problem

# An axis of at most this length holds kinds of effect, such as an intercept and a slope.
_MOST_COMPONENTS = 4
_MOST_DRAWS = 2000  # An effect that the posterior does not hold is computed for so many draws.
_SIGNS = {ps.Add: " + ", ps.Sub: " − ", ps.Mul: " × ", ps.TrueDiv: " / ", Dot: " × "}


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """One kind of effect. Each matrix has a row of estimate, lower and upper limit for each group.

    ``posteriors`` go by their names in ``Results.comparisons``. ``is_grouped`` is false for
    effects that belong to no groups, such as those of a smooth or a walk.
    """

    variable: str
    label: str
    groups: Sequence[str]
    modes: Matrix
    posteriors: Mapping[str, Matrix]
    is_grouped: bool


class _Effect(NamedTuple):
    """``formula`` is an expression of the model's variables, unless the fit was loaded bare."""

    variable: str
    field: Field
    formula: Variable | None
    mode: Vector
    se: Vector


class _Step(NamedTuple):
    """A variable of the model's graph, the same with an element for each group, and its text."""

    variable: Variable
    by_group: Variable
    text: str
    is_scaled: bool = False
    component: float = 0


def group_effects(results: Results, var_names: Sequence[str] | None = None) -> list[GroupEffects]:
    """By default each group's own effects; or else these variables of ``fit.latent``."""
    fit, found = results.fit, []
    if var_names is None:
        effects = _own_effects(fit)
    else:
        effects = [_reported(fit, name) for name in var_names]
    for effect in effects:
        reach = critical_z(results.ci_prob) * effect.se
        modes = np.column_stack([effect.mode, effect.mode - reach, effect.mode + reach])
        posteriors = {
            name: median_and_interval(draws, results.ci_prob)
            for name, comparison in results.comparisons.items()
            if (draws := _draws(comparison, effect)) is not None
        }
        is_grouped = _is_grouped(fit, effect)
        for label, groups, at in _components(effect.field):
            own = {name: rows[at] for name, rows in posteriors.items()}
            found.append(GroupEffects(effect.variable, label, groups, modes[at], own, is_grouped))
    return found


def _is_grouped(fit: Fit, effect: _Effect) -> bool:
    if effect.formula is None:
        return True
    problem, _ = fit.require_model("An effect")
    behind = {rv.name for rv in free_variables_in(problem.declared.model, [effect.formula])}
    own = behind.intersection(effect_names(problem))
    return bool(own) and not any(is_shared_by_groups(problem.graph, name) for name in own)


def _reported(fit: Fit, name: str) -> _Effect:
    formula = fit.require_model("An effect")[0].declared.model[name] if fit.has_model else None
    mode, se = (np.ravel(each[name]) for each in (fit.latent, fit.latent_se))
    return _Effect(name, Field.of_array(fit.latent[name]), formula, mode, se)


def _own_effects(fit: Fit) -> list[_Effect]:
    """All that ``fit.latent`` holds, but for a standardised latent what the model makes of it."""
    reported = {str(name): _reported(fit, str(name)) for name in fit.latent}
    if not fit.has_model or not reported:
        return list(reported.values())
    problem, _ = fit.require_model("An effect")
    declared, latents, found = problem.declared, problem.latents.names, []
    for name, effect in reported.items():
        if name not in latents or parents(declared.model, declared.model[name]):
            found.append(effect)
        elif not any(
            name in declared.free_names_in(other)
            and made.field.size >= max(effect.field.shape or [1])
            for other, made in reported.items()
            if other not in latents
        ):
            found += list(_scaled_effects(fit, effect)) or [effect]
    return found


def _scaled_effects(fit: Fit, latent: _Effect) -> Iterator[_Effect]:
    problem, solution = fit.require_model("An effect")
    if latent.formula is None:
        return
    ends = _Walk(problem, latent.field).ends(_Step(latent.formula, latent.formula, latent.variable))
    scaled = {step.text: step for step in ends if step.is_scaled}
    for step in sorted(scaled.values(), key=lambda step: step.component):
        shape, quantity = conditional(problem.latents, step.by_group)
        mode, se = np.full((2, int(np.prod(shape))), np.nan)
        if problem.latents.are_estimable(solution):
            found = conditional_estimates(quantity, solution, None)
            mode, se = found.value, found.se
        field = _like(latent.field, step.text, shape)
        yield _Effect(latent.variable, field, step.by_group, mode, se)


class _Walk:
    """Follows a latent toward the data while all its groups are scaled or shifted alike."""

    def __init__(self, problem: Problem, field: Field) -> None:
        self._model, self._field = problem.declared.model, field
        self._parameters = set(problem.space.slices)
        self._clients: dict[Variable, list[Apply]] = defaultdict(list)
        for node in toposort(problem.declared.roles.terms):
            for given in () if reads_shape(node) else dict.fromkeys(node.inputs):
                self._clients[given].append(node)

    def ends(self, step: _Step) -> Iterator[_Step]:
        for node in self._clients[step.variable]:
            following = self._through(node, step)
            yield from [step] if following is None else self.ends(following)

    def _through(self, node: Apply, step: _Step) -> _Step | None:
        op, output = core_op(node), node.outputs[0]
        op = op.scalar_op if isinstance(op, XElemwise) else op
        if isinstance(op, Index):
            is_lookup = node.inputs[0] is step.variable and step.variable.ndim == output.ndim == 1
            return step._replace(variable=output) if is_lookup else None
        if isinstance(op, CumOp):
            summed, text = node.op(step.by_group), f"cumsum({step.text})"
            return step._replace(variable=output, by_group=summed, text=text)
        if isinstance(op, ps.Identity | TypeCastingOp):
            return step._replace(variable=output)
        if isinstance(op, Subtensor | AdvancedSubtensor):
            return self._indexed(node, step) if node.inputs[0] is step.variable else None
        if isinstance(op, DimShuffle):
            return step._replace(variable=output, by_group=node.op(step.by_group))
        others = [given for given in node.inputs if given is not step.variable]
        if type(op) not in _SIGNS or not all(map(self._is_common, others)):
            return None
        is_sum = isinstance(op, ps.Add | ps.Sub)
        own = f"({step.text})" if not is_sum and " + " in step.text else step.text
        inputs = [step.by_group if v is step.variable else v for v in node.inputs]
        text = _SIGNS[type(op)].join(own if v is step.variable else _text(v) for v in node.inputs)
        # A product with a Cholesky factor would tell a reader nothing.
        text = f"scaled {own}" if isinstance(op, Dot) else text
        return _Step(output, node.op(*inputs), text, step.is_scaled or not is_sum, step.component)

    def _indexed(self, node: Apply, step: _Step) -> _Step | None:
        """A look-up by the rows' codes becomes all the groups; a fixed index picks a component."""
        indices = indices_from_subtensor(node.inputs[1:], node.op.idx_list)
        is_codes = [isinstance(k, Variable) and getattr(k, "ndim", 0) > 0 for k in indices]
        fixed = [k for k in indices if isinstance(k, Variable) and getattr(k, "ndim", 1) == 0]
        picks = [number(stripped(k, TensorFromScalar)) for k in fixed]
        if sum(is_codes) > 1 or None in picks:
            return None
        kept = tuple(
            slice(None) if codes else k for k, codes in zip(indices, is_codes, strict=True)
        )
        text = step.text
        if picks and self._field.shape:
            index = min(self._field.coords, key=len)
            keys = (index[int(k)] if k < len(index) else int(k) for k in picks if k is not None)
            text = _component(text, ", ".join(map(str, keys)))
            step = step._replace(component=picks[0] or 0)
        return step._replace(variable=node.outputs[0], by_group=step.by_group[kept], text=text)

    def _is_common(self, variable: Variable) -> bool:
        """Whether it is made of parameters and single numbers, and of no array of data."""
        if not {rv.name for rv in free_variables_in(self._model, [variable])} <= self._parameters:
            return False
        found = value_ancestors([variable], {rv.owner for rv in self._model.free_RVs})
        arrays = (v for v in found if v.owner is None and getattr(v, "ndim", 0) > 0)
        return all(map(self._is_layout, arrays))

    def _is_layout(self, array: Variable) -> bool:
        """One number, or the few indices that unpack a Cholesky factor."""
        data = getattr(array, "data", None)
        if data is None or np.size(data) == 1:
            return data is not None
        components = min(self._field.shape) if len(self._field.shape) == 2 else 0
        return np.size(data) <= components * (components + 1) // 2


def _text(variable: Variable) -> str:
    """A scale or a mean, by its name, or else by that of the variable that it is made from."""
    bare = stripped(variable, DimShuffle)
    if bare.name or (value := number(bare)) is not None:
        return bare.name or f"{value:g}"
    if (picked := operands(bare, Subtensor)) and len(picked) == 2 and number(picked[1]) is not None:
        return f"{_text(picked[0])}[{number(picked[1]):g}]"
    if (op := scalar_op(bare)) is not None and len(bare.owner.inputs) == 1:
        return f"{type(op).__name__.lower()}({_text(bare.owner.inputs[0])})"
    return next((v.name for v in ancestors([bare]) if v.name), "…")


def _like(latent: Field, name: str, shape: tuple[int, ...]) -> Field:
    """A field of this shape with the latent's labels, in whatever order its axes now are."""
    shape = tuple(length for length in shape if length > 1)
    if shape == latent.shape:
        return replace(latent, name=name)
    by_length = {len(index): index for index in latent.coords}
    coords = tuple(by_length.get(length, pd.RangeIndex(length)) for length in shape)
    return Field(name, tuple(f"axis_{k}" for k in range(len(shape))), coords)


def _draws(comparison: Comparison, effect: _Effect) -> Array | None:
    """A row for each draw; None if the posterior has neither the effect nor its makings."""
    posterior, field = sample_dataset(comparison.idata), effect.field
    if field.name in posterior:
        return draws_of(posterior, Layout((field,))).reshape(-1, field.size)
    if effect.formula is None:
        return None
    graph = comparison.fit.require_model("An effect")[0].graph
    function = GraphFunction(graph.express([effect.formula])[0], graph.space)
    draws = np.array(
        list(map(function.value, sampled_points(comparison, graph.space, _MOST_DRAWS)))
    )
    return None if np.isnan(draws).all() else draws


def _component(text: str, key: object) -> str:
    return f"({text})[{key}]" if any(sign in text for sign in _SIGNS.values()) else f"{text}[{key}]"


def _components(field: Field) -> Iterator[tuple[str, list[str], Indices]]:
    """Intercepts and slopes are of different sizes, so each is a kind of its own."""
    cells = positions(field.shape)
    if cells.ndim == 2 and min(cells.shape) <= _MOST_COMPONENTS:
        short = int(cells.shape[1] <= cells.shape[0])
        groups = list(map(str, field.coords[1 - short]))
        for k, component in enumerate(field.coords[short]):
            yield _component(field.name, component), groups, np.moveaxis(cells, short, 0)[k]
    else:
        yield field.name, [label[len(field.name) + 1 : -1] for label in field.labels], cells.ravel()
