"""What goes to standard output, what to standard error, and the code that the command ends with."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum

import typer

from ppmle.cli.script import ScriptError
from ppmle.errors import ConvergenceError, PpmleError, collected_warnings

_STDOUT, _STDERR = 1, 2
_FLAGS = "likelihood|latent|quadrature|fixed|initvals|bounds|weights|method|starts|null"


class ExitCode(IntEnum):
    """Typer itself ends with 2 when the command line is wrong."""

    OK = 0
    BAD_INPUT = 1
    IRREGULAR_FIT = 3
    SEARCH_FAILED = 4
    DOUBTFUL_POSTERIOR = 5


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Keep standard output for the result, and end with a message at any expected error."""
    try:
        # Every result opens with its status, which is what a warning would say.
        with _stdout_to_stderr(), collected_warnings():
            yield
    except PpmleError as error:
        message = error if isinstance(error, ScriptError) else _with_flags(str(error))
        typer.echo(f"Error: {message}", err=True)
        is_search = isinstance(error, ConvergenceError)
        raise typer.Exit(ExitCode.SEARCH_FAILED if is_search else ExitCode.BAD_INPUT) from None


def _with_flags(message: str) -> str:
    """The library's advice in the command line's terms: latent=['a'] becomes --latent a."""

    def flags(match: re.Match[str]) -> str:
        names = re.findall(r"""['"]([^'"]+)['"]""", match[2]) or ["none"]
        return " ".join(f"--{match[1]} {shlex.quote(name)}" for name in names)

    message = re.sub(r"\b(likelihood|latent)=\[(.*?)\]", flags, message)
    return re.sub(rf"\b({_FLAGS})=(?=[\s.,;:]|$)", r"--\1", message)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """The descriptor moves too, because a script may start other programs."""
    sys.stdout.flush()
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        for stream in filter(None, (sys.stdout, sys.__stdout__)):
            stream.flush()
        os.dup2(saved, _STDOUT)
        os.close(saved)
