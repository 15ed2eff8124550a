"""The sum of likelihoods that lie on other workers, and reductions that work on any likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, Protocol
from uuid import UUID, uuid4

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Derivatives, Edges, Expansion, Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.outline import ROWS_ELSEWHERE

# How many margins of each kind reach the client, from all partitions and at least from each.
_MARGINS, _FEWEST_MARGINS = 4096, 8
# Far more thresholds than a search would try, so that thinning them changes no answer.
_MOST_THRESHOLDS = 20_000


class Partitions(Protocol):
    """Objects that stay where they are. Each has a ``likelihood``."""

    def __len__(self) -> int: ...

    def map[T](self, function: Callable[[Any], T]) -> list[T]:
        """The function of each, in order."""

    def exchange[K, T](
        self, split: Callable[[Any, int], list[K]], combine: Callable[[list[K]], T]
    ) -> list[T]:
        """Each is split into a given number of pieces; pieces of one position are combined."""


def each_part[T](likelihood: Likelihood, function: Callable[..., T], *arguments: Any) -> list[T]:
    """``function(part, *arguments)`` wherever there are rows: here, or on each partition."""
    if not isinstance(likelihood, PartitionedLikelihood):
        return [function(likelihood, *arguments)]
    return likelihood.partitions.map(partial(_apply, likelihood.view, function, arguments))


def highest_row(likelihood: Likelihood, x: Vector) -> float:
    return float(np.max(each_part(likelihood, lambda part: part.pointwise(x).max())))


def outer_product(likelihood: Likelihood, x: Vector, basis: Matrix | None) -> tuple[Vector, Matrix]:
    """The sum of the rows' scores, and of their outer products."""
    total, outer = map(_added, zip(*each_part(likelihood, _outer_product, x, basis), strict=True))
    return total, outer


def _outer_product(part: Likelihood, x: Vector, basis: Matrix | None) -> tuple[Vector, Matrix]:
    scores = part.scores(x) if basis is None else part.scores(x) @ basis
    counted = scores if part.weights is None else scores * part.weights[:, None]
    return counted.sum(axis=0), counted.T @ scores


def viewed(likelihood: Likelihood, change: Callable[[Any], Likelihood]) -> Likelihood:
    """``change(likelihood)``, made wherever there are rows."""
    if not isinstance(likelihood, PartitionedLikelihood):
        return change(likelihood)
    return replace(likelihood, view=partial(_kept_view, uuid4(), likelihood.view, change))


def _kept_view(token: UUID, inner: Any, change: Any, likelihood: Likelihood) -> Likelihood:
    """A search evaluates one view many times, so each partition keeps its latest."""
    latest, view = vars(likelihood).get("_latest_view", (None, None))
    if latest != token:
        vars(likelihood).pop("_latest_view", None)
        vars(likelihood)["_latest_view"] = token, (view := change(inner(likelihood)))
    return view


def _apply(view: Callable[[Any], Likelihood], function: Any, arguments: tuple, held: Any) -> Any:
    return function(view(held.likelihood), *arguments)


def _itself(likelihood: Likelihood) -> Likelihood:
    return likelihood


@dataclass(frozen=True, eq=False)
class PartitionedLikelihood(Likelihood):
    """Parts are added in a fixed order, so the sum does not depend on where they lie.

    ``view`` turns each partition's likelihood into the one that is meant.
    """

    partitions: Partitions
    size: int
    view: Callable[[Any], Likelihood] = _itself

    def value(self, x: Vector) -> float:
        total = sum(each_part(self, lambda part: part.value(x)))
        return -np.inf if np.isnan(total) else total

    def score(self, x: Vector) -> Vector:
        return _added(each_part(self, lambda part: part.score(x)))

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        found = each_part(self, lambda part: part.expand(x, basis))
        value, score, information = map(_added, zip(*found, strict=True))
        return Expansion(-np.inf if np.isnan(value) else float(value), score, information)

    def curvature(self, x: Vector) -> Matrix | None:
        own = each_part(self, lambda part: part.curvature(x))
        if all(matrix is None for matrix in own):
            return None
        if any(matrix is None for matrix in own):
            exact = each_part(self, lambda part: part.expand(x).information)
            own = [e if m is None else m for m, e in zip(own, exact, strict=True)]
        return _added(own)

    @cached_property
    def derivatives(self) -> tuple[Derivatives, ...]:
        found = each_part(self, lambda part: part.derivatives)
        return tuple(dict.fromkeys(way for ways in found for way in ways))

    @cached_property
    def edges(self) -> Edges | None:
        return _PartitionedEdges(self) if self.view is _itself else None

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return any(each_part(self, lambda part: part.may_have_several_maxima(x, unbounded)))

    def thinned(self, factor: int) -> Likelihood | None:
        """An estimate from a few rows of each partition that is large enough to offer one."""
        if self.view is not _itself:
            return None
        if not any(each_part(self, lambda part: part.thinned(factor) is not None)):
            return None
        return viewed(self, lambda part: part.thinned(factor) or part)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(ROWS_ELSEWHERE)

    pointwise = scores = weighted = with_data = _refuse


