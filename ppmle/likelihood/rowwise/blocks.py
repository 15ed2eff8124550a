"""Works through blocks of rows on as many threads as BLAS would have used."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, reduce
from threading import Lock

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8  # Past this many, threads mostly wait for the interpreter's lock.
# BLAS has one setting for the whole process, so only one caller at a time may change it.
_cores = Lock()


def cut(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def fold[T](work: Callable[[slice], T], add: Callable[[T, T], T], blocks: Sequence[slice]) -> T:
    """The blocks' results added in order, so that the number of threads changes no digit."""
    if len(blocks) == 1:
        return work(blocks[0])
    with _threads_of_blas() as count:
        if count == 1:
            return reduce(add, map(work, blocks))
        return _on_threads(work, add, blocks, min(count, _MOST_THREADS))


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


def _on_threads[T](
    work: Callable[[slice], T], add: Callable[[T, T], T], blocks: Sequence[slice], count: int
) -> T:
    """Only a few blocks are ever in hand, which bounds both memory and the wait after Ctrl-C."""
    pending: deque[Future[T]] = deque()

    def results() -> Iterator[T]:
        for rows in blocks:
            pending.append(pool.submit(copy_context().run, work, rows))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    with ThreadPoolExecutor(count, thread_name_prefix="ppmle") as pool:
        return reduce(add, results())
