"""The errors that ppmle raises, and its warnings, which point at the user's own line."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ppmle.arrays import Array

_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class PpmleError(Exception):
    """Base of every error that ppmle raises on purpose."""


class ModelError(PpmleError):
    """The model, its data or an argument cannot be used. The message names the cause."""


class ConvergenceError(PpmleError):
    """The search ended at a point that is no maximum.

    Attributes:
        last_point: The parameters there, in the form that ``initvals=`` takes.
        loglik: The log-likelihood there.
    """

    def __init__(
        self,
        message: str,
        last_point: Mapping[str, Array] | None = None,
        loglik: float = float("nan"),
    ) -> None:
        super().__init__(message)
        self.last_point = dict(last_point or {})
        self.loglik = loglik


class FitWarning(UserWarning):
    """A result needs care: a fit is not ``converged``, say, or an interval or test is undefined."""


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
