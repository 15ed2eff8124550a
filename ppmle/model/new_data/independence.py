"""A graph for new data, in which each row's value does not depend on which others come with it."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices
from ppmle.errors import ModelError
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.graph.rebuilding import inline_all, rebuild
from ppmle.graph.rewrites.floats import with_floats
from ppmle.model.new_data.summaries import DataChange, has_summaries, inputs_of, with_summaries_held
from ppmle.text.wording import listing

# Values that differ by this share of the largest are the same but for the order of their sums.
_ROUNDING = 1e-11

# Changes to the data, then the rows to compare: among the fitted ones, and among the changed ones.
type Trial = tuple[dict[Variable, Array], Indices, Indices]


def for_new_data(
    change: DataChange, name: str, output: Variable, shape: tuple[int, ...], *, is_series: bool
) -> Variable:
    """A distribution or an expression that has this shape at the fitted data, for the new ones.

    Raises:
        ModelError: Its rows depend on each other, and the new data are not said to be a series.
    """
    if not change.moved:
        return output
    held = with_summaries_held(change, output, shape)
    if not is_series and _data_coupling_rows(change, held, shape):
        # An Op with a graph inside may hide a summary, as a softmax over the rows does.
        [opened] = rebuild([output], inline_all)
        held = with_summaries_held(change, opened, shape, selections=True)
        if data := _data_coupling_rows(change, held, shape):
            raise ModelError(
                f"A row of {name} depends on its position or on other rows of "
                f"{listing(v.name for v in data)}, as with a lag, a running sum or a rank, so it "
                "has no prediction of its own. Compute that predictor outside the model and "
                "declare it with pm.Data, or pass series=True if the data are one whole series "
                "from which it is to be computed afresh."
            )
    fractional = [v for v in change.moved if np.asarray(change.new.data[v]).dtype.kind == "f"]
    return with_floats(held, {v: v.astype("float64") for v in fractional if not is_real(v)})


def require_plain_density(
    change: DataChange, name: str, logp: Variable, shape: tuple[int, ...], *, is_series: bool
) -> None:
    """A CustomDist's own functions are called again at new data, where nothing can be held."""
    if has_summaries(change, logp, shape) or (
        not is_series and _data_coupling_rows(change, logp, shape)
    ):
        raise ModelError(
            f"The CustomDist {name} computes something from several rows of its data, which would "
            "lose its fitted value. Compute that before the CustomDist, and pass it as an argument."
        )


def _data_coupling_rows(
    change: DataChange, output: Variable, shape: tuple[int, ...]
) -> list[Variable]:
    """The data whose other rows change the value of some fitted row."""
    graphs = inputs_of(output)
    before = change.as_fitted(graphs)
    for length in set(shape):
        if not (data := [v for v in change.row_axes if change.n_rows(v) == length]):
            continue
        trials = [_replacements(change, data, length)]
        if any(change.new.data[v].shape != change.fitted.data[v].shape for v in data):
            trials.append(_subsets(change, data, length))
        for changes, old_rows, new_rows in chain(*trials):
            try:
                after = change.as_fitted(graphs, changes)
            except IMPOSSIBLE:
                # Data that do not fit together get a message of their own.
                continue
            count = changes[data[0]].shape[change.row_axes[data[0]]]
            pairs = (p for p in zip(before, after, strict=True) if length in np.shape(p[0]))
            if any(_differ(a, b, length, count, old_rows, new_rows) for a, b in pairs):
                return data
    return []


def _subsets(change: DataChange, data: list[Variable], length: int) -> Iterator[Trial]:
    """Some of the fitted rows, in another order."""
    rows = np.random.default_rng(0).permutation(length)[: length // 2 + 1][::-1]
    fitted = change.fitted.data
    changes = {v: fitted[v].take(rows, change.row_axes[v]) for v in data}
    dims = set(change.fitted.model.dim_lengths.values()).intersection(change.moved)
    changes |= {dim: np.int64(rows.size) for dim in dims if fitted[dim] == length}
    yield changes, rows, np.arange(rows.size)


def _replacements(change: DataChange, data: list[Variable], length: int) -> Iterator[Trial]:
    """Each half of the rows gets other values: at random, then extreme ones, which move quantiles.

    This works even where the model fixes the number of rows.
    """
    rng, fitted, axes = np.random.default_rng(0), change.fitted.data, change.row_axes
    halves = [np.array_split(rng.permutation(length), 2) for _ in range(2)]
    splits = [halves[0], halves[0][::-1], halves[1], halves[1][::-1]]
    for (replaced, kept), extreme in zip(splits, (None, None, np.min, np.max), strict=True):
        changes = {}
        for v in data:
            old, new = (np.moveaxis(values[v], axes[v], 0) for values in (fitted, change.new.data))
            is_alike = (old.shape[1:], old.dtype.kind) == (new.shape[1:], new.dtype.kind)
            donors = np.concatenate([old, new]) if is_alike else old
            rows = old.copy()
            rows[replaced] = extreme(donors, 0) if extreme else rng.choice(donors, replaced.size)
            changes[v] = np.moveaxis(rows, 0, axes[v])
        yield changes, kept, kept


def _differ(
    before: Array, after: Array, length: int, count: int, old_rows: Indices, new_rows: Indices
) -> bool:
    for axis, (n, m) in enumerate(zip(np.shape(before), np.shape(after), strict=True)):
        if (n, m) == (length, count):
            before, after = before.take(old_rows, axis), after.take(new_rows, axis)
    if before.shape != after.shape:
        return True
    size = np.abs(before[np.isfinite(before)], dtype=float).max(initial=0)
    return not np.allclose(before, after, rtol=0, atol=_ROUNDING * size, equal_nan=True)
