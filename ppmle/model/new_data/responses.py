"""A response rebuilt with its missing rows, at new data, or without its censoring."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import ShapeError
from pytensor.graph import Constant, Variable, ancestors
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import operands, stripped
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import new_input, rebuild
from ppmle.graph.rewrites.library import with_shapes_inferred
from ppmle.model import families
from ppmle.model.families import has_user_defined_part
from ppmle.model.new_data.independence import for_new_data, require_plain_density
from ppmle.model.new_data.substitution import mismatch
from ppmle.model.new_data.summaries import DataChange
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import declared_name, observed_cells
from ppmle.model.terms import Term, log_density, row_shape

# What PyMC and NumPy raise for data whose shapes or codes do not fit the model.
SHAPE_ERRORS = (ValueError, IndexError, AssertionError, TypeError, ShapeError)


def declared_distribution(fitted: ModelGraph, term: Term, *, censored: bool = True) -> Variable:
    """That of all the rows, missing or not, with its axes in the order in which PyMC draws it."""
    if term.distribution is None or term.observed is None:
        raise ModelError(f"{term.name} is a Potential, so the model gives it no distribution.")
    distribution, _ = families.plain_distribution(term.distribution)
    if declared_name(fitted, term) != term.name:
        distribution = _unsplit(distribution, observed_cells(fitted, term))
    return distribution if censored else stripped(distribution, CensoredRV)


def response_at(
    change: DataChange, term: Term, *, censored: bool = True, is_series: bool = False
) -> tuple[ModelGraph, Term]:
    """The term under its declared name, with a row for each row of the new data.

    The graph that comes with it holds its observed values, or stand-ins where there are none.
    Its axes are those of ``declared_distribution``.
    """
    fitted, new = change.fitted, change.new
    distribution = declared_distribution(fitted, term, censored=censored)
    assert term.distribution is not None and term.observed is not None
    name, axes = declared_name(fitted, term), families.plain_distribution(term.distribution)[1]
    seen, cells = np.asarray(fitted.data[term.observed]), observed_cells(fitted, term)
    if is_transposed := list(axes) != sorted(axes):
        seen, cells = seen.transpose(axes), cells.transpose(axes)
    adapted = partial(for_new_data, change, name, shape=cells.shape, is_series=is_series)
    distribution, shape = adapted(distribution), cells.shape
    if change.moved and term.shape and has_user_defined_part(distribution):
        filled = pt.constant(_stand_ins(seen, cells, shape, distribution.dtype))
        logp = log_density(name, distribution, [filled])
        require_plain_density(change, name, logp, shape, is_series=is_series)
    try:
        if change.moved:
            shape = _new_shape(change, distribution, cells.shape)
        if change.moved and families.is_random(distribution):
            distribution = _resized(fitted, distribution, shape, adapted)
        values = _stand_ins(seen, cells, shape, distribution.dtype)
        is_same = name == term.name and (shape, values.dtype) == (cells.shape, term.observed.dtype)
        is_same &= not is_transposed
        symbol = term.observed if is_same else new_input(name, values.dtype.name, shape)
        logp = log_density(name, distribution, [symbol])
        graph = new.with_data({symbol: values})
        given = np.shape(evaluate([logp], graph.space.values(change.point))[0])
        rows = row_shape(distribution, given, shape)
        logp = logp if rows == given else logp.reshape(rows)
        follows_data = term.shape == term.observed_shape[: len(term.shape)] or name != term.name
        if change.moved and follows_data and rows != shape[: len(rows)]:
            raise ValueError(f"{name} would have shape {rows}")
    except SHAPE_ERRORS as error:
        raise mismatch(fitted, new, name, families.arguments(distribution), error) from None
    return graph, Term(name, logp, rows, distribution, symbol, shape)


def _resized(
    fitted: ModelGraph,
    distribution: Variable,
    shape: tuple[int, ...],
    adapted: Callable[[Variable], Variable],
) -> Variable:
    resized = change_dist_size(distribution, shape[: len(shape) - distribution.owner.op.ndim_supp])
    if has_user_defined_part(distribution):
        # PyMC resizes a CustomDist with the model's own arguments, and not with those of its node.
        resized = adapted(rebuild([resized], replace=fitted.substitutes)[0])
    # A mixture counts its components by the shape of the old ones, which the new data break.
    old = [v for v in ancestors([distribution]) if families.is_random(v)]
    stale = [v for v in ancestors([resized]) if any(rv in old for rv in operands(v, Shape))]
    if not stale:
        return resized
    values = evaluate(with_shapes_inferred(stale), fitted.at_anchor)
    return rebuild([resized], replace=dict(zip(stale, map(pt.constant, values), strict=True)))[0]


def _unsplit(distribution: Variable, cells: Array) -> Variable:
    """PyMC masks the whole variable, or else each of its arguments."""
    node = distribution.owner
    if isinstance(node.op, PartialObservedRV):
        return node.inputs[0]

    def whole(argument: Variable) -> Variable:
        parts = operands(argument, AdvancedSubtensor)
        is_mask = len(parts) == 2 and isinstance(parts[1], Constant) and parts[1].dtype == "bool"
        return parts[0] if is_mask else argument

    size = cells.shape[: cells.ndim - node.op.ndim_supp]
    arguments = map(whole, node.op.dist_params(node))
    return node.op(*arguments, size=size, rng=node.inputs[0], return_next_rng=True)[1]


def _new_shape(
    change: DataChange, distribution: Variable, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Each axis follows the arguments that span it, or else the data that had its length."""
    arguments = as_tensors(families.arguments(distribution))
    arrays = [*arguments, *(v for v in ancestors([distribution]) if v in change.fitted.data)]
    before, after = change.as_fitted(arrays), change.as_fitted(arrays, change.new.data)
    pairs = [(np.shape(old), np.shape(new)) for old, new in zip(before, after, strict=True)]
    lengths: dict[int, int] = {}
    for old, new in pairs:
        for n, m in zip(old, new, strict=True):
            if n != m and lengths.setdefault(n, m) != m:
                raise ValueError("their lengths differ")
    # Where two axes are equally long, only the arguments' own axes tell which one has changed.
    resized = {
        axis
        for old, new in pairs[: len(arguments)]
        if len(old) == len(shape)
        for axis, n in enumerate(shape)
        if n == old[axis] != new[axis]
    }
    order = sorted(range(len(shape)), key=lambda axis: axis not in resized)
    found = {axis: lengths.pop(shape[axis], shape[axis]) for axis in order}
    return tuple(found[axis] for axis in range(len(shape)))


def _stand_ins(seen: Array, cells: Array, shape: tuple[int, ...], dtype: str) -> Array:
    values = np.resize(seen, shape).astype(dtype)
    if shape == cells.shape:
        values[cells] = np.ravel(seen)
    return values
