"""Recognises non-centred effects: a vector whose size only another parameter sets.

The test is one of form, not of spelling. The vector must reach the data only through linear
maps with coefficients that hold parameters, and those must be able to undo a rescaling of it.
"""

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from functools import partial

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Matrix, Vector, axes_of
from ppmle.likelihood.differences import SECOND_ORDER, derivative, jacobian
from ppmle.model.latent.scaling import (
    Scaling,
    find_scalings,
    has_scalar_factors,
    has_unit_scale,
    is_scaled_first,
)
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter

SEVERAL = 5  # A shorter vector with a wide prior is a few coefficients, not a sample of effects.
_LONG = 100  # A longer variable is only tried stretched and shifted, not element by element.
_SPARE_ROWS = 500  # Rows beyond four for each column, so that a change is not undone by chance.
# The share of a change that may be left over when others undo it: far above the differences' error.
_UNEXPLAINED = 1e-5
_RANK_CUTOFF = 1e-8  # Singular values below this share of the largest are differencing error.
# The least singular value at which slopes of unit length are dependent but for their errors.
_DEPENDENT = 1e-6
# The step of differences, at a point whose coordinates are near 1. Building the exact derivatives
# would take longer than these few evaluations, and a black box has none.
_STEP = 1e-5


class Verdict(Enum):
    LATENT = auto()
    AMBIGUOUS = auto()


# A variable that may be a random effect, how sure that is, and the parameters that it is tied to.
type Candidate = tuple[str, Verdict, list[str]]


def vectors(graph: ModelGraph, known: Collection[str]) -> Iterator[Candidate]:
    """Each non-centred vector, with the parameters that scale it."""
    return _Detector(graph, [p for p in graph.space.parameters if p.name not in known]).run()


class _Detector:
    """Judges the vectors in turn. A scale that one has claimed says less about the next."""

    def __init__(self, graph: ModelGraph, free: list[Parameter]) -> None:
        self._graph, self._free = graph, free

    def run(self) -> Iterator[Candidate]:
        graph, free = self._graph, self._free
        scalings, other_roles = find_scalings(graph, free)
        claimed: set[Parameter] = set()
        order = sorted(scalings, key=lambda p: (not has_unit_scale(graph, p, free), -p.field.size))
        for vector in order:
            scaling = scalings[vector]
            multipliers = self._parameters_in(scaling.factors)
            scales = [p for p in multipliers if p.field.size < vector.field.size]
            if vector in claimed or not scales or not self._is_absorbed(vector, scaling):
                continue
            own = [p for p in scales if p.coordinates not in other_roles]
            if verdict := self._verdict(vector, scaling, own, claimed):
                yield vector.name, verdict, [p.name for p in scales]
                claimed.update(multipliers)
                free.remove(vector)

    def _verdict(
        self, vector: Parameter, scaling: Scaling, own: list[Parameter], claimed: set[Parameter]
    ) -> Verdict | None:
        """``own`` are its scales that have no other role."""
        graph, is_long = self._graph, vector.field.size >= SEVERAL
        is_standard = has_unit_scale(graph, vector, self._free)
        if not claimed.issuperset(own):
            if is_standard and (
                is_long or scaling.is_only_indexed or is_scaled_first(graph, scaling)
            ):
                return Verdict.LATENT
            return Verdict.AMBIGUOUS if is_long else None
        if not is_standard:
            return None
        if not own:
            return self._shared_verdict(vector, scaling)
        # Its scale is also another vector's: a second effect, or an item's difficulty?
        is_scalar = has_scalar_factors(graph, scaling)
        if scaling.has_offset:
            return Verdict.AMBIGUOUS if is_scalar else None
        return Verdict.LATENT if is_scalar or is_scaled_first(graph, scaling) else None

    def _shared_verdict(self, vector: Parameter, scaling: Scaling) -> Verdict | None:
        """For a vector whose scales all have another role too."""
        if scaling.has_design_matrix and not is_scaled_first(self._graph, scaling):
            # A whole linear predictor is rescaled, as by the shape of a Weibull regression.
            return None
        scales = [p.name for p in self._parameters_in(scaling.factors)]
        is_free = not scaling.has_offset and has_own_variance(self._graph, vector.name, scales)
        return Verdict.LATENT if is_free else Verdict.AMBIGUOUS

    def _parameters_in(self, graphs: Sequence[Variable]) -> list[Parameter]:
        return [p for p in self._graph.space.parameters_in(graphs) if p in self._free]

    def _is_absorbed(self, vector: Parameter, scaling: Scaling) -> bool:
        """Whether the other parameters can make up for a rescaling of the vector."""
        if is_scaled_first(self._graph, scaling) or self._is_undone_in(vector, scaling.results):
            return True
        last = scaling.last_results
        return last != scaling.results and self._is_undone_in(vector, last)

    @np.errstate(all="ignore")
    def _is_undone_in(self, vector: Parameter, results: list[Variable]) -> bool:
        space, x = self._graph.space, self._graph.generic_point
        products = partial(space.flat_values, space.program(results))
        others = [p for p in self._parameters_in(results) if p is not vector]
        n_columns = sum(min(p.field.size, _LONG) for p in others)
        rows = np.random.default_rng(0).permutation(products(x).size)[: 4 * n_columns + _SPARE_ROWS]

        def slope(move: Array) -> Vector:
            return derivative(lambda point: products(point)[rows], x, move, _STEP, SECOND_ORDER)

        target = slope(np.where(space.mask(vector.name), x, 0.0))
        if not np.isfinite(target).all():
            return False
        # The short variables usually suffice, and a long one costs a pass for each element.
        slopes: list[Vector] = []
        for other in sorted(others, key=lambda p: p.field.size):
            own = space.mask(other.name)
            slopes += map(slope, [own, own * x] if own.sum() > _LONG else axes_of(own).T)
            if _spans(np.nan_to_num(np.array(slopes).T), target):
                return True
        return False


@np.errstate(all="ignore")
def has_own_variance(graph: ModelGraph, effect: str, scales: Sequence[str]) -> bool:
    """Whether scales that the noise shares can still set an effect's size by themselves.

    They can if some change of them is invisible in the data once the effect is zero. So it is for
    a total variance and the share of it that lies between groups.
    """
    space = graph.space
    is_scale = space.mask(*scales)
    if not 1 < is_scale.sum() < space.layout[effect].size:
        return False
    x = np.where(space.mask(effect), 0.0, graph.generic_point)
    rows = partial(space.flat_values, space.program([term.logp for term in graph.terms]))
    slopes = jacobian(rows, x, axes_of(is_scale), _STEP, SECOND_ORDER)
    slopes /= np.linalg.norm(slopes, axis=0)
    if len(slopes) <= is_scale.sum() or not np.isfinite(slopes).all():
        return False
    return bool(np.linalg.svd(slopes, compute_uv=False)[-1] < _DEPENDENT)


def _spans(columns: Matrix, target: Vector) -> bool:
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    residual = target - columns @ np.linalg.lstsq(columns, target, rcond=_RANK_CUTOFF)[0]
    return bool(np.linalg.norm(residual) < _UNEXPLAINED * np.linalg.norm(target))
