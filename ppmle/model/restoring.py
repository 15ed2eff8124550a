"""Lends a model the data that it had when it was read, for work that PyMC must do itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors

from ppmle.arrays import Array
from ppmle.model.graph.program import evaluate
from ppmle.model.reader import ModelGraph


@contextmanager
def as_read(graph: ModelGraph) -> Iterator[None]:
    """Undo any later ``pm.set_data`` inside the block, and redo it on the way out."""
    model = graph.model
    values = {
        shared: shared.get_value(borrow=True)
        for shared, kept in graph.data.items()
        if isinstance(shared, SharedVariable) and _differs(shared.get_value(borrow=True), kept)
    }
    coords = {
        dim: labels
        for dim, labels in model.coords.items()
        if labels is not graph.coords.get(dim, labels)
    }
    try:
        for shared in values:
            shared.set_value(np.asarray(graph.data[shared], dtype=shared.type.dtype))
        model.coords.update({dim: graph.coords[dim] for dim in coords})
        yield
    finally:
        for shared, value in values.items():
            shared.set_value(value, borrow=True)
        model.coords.update(coords)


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
    is_array = isinstance(kept, np.ndarray) and kept.dtype.kind in "biuf"
    return is_array and now is not kept and not np.array_equal(now, kept, equal_nan=True)
