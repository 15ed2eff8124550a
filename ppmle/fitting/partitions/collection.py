"""Keeps the partitions on Dask's workers, and runs functions on them there."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import call, itemgetter
from typing import Any, NoReturn

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.partitions.categories import categorical_dtypes, common_dtypes
from ppmle.fitting.partitions.partition import Partition, ProblemBuilder
from ppmle.workers import is_client

# An exchange makes a task for each partition and batch, so batches must be few.
_MOST_BATCHES = 16
# Relative: what another worker's order of summation may change in a log-likelihood.
_SAME_SIGNATURE = 1e-10
_SERIAL = ("sync", "synchronous", "single-threaded")
# On fewer rows, threads only wait for each other.
_ROWS_FOR_THREADS = 20_000


@dataclass(frozen=True, eq=False)
class Collection:
    """``items`` are futures of a client, or without one the partitions themselves.

    The scheduler knows how each future was made, and makes it again if its worker is lost.
    """

    client: Any
    items: Sequence[Any]
    signatures: Sequence[Vector | None]

    @classmethod
    def of(cls, builder: ProblemBuilder, frame: Any, client: Any) -> "Collection":
        """The partitions that have observations, each with its model built."""
        import dask

        made = [
            dask.delayed(partial(Partition, builder, number), name="partition", pure=False)(rows)
            for number, rows in enumerate(frame.to_delayed())
        ]
        partitions = dask.compute(*made) if client is None else client.compute(made)
        everything = cls(client, partitions, [None] * len(partitions))._with_common_categories()
        found = everything.map(
            lambda partition: None if partition.is_empty else partition.signature
        )
        kept = [k for k, signature in enumerate(found) if signature is not None]
        if not kept:
            raise ModelError("The DataFrame has no rows, or none with a response and any weight.")
        return replace(everything, signatures=found).only(kept)

    def __len__(self) -> int:
        return len(self.items)

    def __reduce__(self) -> NoReturn:
        raise ModelError(
            "A fit from fit_partitions cannot be sent to other processes. It already uses the "
            "workers that hold its rows, so leave workers= out. To keep it, use ppmle.save."
        )

    def only(self, which: Sequence[int]) -> "Collection":
        items, signatures = ([own[k] for k in which] for own in (self.items, self.signatures))
        return Collection(self.client, items, signatures)

    def map[T](self, function: Callable[[Partition], T]) -> list[T]:
        jobs = [partial(_run, function, signature) for signature in self.signatures]
        if self.client is None:
            return _here(jobs, self.items)
        return self._gathered(list(map(self._submitted, jobs, self.items)))

    def exchange[K, T](
        self, split: Callable[[int, Partition], list[K]], combine: Callable[[list[K]], T]
    ) -> list[T]:
        """Each is split into a given number of pieces, and those of one position are combined."""
        count = min(len(self), _MOST_BATCHES)
        cut = partial(split, count)
        if self.client is None:
            return [combine(list(pieces)) for pieces in zip(*self.map(cut), strict=True)]
        jobs = [partial(_run, cut, signature) for signature in self.signatures]
        wholes = list(map(self._submitted, jobs, self.items))
        pieces = [[self._submitted(itemgetter(k), whole) for whole in wholes] for k in range(count)]
        return self._gathered([self._submitted(combine, some) for some in pieces])

    def _with_common_categories(self) -> "Collection":
        if not (
            dtypes := common_dtypes(self.map(lambda partition: categorical_dtypes(partition.frame)))
        ):
            return self
        run = call if self.client is None else self._submitted
        recode = partial(Partition.with_categories, dtypes=dtypes)
        return replace(self, items=[run(recode, partition) for partition in self.items])

    def _submitted(self, function: Callable[[Any], Any], argument: Any) -> Any:
        if self.client.status in ("closing", "closed"):
            raise ModelError(
                "The Dask client that held the partitions has been closed. The estimates remain; "
                "for more, fit again with those as initvals=."
            )
        return self.client.submit(function, argument, pure=False)

    def _gathered(self, futures: list[Any]) -> list[Any]:
        try:
            return self.client.gather(futures)
        except BaseException:
            self.client.cancel(futures)
            raise


def _here[T](jobs: Sequence[Callable[[Partition], T]], partitions: Sequence[Partition]) -> list[T]:
    """In threads at most: other processes would build every model again for every evaluation."""
    import dask
    from dask.system import CPU_COUNT

    is_small = max(len(partition.frame) for partition in partitions) < _ROWS_FOR_THREADS
    if is_small or dask.config.get("scheduler", None) in _SERIAL:
        return list(map(call, jobs, partitions))
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return list(pool.map(call, jobs, partitions))


def _run[T](
    function: Callable[[Partition], T], signature: Vector | None, partition: Partition
) -> T:
    with partition.in_use():
        if signature is not None and not np.allclose(
            partition.signature, signature, _SAME_SIGNATURE, 0
        ):
            raise ModelError(
                "The likelihood changed when it was built again on another worker. The DataFrame "
                "and build must give the same rows every time: seed anything random in them."
            )
        return function(partition)


def client_in_use(workers: Any) -> Any:
    """The client that was given, or the one that Dask would use, or None."""
    from dask.base import get_scheduler

    if is_client(workers):
        return workers
    if workers is not None:
        raise ModelError(
            f"For fit_partitions, workers is a dask.distributed Client, not {workers!r}. For local "
            "processes, pass Client(n_workers=...)."
        )
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if is_client(owner) else None
