"""Works through blocks of rows on as many threads as BLAS would have used."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from operator import add
from threading import Lock

import numpy as np
from threadpoolctl import ThreadpoolController

from ppmle.arrays import Array

_MOST_THREADS = 8  # Past this many, threads mostly wait for the interpreter's lock.
_PIECE = 2**20  # A pass over this many numbers takes longer than starting a thread.
# BLAS has one setting for the whole process, so only one caller at a time may change it.
_cores = Lock()


def cut(n_rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def fold[T](work: Callable[[slice], T], add: Callable[[T, T], T], blocks: Sequence[slice]) -> T:
    """The blocks' results added in order, so that the number of threads changes no digit."""
    if len(blocks) == 1:
        return work(blocks[0])
    with _threads_of_blas() as count:
        return _Folding(work, add, blocks).on_threads(min(count, len(blocks), _MOST_THREADS))


def of_pieces[T](work: Callable[[Array], T], values: Array) -> list[T]:
    """The results for pieces of an array that are each contiguous, if the array is."""
    values = np.atleast_1d(values.T if values.flags.f_contiguous else values)
    size = max(_PIECE * len(values) // max(values.size, 1), 1)
    return fold(lambda rows: [work(values[rows])], add, cut(len(values), size) or [slice(0)])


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


class _Folding[T]:
    """Each thread takes the next block as soon as it is free, so none waits for another."""

    def __init__(
        self, work: Callable[[slice], T], add: Callable[[T, T], T], blocks: Sequence[slice]
    ) -> None:
        self._work, self._add, self._waiting = work, add, deque(enumerate(blocks))
        self._lock, self._n_added = Lock(), 0
        # The results whose turn to be added has not come.
        self._early: dict[int, T] = {}

    def on_threads(self, count: int) -> T:
        """The caller is one of them: if it only waited, it would keep waking to take the lock."""
        with ThreadPoolExecutor(count, thread_name_prefix="ppmle") as pool:
            helpers = [pool.submit(copy_context().run, self._drain) for _ in range(count - 1)]
            self._drain()
        for helper in helpers:
            helper.result()
        return self._total

    def _drain(self) -> None:
        try:
            while (taken := self._next()) is not None:
                self._keep(taken[0], self._work(taken[1]))
        finally:  # An error or Ctrl-C stops the other threads too.
            with self._lock:
                self._waiting.clear()

    def _next(self) -> tuple[int, slice] | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def _keep(self, position: int, result: T) -> None:
        with self._lock:
            self._early[position] = result
            while self._n_added in self._early:
                due = self._early.pop(self._n_added)
                self._total: T = self._add(self._total, due) if self._n_added else due
                self._n_added += 1
