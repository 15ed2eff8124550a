"""The partitions as the blocks of a problem: they stay on Dask's workers, and work goes there."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import call, itemgetter
from typing import Any, NoReturn

import pandas as pd

from ppmle.errors import ModelError
from ppmle.fitting.partitions.agreement import PartitionSummary, summarise
from ppmle.fitting.partitions.partition import Partition, ProblemBuilder
from ppmle.problem.rows.groups import MOST_GROUPINGS, ClusterTotals
from ppmle.workers import is_client

# Joining clusters makes a task for each partition and batch, so batches must be few.
_MOST_BATCHES = 16
_SERIAL = ("sync", "synchronous", "single-threaded")  # Dask's names for running in one thread.
_ROWS_FOR_THREADS = 20_000  # On fewer rows, threads only wait for each other.

type Totals = Sequence[ClusterTotals]
type Dtypes = Mapping[Hashable, pd.CategoricalDtype]


@dataclass(frozen=True, eq=False)
class Collection:
    """``items`` are futures of a client, or without one the partitions themselves.

    The scheduler knows how each future was made, and makes it again if its worker is lost.
    """

    client: Any
    items: Sequence[Any]
    # Empty only while the partitions are being made.
    summaries: Sequence[PartitionSummary] = ()

    @classmethod
    def of(cls, builder: ProblemBuilder, data: Any, client: Any) -> "Collection":
        """The partitions that have observations, each with its model built."""
        import dask

        delayed = [
            dask.delayed(partial(Partition, builder, number), name="partition", pure=False)(rows)
            for number, rows in enumerate(data.to_delayed())
        ]
        made = cls(client, dask.compute(*delayed) if client is None else client.compute(delayed))
        if dtypes := common_dtypes(made.map(categorical_dtypes)):
            made = cls(client, [made._submitted(partial(recoded, dtypes), p) for p in made.items])
        if not any(found := made.map(summarise)):
            raise ModelError("The DataFrame has no rows, or none with a response and any weight.")
        return cls(client, list(compress(made.items, found)), list(filter(None, found)))

    @property
    def n_rows(self) -> int:
        return sum(summary.n_rows for summary in self.summaries)

    @property
    def is_mixture(self) -> bool:
        return any(summary.is_mixture for summary in self.summaries)

    def __len__(self) -> int:
        return len(self.items)

    def __reduce__(self) -> NoReturn:
        raise ModelError(
            "A fit from fit_partitions cannot be sent to other processes. It already uses the "
            "workers that hold its rows, so leave workers= out. To keep it, use ppmle.save."
        )

    def only(self, which: Sequence[int]) -> "Collection":
        items, summaries = ([own[k] for k in which] for own in (self.items, self.summaries))
        return Collection(self.client, items, summaries)

    def map[T](self, function: Callable[[Partition], T]) -> list[T]:
        return self._gathered(self._started(function))

    def groupings(self, groups: Any) -> list[str]:
        names = list(groups) if isinstance(groups, list | tuple) else [groups]
        if not 1 <= len(names) <= MOST_GROUPINGS or not all(isinstance(n, str) for n in names):
            raise ModelError(
                "For a fit from fit_partitions, groups is the name of a column of the DataFrame, "
                "or a list of such names."
            )
        return list(dict.fromkeys(names))

    def map_clusters[T](
        self, totals: Callable[[Partition], Totals], summary: Callable[[list[ClusterTotals]], T]
    ) -> list[T]:
        """A cluster may span partitions, so the workers sort their totals into batches by label."""
        count = min(len(self), _MOST_BATCHES)

        def split(partition: Partition) -> list[Totals]:
            return list(zip(*(each.split(count) for each in totals(partition)), strict=True))

        def joined(pieces: list[Totals]) -> T:
            return summary([ClusterTotals.joined(same) for same in zip(*pieces, strict=True)])

        wholes = self._started(split)
        pieces = [[self._submitted(itemgetter(k), whole) for whole in wholes] for k in range(count)]
        return self._gathered([self._submitted(joined, batch) for batch in pieces])

    def _started(self, function: Callable[[Partition], Any]) -> list[Any]:
        job = partial(Partition.run, function=function)
        jobs = [partial(job, signature=s.signature) for s in self.summaries] or [job] * len(self)
        if self.client is None:
            return _here(jobs, self.items)
        return list(map(self._submitted, jobs, self.items))

    def _submitted(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """A future, or without a client the result itself."""
        if self.client is None:
            return function(argument)
        if self.client.status in ("closing", "closed"):
            raise ModelError(
                "The Dask client that held the partitions has been closed. The estimates remain; "
                "for more, fit again with those as initvals=."
            )
        return self.client.submit(function, argument, pure=False)

    def _gathered(self, futures: list[Any]) -> list[Any]:
        try:
            return futures if self.client is None else self.client.gather(futures)
        except BaseException:
            self.client.cancel(futures)
            raise


def _here[T](jobs: Sequence[Callable[[Partition], T]], partitions: Sequence[Partition]) -> list[T]:
    """In threads at most: other processes would build every model again for every evaluation."""
    import dask
    from dask.system import CPU_COUNT

    is_small = max(len(partition.rows) for partition in partitions) < _ROWS_FOR_THREADS
    if is_small or dask.config.get("scheduler", None) in _SERIAL:
        return list(map(call, jobs, partitions))
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return list(pool.map(call, jobs, partitions))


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


def categorical_dtypes(partition: Partition) -> Dtypes:
    return dict(partition.rows.select_dtypes("category").dtypes)


def common_dtypes(partitions: Sequence[Dtypes]) -> Dtypes:
    """Dask lets each partition have its own categories. Where they differ, the whole column's."""
    common = {}
    for name in dict.fromkeys(name for dtypes in partitions for name in dtypes):
        own = [dtypes[name] for dtypes in partitions if name in dtypes]
        if all(dtype.categories.equals(own[0].categories) for dtype in own):
            continue
        lists = sorted((d.categories for d in own if len(d.categories)), key=len, reverse=True)
        levels = lists[0].append(lists[1:]).unique()
        if len(levels) > len(lists[0]) and all(each.is_monotonic_increasing for each in lists):
            levels = levels.sort_values()
        is_order_known = all(levels[levels.isin(each)].equals(each) for each in lists)
        if own[0].ordered and not (is_order_known and len(levels) == len(lists[0])):
            raise ModelError(
                f"The partitions have different ordered categories for {name}, so their order is "
                "not known. Give the whole DataFrame one, with astype(pd.CategoricalDtype(...))."
            )
        common[name] = pd.CategoricalDtype(levels, own[0].ordered)
    return common


def recoded(dtypes: Dtypes, partition: Partition) -> Partition:
    """``astype`` would not do: it takes the same categories in another order for the same type."""
    rows = partition.rows.copy(deep=False)
    for name, to in dtypes.items():
        rows[name] = rows[name].astype("category").cat.set_categories(to.categories, to.ordered)
    return Partition(partition.builder, partition.number, rows)
