"""The sum of likelihoods that lie on other workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NoReturn, Protocol
from uuid import UUID, uuid4

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.likelihood import subsample
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import ROWS_ELSEWHERE, Likelihood, NonsmoothSet, Subsample
from ppmle.likelihood.total import Sum
from ppmle.likelihood.vector_function import VectorFunction

# How many margins of each kind reach the client, from all partitions and at least from each.
_MARGINS, _FEWEST_MARGINS = 4096, 8
# Far more thresholds than a search would try, so that thinning them changes no answer.
_MOST_THRESHOLDS = 20_000

type MarginKind = Literal["boundaries", "kinks"]


class Holder(Protocol):
    """What a worker keeps for one partition."""

    # Its likelihood under the latest change, by that change's key.
    changed: dict[UUID, Likelihood]

    @property
    def likelihood(self) -> Likelihood: ...


def _own(holder: Holder) -> ModelLikelihood:
    # Random effects and penalties do not add over partitions, and have been refused.
    assert isinstance(holder.likelihood, ModelLikelihood)
    return holder.likelihood


class Holders(Protocol):
    """The partitions, which stay where they are."""

    def __len__(self) -> int: ...

    def only(self, which: Sequence[int]) -> "Holders": ...

    def map[T](self, function: Callable[[Holder], T]) -> list[T]:
        """The function of each, in order."""


@dataclass(frozen=True, eq=False)
class _BlockChange:
    """A change to each partition's likelihood, such as other weights."""

    function: Callable[[ModelLikelihood], Likelihood]
    key: UUID = field(default_factory=uuid4)

    def of(self, holder: Holder) -> Likelihood:
        """A search evaluates one change many times, so each partition keeps its latest."""
        if self.key not in holder.changed:
            holder.changed.clear()
            holder.changed[self.key] = self.function(_own(holder))
        return holder.changed[self.key]


@dataclass(frozen=True, eq=False)
class PartitionedLikelihood(Sum):
    """Each partition is a block of rows. A function that is sent to them must not hold ``self``."""

    partitions: Holders
    size: int
    change: _BlockChange | None = None

    def _map[T](
        self, function: Callable[[Likelihood], T], which: Sequence[int] | None = None
    ) -> list[T]:
        block_of = self.change.of if self.change else _own
        chosen = self.partitions if which is None else self.partitions.only(which)
        return chosen.map(lambda holder: function(block_of(holder)))

    def map_blocks[T, *A](self, function: Callable[[Likelihood, *A], T], *arguments: *A) -> list[T]:
        return self._map(lambda block: function(block, *arguments))

    def changed_by_block(self, change: Callable[[Likelihood], Likelihood]) -> Likelihood:
        earlier = self.change
        both = _BlockChange(lambda own: change(earlier.function(own) if earlier else own))
        return replace(self, change=both)

    def thinned(self, factor: int) -> Likelihood | None:
        """An estimate from a few rows of each partition that is large enough to offer one."""
        if self.change or not any(self._map(lambda block: block.thinned(factor) is not None)):
            return None
        return self.changed_by_block(lambda block: block.thinned(factor) or block)

    def subsample(self, nobs: int, x: Vector, moved: Vector) -> Subsample | None:
        size = subsample.sample_size(self.size)
        if self.change or nobs <= subsample.WORTHWHILE * size:
            return None
        share = max(size // len(self.partitions), subsample.FEWEST_ROWS_OF_BLOCK)
        scale = nobs / size
        drawn = _BlockChange(lambda own: subsample.of_block(own.parts, x, moved, share, scale))
        return Subsample(replace(self, change=drawn), size, is_exact=False)

    @cached_property
    def nonsmooth(self) -> NonsmoothSet | None:
        return None if self.change else _PartitionedNonsmoothSet(self.partitions, self.size)

    def scores(self, x: Vector) -> Matrix:
        self._refuse_rows()

    def _refuse_rows(self) -> NoReturn:
        raise ModelError(ROWS_ELSEWHERE)


@dataclass(frozen=True, eq=False)
class _PartitionedNonsmoothSet:
    partitions: Holders
    size: int

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        change = _BlockChange(lambda own: own.nonsmooth.smoothed(x, width, frozen=frozen))
        return PartitionedLikelihood(self.partitions, self.size, change)

    @cached_property
    def boundaries(self) -> VectorFunction | None:
        return self._nearest("boundaries")

    @cached_property
    def kinks(self) -> VectorFunction | None:
        return self._nearest("kinks")

    @cached_property
    def stepwise(self) -> Mask:
        return np.all(self.partitions.map(lambda holder: _own(holder).nonsmooth.stepwise), axis=0)

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        found = self.partitions.map(lambda holder: _thinned_thresholds(_own(holder), x))
        return {
            j: np.unique(np.concatenate([some[j] for some in found if j in some]))
            for j in sorted(set().union(*found))
        }

    def _nearest(self, kind: MarginKind) -> VectorFunction | None:
        has_some = any(self.partitions.map(lambda holder: _margins(holder, kind) is not None))
        return _NearestMargins(self.partitions, kind) if has_some else None


def _thinned_thresholds(likelihood: ModelLikelihood, x: Vector) -> dict[int, Vector]:
    lower, upper = likelihood.graph.space.box
    found = likelihood.nonsmooth.thresholds(x)
    inside = {j: at[(lower[j] < at) & (at < upper[j])] for j, at in found.items()}
    return {j: at[:: max(at.size // _MOST_THRESHOLDS, 1)] for j, at in inside.items()}


@dataclass(frozen=True, eq=False)
class _NearestMargins(VectorFunction):
    """Splits each partition's margins into a fixed number of groups, and keeps one from each.

    Only margins near zero matter to a diagnosis, and there may be one for every row.
    """

    partitions: Holders
    kind: MarginKind

    def value(self, x: Vector) -> Vector:
        return self._picked(x, lambda _, values: values)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        slopes = self._picked(x, lambda margins, _: margins.jacobian(x))
        return slopes if directions is None else slopes @ directions

    def _picked(self, x: Vector, rows: Callable[[VectorFunction, Vector], Matrix]) -> Matrix:
        """Those of ``rows(margins, values)`` that are kept, from each partition that has some."""
        kind, count = self.kind, max(_MARGINS // len(self.partitions), _FEWEST_MARGINS)

        def pick(holder: Holder) -> Matrix | None:
            if (margins := _margins(holder, kind)) is None:
                return None
            values = margins.value(x)
            return rows(margins, values)[_nearest_in_groups(values, kind, count)]

        return np.concatenate([some for some in self.partitions.map(pick) if some is not None])


def _margins(holder: Holder, kind: MarginKind) -> VectorFunction | None:
    return getattr(_own(holder).nonsmooth, kind)


def _nearest_in_groups(values: Vector, kind: MarginKind, count: int) -> Indices:
    """A boundary that has been crossed comes first; a kink is as near from either side."""
    if values.size <= count:
        return np.arange(values.size)
    distance = np.fmin(values if kind == "boundaries" else np.abs(values), np.inf)
    groups = np.pad(distance, (0, -values.size % count), constant_values=np.inf).reshape(-1, count)
    return groups.argmin(axis=0) * count + np.arange(count)
