"""The model's data as they stand when it is read, safe from later edits to the user's arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xxhash
from pymc.distributions.continuous import InterpolatedRV
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors
from pytensor.graph.op import HasInnerGraph
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorConstant
from scipy import sparse

from ppmle.arrays import Array
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rebuilding import building, rebuild
from ppmle.model.families import user_densities
from ppmle.model.starting_values import initial_values
from ppmle.threads import of_pieces

# PyTensor hashes and folds constants as it builds a graph, so large ones are lifted out of it.
_LIFTED_FROM = 32
# In bytes. A larger array is shared with the user, so that a fit does not double the memory.
_COPIED_UP_TO = 2**25
_HASHED_AT_ONCE = 2**16  # A strided array is copied for hashing this many elements at a time.


class SharedArray:
    """An array that the user can still change, with a hash of what it held."""

    def __init__(self, name: str | None, values: Array, is_intact: bool = True) -> None:
        self.name, self.values = name, values
        self._digest = _digest(values) if is_intact else None

    @property
    def is_intact(self) -> bool:
        return _digest(self.values) == self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy may be stored in another order, which changes the hash.
        return SharedArray, (self.name, self.values, self.is_intact)


class Snapshot(NamedTuple):
    """The numbers in a model, which are the same whichever variables are its parameters."""

    # The value of each ``pm.Data``, and of each input that stands in for a large constant.
    data: Mapping[Variable, Any]
    # What takes the place of each constant array: a copy, or such an input.
    stand_ins: Mapping[Variable, Variable]
    # The arrays that could not be copied.
    shared_arrays: tuple[SharedArray, ...]
    # PyMC's initial value of each free variable.
    starts: Mapping[Variable, Array]


def take_snapshot(model: pm.Model) -> Snapshot:
    declared = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    with building():
        # A density that the user wrote can read data that the model never names.
        data, stand_ins, shared = _take_data(declared, [*declared, *user_densities(model)])
        return Snapshot(data, stand_ins, shared, initial_values(model, data))


def _take_data(
    declared: Sequence[Variable], everything: Sequence[Variable]
) -> tuple[dict[Variable, Any], dict[Variable, Variable], tuple[SharedArray, ...]]:
    constants = _arrays(declared)
    stand_ins = _copies(v for v in constants if not _is_lifted(v))
    stand_ins |= {v: v.type(name=v.name) for v in constants if _is_lifted(v)}
    given = {stand_ins[v]: v.data for v in constants if _is_lifted(v)} | {
        v: v.get_value(borrow=True)
        for v in ancestors(everything)
        if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
    }
    data = {symbol: _kept(value) for symbol, value in given.items()}
    shared = [(v.name, x) for v, x in given.items() if data[v] is x and isinstance(x, np.ndarray)]
    shared += [(v.name, v.data) for v in _in_loops(everything) if not sparse.issparse(v.data)]
    stand_ins |= _interpolation_grids(declared)
    # Each use of an array in the model makes a constant of its own.
    distinct = {id(values): (name, values) for name, values in shared}
    return data, stand_ins, tuple(SharedArray(*pair) for pair in distinct.values())


def with_own_constants(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs with copies of their arrays, such as those that a user's function closes over."""
    copies = _copies(_arrays(graphs))
    return rebuild(graphs, replace=copies) if copies else list(graphs)


def _arrays(graphs: Sequence[Variable]) -> list[Variable]:
    constants = (v for v in ancestors(graphs) if isinstance(v, Constant))
    return [v for v in constants if getattr(v.data, "ndim", 0)]


def _interpolation_grids(graphs: Sequence[Variable]) -> dict[Variable, Variable]:
    """As constants, because the density of ``pm.Interpolated`` can be built from nothing else."""
    grids = [v for node in nodes_of(graphs, InterpolatedRV) for v in node.op.dist_params(node)]
    return {v: TensorConstant(v.type, np.array(evaluate([v], {})[0])) for v in grids}


def _in_loops(graphs: Sequence[Variable]) -> Iterator[Variable]:
    """The arrays in the body of a loop, where no copy can take their place."""
    for op in {v.owner.op for v in ancestors(graphs) if v.owner}:
        if isinstance(op, HasInnerGraph):
            yield from _arrays(op.inner_outputs) if isinstance(op, Scan) else ()
            yield from _in_loops(op.inner_outputs)


def _kept(value: Any) -> Any:
    if sparse.issparse(value):
        return value.copy()
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "f" and value.dtype != np.float64:
        return value.astype(np.float64)
    return np.array(value) if value.nbytes <= _COPIED_UP_TO else value


def _copies(constants: Iterable[Variable]) -> dict[Variable, Variable]:
    return {v: type(v)(v.type, v.data.copy(), name=v.name) for v in constants}


def _is_lifted(constant: Variable) -> bool:
    # Masks stay constant, because PyMC derives shapes from them.
    is_dense = isinstance(constant, TensorConstant)
    return is_dense and constant.data.size >= _LIFTED_FROM and constant.dtype != "bool"


def _digest(values: Array) -> list[int]:
    return of_pieces(_hash, values)


def _hash(values: Array) -> int:
    hashed = xxhash.xxh3_64()
    for piece in np.nditer(
        values, ["external_loop", "buffered", "zerosize_ok"], buffersize=_HASHED_AT_ONCE
    ):
        hashed.update(np.ascontiguousarray(piece).data)
    return hashed.intdigest()
