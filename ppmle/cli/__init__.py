"""The ``ppmle`` command."""

import io
import sys

from ppmle.cli.commands import app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe has an encoding that lacks such letters as μ.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="ppmle")