def _added(arrays: Any) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        return sum(arrays)


class _PartitionedEdges:
    def __init__(self, likelihood: PartitionedLikelihood) -> None:
        self._likelihood = likelihood

    def softened(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        return viewed(self._likelihood, lambda part: part.edges.softened(x, width, frozen=frozen))

    @cached_property
    def walls(self) -> VectorFunction | None:
        return self._margins("walls")

    @cached_property
    def kinks(self) -> VectorFunction | None:
        return self._margins("kinks")

    @cached_property
    def stepwise(self) -> Mask:
        return np.all(each_part(self._likelihood, lambda part: part.edges.stepwise), axis=0)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        found = each_part(self._likelihood, _thinned_thresholds, x)
        return {
            j: np.unique(np.concatenate([some[j] for some in found if j in some]))
            for j in sorted(set().union(*found))
        }

    def _margins(self, kind: str) -> VectorFunction | None:
        found = each_part(self._likelihood, lambda part: getattr(part.edges, kind) is not None)
        return _NearestMargins(self._likelihood, kind) if any(found) else None


def _thinned_thresholds(part: Any, x: Vector) -> dict[int, Vector]:
    lower, upper = part.graph.space.box
    found = part.edges.thresholds(x)
    inside = {j: at[(lower[j] < at) & (at < upper[j])] for j, at in found.items()}
    return {j: at[:: max(at.size // _MOST_THRESHOLDS, 1)] for j, at in inside.items()}


class _NearestMargins(VectorFunction):
    """The margins are dealt into a fixed number of hands, and each hand shows its nearest.

    Only margins near zero matter to a diagnosis, and there may be one for every row.
    """

    def __init__(self, likelihood: PartitionedLikelihood, kind: str) -> None:
        self._likelihood, self._kind = likelihood, kind
        self._hands = max(_MARGINS // len(likelihood.partitions), _FEWEST_MARGINS)

    def value(self, x: Vector) -> Vector:
        return np.concatenate(each_part(self._likelihood, _values, self._kind, self._hands, x))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        slopes = np.vstack(each_part(self._likelihood, _slopes, self._kind, self._hands, x))
        return slopes if directions is None else slopes @ directions


def _values(part: Any, kind: str, hands: int, x: Vector) -> Vector:
    if (margins := getattr(part.edges, kind)) is None:
        return np.zeros(0)
    values = margins.value(x)
    return values[_nearest(values, kind, hands)]


def _slopes(part: Any, kind: str, hands: int, x: Vector) -> Matrix:
    if (margins := getattr(part.edges, kind)) is None:
        return np.zeros((0, x.size))
    return margins.jacobian(x)[_nearest(margins.value(x), kind, hands)]


def _nearest(values: Vector, kind: str, hands: int) -> Indices:
    """A wall that has been crossed comes first; a kink is as near from either side."""
    if values.size <= hands:
        return np.arange(values.size)
    distance = np.where(np.isnan(values), np.inf, values if kind == "walls" else np.abs(values))
    dealt = np.pad(distance, (0, -values.size % hands), constant_values=np.inf).reshape(-1, hands)
    return dealt.argmin(axis=0) * hands + np.arange(hands)
