"""Keeps the parts on Dask's workers, and runs functions on them there."""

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
from ppmle.fitting.partitions.part import Part, Recipe
from ppmle.workers import is_client

_MOST_PIECES = 16
_SERIAL = ("sync", "synchronous", "single-threaded")
# On fewer rows, threads only wait for each other.
_ROWS_FOR_THREADS = 20_000


@dataclass(frozen=True, eq=False)
class Held:
    """``parts`` are futures of a client, or without one the parts themselves.

    The scheduler knows how each future was made, and makes it again if its worker is lost.
    """

    client: Any
    parts: Sequence[Any]
    signatures: Sequence[Vector | None]

    @classmethod
    def of(cls, recipe: Recipe, frame: Any, client: Any) -> "Held":
        """The partitions that have observations, each with its model built."""
        import dask

        made = [
            dask.delayed(partial(Part, recipe, number), name="partition", pure=False)(rows)
            for number, rows in enumerate(frame.to_delayed())
        ]
        parts = dask.compute(*made) if client is None else client.compute(made)
        everything = cls(client, parts, [None] * len(parts))._with_common_categories()
        found = everything.map(lambda part: None if part.is_empty else part.signature)
        kept = [k for k, signature in enumerate(found) if signature is not None]
        if not kept:
            raise ModelError("The DataFrame has no rows, or none with a response and any weight.")
        return replace(everything, signatures=found).only(kept)

    def __len__(self) -> int:
        return len(self.parts)

    def __reduce__(self) -> NoReturn:
        raise ModelError(
            "A fit from fit_partitions cannot be sent to other processes. It already uses the "
            "workers that hold its rows, so leave workers= out. To keep it, use ppmle.save."
        )

    def only(self, which: Sequence[int]) -> "Held":
        parts, signatures = ([items[k] for k in which] for items in (self.parts, self.signatures))
        return Held(self.client, parts, signatures)

    def map[T](self, function: Callable[[Part], T]) -> list[T]:
        jobs = [partial(_run, function, signature) for signature in self.signatures]
        if self.client is None:
            return _here(jobs, self.parts)
        return self._gathered(list(map(self._submitted, jobs, self.parts)))

    def exchange[K, T](
        self, split: Callable[[Part, int], list[K]], combine: Callable[[list[K]], T]
    ) -> list[T]:
        count = min(len(self), _MOST_PIECES)
        cut = partial(_cut, split, count)
        if self.client is None:
            return [combine(list(pieces)) for pieces in zip(*self.map(cut), strict=True)]
        jobs = [partial(_run, cut, signature) for signature in self.signatures]
        wholes = list(map(self._submitted, jobs, self.parts))
        pieces = [[self._submitted(itemgetter(k), whole) for whole in wholes] for k in range(count)]
        return self._gathered([self._submitted(combine, some) for some in pieces])

    def _with_common_categories(self) -> "Held":
        if not (dtypes := common_dtypes(self.map(lambda part: categorical_dtypes(part.frame)))):
            return self
        run = call if self.client is None else self._submitted
        recode = partial(Part.with_categories, dtypes=dtypes)
        return replace(self, parts=[run(recode, part) for part in self.parts])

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


def _cut[K](split: Callable[[Part, int], list[K]], count: int, part: Part) -> list[K]:
    return split(part, count)


def _here[T](jobs: Sequence[Callable[[Part], T]], parts: Sequence[Part]) -> list[T]:
    """In threads at most: other processes would build every model again for every evaluation."""
    import dask
    from dask.system import CPU_COUNT

    is_small = max(len(part.frame) for part in parts) < _ROWS_FOR_THREADS
    if is_small or dask.config.get("scheduler", None) in _SERIAL:
        return list(map(call, jobs, parts))
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return list(pool.map(call, jobs, parts))


def _run[T](function: Callable[[Part], T], signature: Vector | None, part: Part) -> T:
    with part.in_use():
        if signature is not None and not np.allclose(part.signature, signature, 1e-10, 0):
            raise ModelError(
                "The likelihood changed when it was built again on another worker. The DataFrame "
                "and build must give the same rows every time: seed anything random in them."
            )
        return function(part)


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
