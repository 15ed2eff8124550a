"""Missing values that the user wrote into an array of data by hand, as with ``set_subtensor``."""

from collections.abc import Collection

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.transforms import Interval
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.random.basic import UniformRV

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import dependents, value_ancestors
from ppmle.graph.analysis.linearity import WRITING, selected_inputs
from ppmle.graph.analysis.nodes import core_op, is_matrix_product, is_real, nodes_of, reads_shape
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import rebuild
from ppmle.model.data.snapshot import Snapshot
from ppmle.model.families import family, is_improper, parameters
from ppmle.model.reader import ModelGraph
from ppmle.model.restating.restated import Change, FreeVariable
from ppmle.model.roles import parents

# With fewer distinct values an array is a pattern, such as the zeros and ones among loadings.
_LEAST_DISTINCT = 10


def imputed_names(graph: ModelGraph) -> list[str]:
    """The parameters that only fill cells in arrays whose other cells are data."""
    model = graph.model
    terms = [term for term in graph.roles.terms if term not in model.free_RVs]
    if not nodes_of(terms, (*WRITING, Join)):
        return []
    used = (rv for rv in graph.roles.parameters if is_real(rv))
    return [rv.name for rv in used if _fills_data(graph, terms, rv)]


def _fills_data(graph: ModelGraph, terms: list[Variable], rv: Variable) -> bool:
    filled = [v for v in _holding(terms, rv) if isinstance(v.owner.op, (*WRITING, Join))]
    if not filled or rv in value_ancestors(terms, {v.owner for v in filled}):
        return False
    # Only once it is complete, since an array may start as uninitialised memory.
    partial = set(ancestors(v.owner.inputs[0] for v in filled))
    filled = [v for v in filled if v not in partial]
    unknown = graph.space.values(np.full(graph.space.size, np.nan))
    with np.errstate(all="ignore"):
        arrays = evaluate(rebuild(filled, replace=graph.substitutes), unknown)
    cells = {v: np.unique(x[np.isfinite(x)]) for v, x in zip(filled, arrays, strict=True)}
    return any(
        known.size >= _LEAST_DISTINCT
        and not (isinstance(v.owner.op, Join) and _starts_a_series(graph, rv, known))
        for v, known in cells.items()
    )


def _starts_a_series(graph: ModelGraph, rv: Variable, known: Array) -> bool:
    """Joining also puts unknown first values before a lagged series, and those are parameters."""
    model = graph.model
    if parents(model, rv):
        return False
    responses = [graph.substitutes[y] for y in model.observed_RVs if rv in parents(model, y)]
    is_lag = any(np.isin(known, y).all() for y in evaluate(as_tensors(responses), graph.data))
    return is_lag or graph.space.layout[rv.name].size == 1


def _holding(terms: list[Variable], rv: Variable) -> list[Variable]:
    """The variable, and the arrays that only rearrange it among others."""
    found = [rv]
    for node in toposort(terms):
        if any(node.inputs[k] in found for k in selected_inputs(node)):
            found += node.outputs
    return found


def has_density_from_potential(model: pm.Model, rv: Variable) -> bool:
    """Whether a Potential is the density of these cells, and does not just use them to predict."""
    varying, predictors = dependents(model.potentials, set(model.free_RVs) - {rv}), set()
    holding = set(_holding(model.potentials, rv))
    for node in toposort(model.potentials):
        if holding.isdisjoint(node.inputs) or reads_shape(node):
            continue
        is_scaled = isinstance(core_op(node), ps.Mul) or is_matrix_product(node)
        if is_scaled and not varying.isdisjoint(set(node.inputs) - holding):
            predictors.add(node)
        elif varying.isdisjoint(node.inputs):
            holding.update(node.outputs)
    return rv in value_ancestors(model.potentials, predictors)


def is_placeholder(model: pm.Model, rv: Variable) -> bool:
    """Whether its own distribution only gives it a range."""
    return is_improper(rv) or (family(rv) is UniformRV and not parents(model, rv))


def uniform_placeholder(
    model: pm.Model, snapshot: Snapshot, imputed: Collection[str]
) -> Change | None:
    """The change that leaves the first such Uniform its range, and takes its density away."""
    for rv in (model[name] for name in imputed):
        if is_improper(rv) or not is_placeholder(model, rv):
            continue
        if has_density_from_potential(model, rv):
            ends = evaluate(parameters(rv), snapshot.data)
            flat = pm.Flat.dist(shape=snapshot.starts[rv].shape)
            flat.name, dims = rv.name, model.named_vars_to_dims.get(rv.name)
            within = Interval(bounds_fn=lambda *_, ends=ends: ends)
            free = FreeVariable(flat, dims, within, snapshot.starts[rv])
            note = f"A Potential is the density of {rv.name}, so its Uniform only sets its range."
            return Change(note, {rv: flat}, free=(free,))
    return None
