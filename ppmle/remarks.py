"""Warnings about a fit, an interval or a test, raised at the user's own line."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ppmle.errors import FitWarning

_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    if (messages := _collected.get()) is None:
        warnings.warn(message, FitWarning, skip_file_prefixes=(_PACKAGE,))
    else:
        messages.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather this thread's ``warn`` messages in a list instead of raising them.

    The standard library's way changes the filters of the whole process, and two threads that
    use it at once can leave them changed for good.
    """
    token = _collected.set(messages := list[str]())
    try:
        yield messages
    finally:
        _collected.reset(token)
