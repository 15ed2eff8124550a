"""The data that a model had when it was read: as arrays, as fingerprints, or put back for PyMC."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors
from scipy import sparse

from ppmle.arrays import Array, Vector, irregular
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.families import has_user_defined_part
from ppmle.model.reader import ModelGraph

_TOLERANCE = 1e-10  # Loose enough for data that were standardised on another machine.


@contextmanager
def original_data(graph: ModelGraph) -> Iterator[None]:
    """Undo any later ``pm.set_data`` or edit to an array inside the block, and then redo it.

    An array that was too large to copy cannot be put back. ``Fit.require_model`` checks those.
    """
    model = graph.model
    kept = {v: x for v, x in graph.data.items() if isinstance(v, SharedVariable)} | {
        v: new.data if isinstance(new, Constant) else graph.data[new]
        for v, new in graph.substitutes.items()
        if isinstance(v, Constant)
    }
    values = {v: _held_by(v) for v in kept if _differs(_held_by(v), kept[v])}
    coords = {dim: labels for dim, labels in model.coords.items() if dim in graph.coords}
    try:
        for variable in values:
            _put(variable, kept[variable].astype(variable.type.dtype))
        model.coords.update({dim: graph.coords[dim] for dim in coords})
        require_same_densities(graph)
        yield
    finally:
        for variable, value in values.items():
            _put(variable, value)
        model.coords.update(coords)


def require_same_densities(graph: ModelGraph) -> None:
    """Refuse to run the user's own ``logp`` again if it now reads other values than it did."""
    for term in graph.terms:
        if term.distribution is not None and has_user_defined_part(term.distribution):
            again = graph.term(graph.model[term.name])
            before, now = _constants(term.logp), _constants(again.logp)
            if len(before) != len(now) or any(map(_differs, now, before)):
                raise ModelError(
                    f"The log density of {term.name} has changed since the fit, because an array "
                    "or a variable that its function reads has. Fit again."
                )


def _constants(graph: Variable) -> list[Any]:
    return [variable.data for variable in ancestors([graph]) if isinstance(variable, Constant)]


def _held_by(variable: Variable) -> Any:
    return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)


def _put(variable: Variable, value: Any) -> None:
    if isinstance(variable, Constant):
        variable.data = value
    else:
        variable.set_value(value, borrow=True)


def observed_data(graph: ModelGraph) -> dict[str, Array]:
    """The value of each observed variable, as it was read."""
    variables = [rv for rv in graph.model.observed_RVs if rv in graph.substitutes]
    values = evaluate(graph.express(variables), graph.data)
    return {rv.name: np.asarray(value) for rv, value in zip(variables, values, strict=True)}


def constant_data(graph: ModelGraph) -> dict[str, Array]:
    """The value of each ``pm.Data`` that is no response, as it was read."""
    model = graph.model
    responses = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    return {
        variable.name: np.asarray(graph.data[variable])
        for variable in model.data_vars
        if variable in graph.data and variable not in responses
    }


def likelihood_data(graph: ModelGraph) -> tuple[dict[str, Array], dict[str, Array]]:
    """The observed variables and the ``pm.Data`` that the likelihood reads."""
    used = set(ancestors([term.logp for term in graph.terms]))
    terms = {term.name for term in graph.terms}
    return (
        {name: value for name, value in observed_data(graph).items() if name in terms},
        {name: value for name, value in constant_data(graph).items() if graph.model[name] in used},
    )


def _differs(now: Any, kept: Any) -> bool:
    if sparse.issparse(kept):
        return now.shape != kept.shape or (now != kept).nnz > 0
    is_array = isinstance(kept, np.ndarray) and kept.dtype.kind in "biuf"
    return is_array and now is not kept and not np.array_equal(now, kept, equal_nan=True)


class Fingerprints(NamedTuple):
    """Sums that tell the observed variables, and the likelihood's ``pm.Data``, from other data."""

    observed: Mapping[str, Vector]
    constant: Mapping[str, Vector]

    @classmethod
    def of(cls, graph: ModelGraph) -> "Fingerprints":
        both = likelihood_data(graph)
        return cls(*({name: fingerprint(x) for name, x in data.items()} for data in both))


def fingerprint(values: Array) -> Vector:
    """The size, three sums that ignore the order, and one that does not."""
    flat = np.asarray(values, dtype=float).ravel()
    finite = np.where(np.isfinite(flat), flat, 0.0)
    waves = irregular(flat.size)
    spread = np.abs(finite - finite.mean()).sum() if flat.size else 0.0
    return np.array([flat.size, np.abs(finite).sum(), finite.sum(), spread, finite @ waves])


def is_same(first: Vector, second: Vector, *, in_order: bool = True) -> bool:
    gaps = np.abs(first - second)[1 : None if in_order else -1]
    return bool(first[0] == second[0] and (gaps <= _TOLERANCE * first[1]).all())
