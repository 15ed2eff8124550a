"""Works through blocks of rows on as many threads as BLAS would have used."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, reduce
from itertools import batched
from math import ceil
from threading import Lock

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8  # Past this many, threads mostly wait for the interpreter's lock.
_LONGEST_RUN = 4  # Blocks that a thread adds up before it hands back their sum.
# BLAS has one setting for the whole process, so only one caller at a time may change it.
_cores = Lock()

type Run = Sequence[slice]


def cut(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def fold[T](work: Callable[[slice], T], add: Callable[[T, T], T], blocks: Sequence[slice]) -> T:
    """The blocks' results added in order, so that the number of threads changes no digit."""
    if len(blocks) == 1:
        return work(blocks[0])
    runs = list(batched(blocks, min(ceil(len(blocks) / _MOST_THREADS), _LONGEST_RUN)))

    def total(run: Run) -> T:
        return reduce(add, map(work, run))

    with _threads_of_blas() as count:
        return reduce(add, _on_threads(total, runs, min(count, _MOST_THREADS)))


def in_turn[T](work: Callable[[slice], T], blocks: Sequence[slice]) -> Iterator[tuple[slice, T]]:
    """Each block with its result. BLAS's threads stay asleep: once woken, they spin for a while."""
    for rows in blocks:
        with _threads_of_blas() if len(blocks) > 1 else nullcontext():
            result = work(rows)
        yield rows, result


@contextmanager
def _threads_of_blas() -> Iterator[int]:
    """How many threads the caller may use in its stead."""
    if not _cores.acquire(blocking=False):
        yield 1
        return
    try:
        allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
        with _blas().limit(limits=1) if allowed > 1 else nullcontext():
            yield allowed
    finally:
        _cores.release()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _on_threads[T](work: Callable[[Run], T], runs: Sequence[Run], count: int) -> Iterator[T]:
    """In rounds of one run to a thread, which bounds both memory and the wait after Ctrl-C.

    The caller is one of the threads: if it only waited, it would keep waking to take the lock.
    """
    with ThreadPoolExecutor(max(count - 1, 1), thread_name_prefix="ppmle") as pool:
        for own, *others in batched(runs, count):
            pending = [pool.submit(copy_context().run, work, run) for run in others]
            yield work(own)
            yield from (future.result() for future in pending)
