"""Checks that a row's likelihood does not depend on the partition that holds it.

A few rows from all over the data are added to each partition. If ``build`` treats each row by
itself, they add the same amount to every partition's log-likelihood. If it centres, scales, lags
or numbers levels by the rows that it is given, they do not.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.partitions.agreement import built_again
from ppmle.fitting.partitions.collection import Collection
from ppmle.fitting.partitions.partition import Partition, probe_point
from ppmle.model.response.declared import declared_name
from ppmle.optimize.box import Box
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# Rows spread evenly over all the partitions, for levels that build derives from a column.
_SPREAD_ROWS = 2000
# With more levels than this, two codings differ in nearly every row, so any rows show it.
_MOST_LEVELS = 1000
# Relative to the log-likelihood: far above the rounding of a sum, far below one miscoded row.
_ROUNDING = 1e-10
_PROBE_SIZES = (0.1, 1e-3)  # The nearer point serves where a step of the larger size overflows.
# The probes ignore units. They miss a coefficient that is this many times larger than their steps,
# and swamp the rest with one whose standard error is this many times smaller.
_PROBE_REACH = 1e4
_ADVICE = (
    "build must not centre, scale, code or lag by its own partition, as pd.factorize and "
    "pd.get_dummies do: do that to the whole DataFrame first. If rows belong together and no "
    "partition splits them, pass check_rows=False."
)


def probes_near(start: Vector, box: Box) -> list[Vector]:
    return [probe_point(box, size, start) for size in _PROBE_SIZES]


def is_beyond_probes(start: Vector, solution: Solution) -> bool:
    """Whether the probes near the start say too little about the likelihood at the estimate."""
    step = max(_PROBE_SIZES)
    is_far = np.abs(solution.point - start) > step * _PROBE_REACH
    return bool((is_far | (solution.units < step / _PROBE_REACH)).any())


def require_additivity(partitions: Collection, points: Sequence[Vector], *, by_rows: bool) -> None:
    """Without ``by_rows``, only a term that ignores the rows is refused."""
    if len(partitions) == 1:
        return
    partitions = partitions if by_rows else partitions.only([0, 1])
    spread = -(-_SPREAD_ROWS // len(partitions))
    added = pd.concat(partitions.map(lambda partition: _varied_rows(partition.rows, spread)))
    added = _varied_rows(added, _SPREAD_ROWS)
    # The index cannot both keep its labels and stay unique. build may need either.
    with suppress(ModelError):
        _require_equal_gains(partitions, added, points, by_rows, ignore_index=True)
        return
    _require_equal_gains(partitions, added, points, by_rows, ignore_index=False)


def _require_equal_gains(
    partitions: Collection,
    added: pd.DataFrame,
    points: Sequence[Vector],
    by_rows: bool,
    *,
    ignore_index: bool,
) -> None:
    def alone_and_joined(partition: Partition) -> pd.DataFrame | None:
        """Each term's value at a few points: for the partition, and then with the added rows."""
        try:
            rows = pd.concat([added, partition.rows], ignore_index=ignore_index)
            problems = partition.problem, built_again(partition, rows)
        except Exception as error:  # build is the user's, and may fail in any way.
            if not by_rows:
                return None
            raise ModelError(
                f"with rows of other partitions added, build fails or declares other parameters "
                f"({error}). {_ADVICE}"
            ) from error
        return pd.DataFrame([_by_term(problem, x) for problem in problems for x in points])

    found = partitions.map(alone_and_joined)
    if any(table is None for table in found):
        return
    table = pd.concat(found).fillna(0.0)
    # By partition, point and term.
    alone, joined = table.to_numpy().reshape(len(partitions), 2, -1, table.shape[1]).swapaxes(0, 1)
    if (is_repeated := (np.array([alone, joined]) == alone[0]).all(axis=(0, 1, 2))).any():
        raise ModelError(
            f"{listing(table.columns[is_repeated])} does not depend on the partition's rows, so "
            "it would count once for each partition. Put its data in the DataFrame, or leave it "
            "out of likelihood=."
        )
    with np.errstate(invalid="ignore"):
        gain, size = joined - alone, np.abs(joined) + np.abs(alone) + _SPREAD_ROWS
        is_wrong = np.abs(gain - gain[0]) > _ROUNDING * (size + size[0])
    if by_rows and is_wrong.any():
        k, point, term = np.argwhere(is_wrong)[0]
        first, other = partitions.summaries[0].number, partitions.summaries[k].number
        raise ModelError(
            f"The log-likelihood of {table.columns[term]} does not add over rows: the same rows "
            f"add {gain[0, point, term]:.10g} to partition {first} (counting from 0), but "
            f"{gain[k, point, term]:.10g} to partition {other}. {_ADVICE}"
        )


def _varied_rows(rows: pd.DataFrame, spread: int) -> pd.DataFrame:
    """Evenly spread rows, and one for each level of each column, in their order."""
    chosen = np.zeros(len(rows), dtype=bool)
    chosen[np.linspace(0, len(rows) - 1, spread).astype(int)] = True
    # build may drop incomplete rows, so each level also needs a complete one.
    is_complete = rows.notna().all(axis=1).to_numpy()
    for _, column in rows.items():
        with suppress(TypeError, NotImplementedError):  # Cells such as lists are no levels.
            if column.iloc[: 2 * _MOST_LEVELS].nunique() > _MOST_LEVELS:
                continue
            codes, levels = pd.factorize(column)
            if len(levels) <= _MOST_LEVELS:
                chosen |= ~pd.Index(2 * codes + is_complete).duplicated()
    return rows[chosen]


def _by_term(problem: Problem, x: Vector) -> dict[str, float]:
    pairs = zip(problem.graph.terms, problem.likelihood.parts, strict=True)
    return {declared_name(problem.graph, term): own.value(x) for term, own in pairs}
