"""Runs independent jobs here, in local processes, or on a Dask cluster."""

import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import batched
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ppmle.errors import ModelError
from ppmle.graph.pickling import pickled

if TYPE_CHECKING:
    from distributed import Client

type Workers = int | Client | None
type Submit = Callable[[Sequence[Any]], Any]

# Enough batches to even out the load and move the progress bar, but not one for each quick job.
_BATCHES_PER_WORKER = 16
# A worker whose parent was killed gives up after this long.
_IDLE_SECONDS = 120
_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "NUMBA")


def is_client(workers: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(workers, distributed.Client)


def checked_workers(workers: Any) -> Workers:
    """None stands for this process alone."""
    if workers is None or is_client(workers):
        return workers
    if not isinstance(workers, Integral) or isinstance(workers, bool) or workers < 1:
        raise ModelError(
            "workers must be a number of processes, at least 1, or a dask.distributed Client, "
            f"not {workers!r}."
        )
    return None if workers == 1 else int(workers)


@contextmanager
def mapping[A, R](
    task: Callable[[A], R], workers: Workers
) -> Iterator[Callable[[Iterable[A]], Iterator[R]]]:
    """Yield a function that maps the task over items, in their order.

    Each worker receives the task once. Leaving the block, for any reason, drops unfinished jobs
    and ends the local processes.
    """
    if (workers := checked_workers(workers)) is None:
        yield partial(map, task)
        return
    try:
        sent = pickled(task)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(
            f"The model, or a function given with it, cannot be sent to other processes: {error}. "
            "Leave workers= out."
        ) from error
    if isinstance(workers, int):
        count, pool = workers, _processes(sent, workers)
    else:
        count, pool = max(sum(workers.nthreads().values()), 1), _cluster(sent, workers)
    with pool as submit:
        yield partial(_in_order, submit, count)


def _in_order(submit: Submit, count: int, items: Iterable[Any]) -> Iterator[Any]:
    items = list(items)
    size = max(len(items) // (_BATCHES_PER_WORKER * count), 1)
    for future in [submit(batch) for batch in batched(items, size)]:
        yield from future.result()


class PickledTask:
    """Each thread unpickles a copy of its own, since likelihoods keep warm starts."""

    def __init__(self, contents: bytes) -> None:
        self.contents, self._local = contents, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return PickledTask, (self.contents,)

    def run(self, items: Sequence[Any]) -> list[Any]:
        if not hasattr(self._local, "task"):
            self._local.task = pickle.loads(self.contents)
        return [self._local.task(item) for item in items]


@contextmanager
def _processes(task: bytes, count: int) -> Iterator[Submit]:
    # Unlike the standard pool, loky never runs the user's script again in its workers.
    from joblib.externals import loky

    threads = str(max(loky.cpu_count() // count, 1))
    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory(prefix="ppmle-"))) / "task"
        path.write_bytes(task)
        pool = loky.ProcessPoolExecutor(
            count,
            timeout=_IDLE_SECONDS,
            # Ctrl-C is for the parent, which then ends the workers.
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
            env={f"{library}_NUM_THREADS": threads for library in _THREAD_LIMITS},
        )
        stack.callback(pool.shutdown, kill_workers=True)
        yield partial(pool.submit, _run_file, path)


@cache
def _task_at(path: Path) -> PickledTask:
    return PickledTask(path.read_bytes())


def _run_file(path: Path, items: Sequence[Any]) -> list[Any]:
    return _task_at(path).run(items)


@contextmanager
def _cluster(task: bytes, client: "Client") -> Iterator[Submit]:
    # The result of a task, unlike scattered data, is made again if its worker is lost.
    sent = client.submit(PickledTask, task, pure=False)
    futures: list[Any] = [sent]

    def submit(items: Sequence[Any]) -> Any:
        futures.append(client.submit(partial(PickledTask.run, items=items), sent, pure=False))
        return futures[-1]

    try:
        yield submit
    finally:
        client.cancel(futures)
