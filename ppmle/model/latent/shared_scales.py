"""Whether scales that the noise shares can still set an effect's size by themselves."""

from collections.abc import Sequence

import numpy as np

from ppmle.model.reader import ModelGraph

# Of central differences, at a point whose coordinates are near 1.
STEP = 1e-5
# The least singular value at which slopes of unit length are dependent but for their errors.
_DEPENDENT = 1e-6


def has_own_variance(graph: ModelGraph, effect: str, scales: Sequence[str]) -> bool:
    """Whether some change of the scales is invisible in the data once the effect is zero.

    So it is for a total variance and the share of it that lies between groups.
    """
    space = graph.space
    columns = np.concatenate([np.arange(space.size)[space.slices[name]] for name in scales])
    if not 1 < columns.size < space.layout[effect].size:
        return False
    x = graph.generic_point.copy()
    x[space.slices[effect]] = 0.0
    program = space.program([term.logp for term in graph.terms])

    def rows(column: int, step: float) -> np.ndarray:
        point = x + step * (np.arange(x.size) == column)
        return np.concatenate([np.ravel(logp) for logp in program(*space.arguments(point))])

    with np.errstate(all="ignore"):
        slopes = np.column_stack([rows(j, STEP) - rows(j, -STEP) for j in columns])
        slopes /= np.linalg.norm(slopes, axis=0)
    if len(slopes) <= columns.size or not np.isfinite(slopes).all():
        return False
    return bool(np.linalg.svd(slopes, compute_uv=False)[-1] < _DEPENDENT)
