"""The ``ppmle`` command."""

from ppmle.cli.commands import app


def main() -> None:
    app(prog_name="ppmle")
