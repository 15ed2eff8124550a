"""A progress bar that appears only once the work has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

QUIET_SECONDS = 1.5

type Advance = Callable[[str], None]


@contextmanager
def progress(title: str, total: int | None = None, *, show: bool = True) -> Iterator[Advance]:
    """Yield a function to call after each unit of work, with a remark to display."""
    console = Console(stderr=True)
    # In a notebook rich needs ipywidgets, and without them it warns at every refresh.
    if not show or (console.is_jupyter and find_spec("ipywidgets") is None):
        yield lambda remark: None
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
        console=console,
    )
    task = bar.add_task(title, total=total, remark="")
    due = time.monotonic() + QUIET_SECONDS

    def advance(remark: str) -> None:
        bar.update(task, advance=1, remark=remark)
        if not bar.live.is_started and time.monotonic() >= due:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
