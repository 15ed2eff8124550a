"""Coefficients that are written as a product which is only their prior.

A horseshoe's ``z * local * tau`` has a scale for each coefficient, and ``chol @ z`` for a single
vector has more hyperparameters than values. Neither describes a population. The likelihood depends
on the product alone, so the product becomes the parameter.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions import transforms
from pymc.logprob.transforms import LogTransform
from pytensor.compile import SharedVariable, ViewOp
from pytensor.graph import Apply, Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import value_ancestors
from ppmle.graph.analysis.nodes import core_op, is_matrix_product, reads_shape
from ppmle.graph.analysis.shapes import is_single
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import new_input, rebuild
from ppmle.model.data.snapshot import Snapshot
from ppmle.model.families import covariance_order, is_discrete, is_over_covariances
from ppmle.model.restating.restated import Change, FreeVariable, unused_name
from ppmle.model.roles import free_variables_in
from ppmle.model.support.transforms import default_steps, kinds, steps_of
from ppmle.text.wording import listing

_COPYING = (DimShuffle, SpecifyShape, ViewOp, ps.Identity)


class _Product(NamedTuple):
    """An expression that is proportional to ``vector``, element by element or by a matrix."""

    variable: Variable
    vector: Variable
    # All the free variables in it.
    factors: list[Variable]


class Scaled(NamedTuple):
    """``result`` is ``operand`` times a single free number."""

    operand: Variable
    scale: Variable
    result: Variable


def prior_product(model: pm.Model, snapshot: Snapshot, kept: Collection[str]) -> Change | None:
    """The change for the first such product that holds none of the variables ``kept``."""
    vectors = [rv for rv in model.free_RVs if snapshot.starts[rv].size > 1]
    if len(vectors) < 2:
        return None
    terms = [*model.observed_RVs, *model.potentials]
    # If one factor may have either sign, so may the product.
    for vector in sorted(vectors, key=lambda rv: _is_positive(model, rv)):
        if not (_is_positive(model, vector) or _is_signed(model, vector)):
            continue
        found = [p for p in _multiples(model, terms, vector) if _is_prior(model, snapshot, p)]
        # The shared scales all belong to it, and then the user's own name is the best.
        found = [p for p in found if p.factors == found[-1].factors]
        product = next((p for p in found if p.variable in model.deterministics), None)
        if found and not any(rv.name in kept for rv in found[0].factors):
            return _change(model, snapshot, product or found[0])
    return None


def _multiples(model: pm.Model, terms: list[Variable], vector: Variable) -> Iterator[_Product]:
    """Each multiple of the vector through which alone it reaches the terms, from the first on."""
    variable = vector
    while (node := _only_use(terms, variable)) and _is_multiple(model, node, variable):
        variable = node.outputs[0]
        yield _Product(variable, vector, free_variables_in(model, [variable]))


def _only_use(terms: list[Variable], variable: Variable) -> Apply | None:
    uses = [node for node in toposort(terms) if variable in node.inputs and not reads_shape(node)]
    return uses[0] if len(uses) == 1 else None


def scaled_later(model: pm.Model, terms: list[Variable], variable: Variable) -> Scaled | None:
    """A shared scale may also come after the design matrix, as in ``tau * (X @ (z * local))``."""
    while node := _only_use(terms, variable):
        others = [other for other in node.inputs if other is not variable]
        if free := free_variables_in(model, others):
            is_scale = (
                len(others) == 1 and all(rv.ndim == 0 for rv in free) and is_single(others[0])
            )
            is_scaled = is_scale and isinstance(core_op(node), ps.Mul)
            return Scaled(variable, others[0].squeeze(), node.out) if is_scaled else None
        if not (
            is_matrix_product(node) or isinstance(core_op(node), (*_COPYING, AdvancedSubtensor))
        ):
            break
        variable = node.outputs[0]
    return None


def _is_multiple(model: pm.Model, node: Apply, variable: Variable) -> bool:
    op = getattr(node.op, "scalar_op", node.op)
    others = [other for other in node.inputs if other is not variable]
    if isinstance(op, _COPYING):
        return True
    if len(others) != len(node.inputs) - 1:
        return False
    if is_matrix_product(node):
        return any(map(is_over_covariances, free_variables_in(model, others)))
    is_scaled = isinstance(op, ps.Mul) or (
        isinstance(op, ps.TrueDiv) and node.inputs[0] is variable
    )
    # A predictor may be given other values, so it must stay outside.
    data = (v for v in value_ancestors(others, {rv.owner for rv in model.free_RVs}) if v.name)
    return is_scaled and not any(isinstance(v, SharedVariable) and v.type.ndim for v in data)


def _is_prior(model: pm.Model, snapshot: Snapshot, product: _Product) -> bool:
    """Whether it has a hyperparameter of its own for each element, and can take any value."""
    variable, start = product.variable, snapshot.starts[product.vector]
    others = [rv for rv in product.factors if rv is not product.vector]
    local = [
        rv
        for rv in others
        if start.size in (snapshot.starts[rv].size, covariance_order(rv, snapshot.starts[rv].shape))
    ]
    if not local or variable.type.ndim != start.ndim:
        return False
    terms = [*model.observed_RVs, *model.potentials]
    if value_ancestors(terms, {variable.owner}).issuperset(local):
        return False
    if any(map(is_discrete, others)) and not _is_in_matrix_product(terms, variable):
        return False  # Indicators that switch units off, as in occupancy, are the model's own.
    value = _at_ones(snapshot, product)
    if value.shape != start.shape or not (np.isfinite(value) & (value != 0)).all():
        return False
    are_positive = all(_is_positive(model, rv) for rv in others) and (value > 0).all()
    return _is_signed(model, product.vector) or bool(are_positive)


def _is_in_matrix_product(terms: list[Variable], variable: Variable) -> bool:
    nodes = filter(is_matrix_product, toposort(terms))
    return variable in ancestors([operand for node in nodes for operand in node.inputs])


@np.errstate(all="ignore")
def _at_ones(snapshot: Snapshot, product: _Product) -> Array:
    """Its value where each factor is at its initial value, or at 1 if that is 0."""
    starts = {rv: snapshot.starts[rv] for rv in product.factors}
    symbols = {rv: new_input(rv.name, rv.type.dtype, starts[rv].shape) for rv in starts}
    values = {symbols[rv]: np.where(x == 0, 1, x).astype(rv.type.dtype) for rv, x in starts.items()}
    typed = {rv: typed_as(rv, symbol) for rv, symbol in symbols.items()}
    graphs = as_tensors(rebuild([product.variable], replace=typed))
    return np.asarray(evaluate(graphs, {**snapshot.data, **values})[0])


def _is_signed(model: pm.Model, rv: Variable) -> bool:
    return not (is_discrete(rv) or model.rvs_to_transforms[rv] or default_steps(rv))


def _is_positive(model: pm.Model, rv: Variable) -> bool:
    return kinds(steps_of(model.rvs_to_transforms[rv])) == [LogTransform]


def _change(model: pm.Model, snapshot: Snapshot, product: _Product) -> Change:
    variable, vector = product.variable, product.vector
    terms, shape = [*model.observed_RVs, *model.potentials], snapshot.starts[vector].shape
    whole = mapped = last = variable
    is_signed = _is_signed(model, vector)
    if is_signed and (later := scaled_later(model, terms, variable)):
        whole, mapped, last = variable * later.scale, later.operand, later.result
    inside = value_ancestors([last]) - value_ancestors(terms, {last.owner})
    dropped = [rv for rv in model.free_RVs if rv in inside]
    rv = (pm.Flat if is_signed else pm.HalfFlat).dist(shape=shape)
    is_named = whole in model.deterministics
    factors = [
        vector.name,
        *(other.name for other in free_variables_in(model, [whole]) if other is not vector),
    ]
    rv.name = variable.name if is_named else unused_name(model, "_".join(factors))
    rv.tag.is_fixed_effect = True
    known = model.named_vars_to_dims
    dims = variable.type.dims if has_named_dims(variable) else known.get(vector.name)
    free = FreeVariable(rv, known.get(rv.name, dims), None if is_signed else transforms.log)
    note = (
        f"{rv.name} is estimated itself: as the product of {listing(factors)} it has "
        "hyperparameters for each value, which makes all that a prior. To integrate a factor out "
        "instead, name it in latent=."
    )
    [replacement] = rebuild([mapped], replace={variable: typed_as(variable, rv)})
    return Change(note, {last: replacement}, dropped, (free,), expressions={rv.name: whole})
