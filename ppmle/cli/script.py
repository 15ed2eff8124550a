"""Runs the user's script for its model and priors, and reports errors at the user's own lines."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ppmle.cli.datafile import normalized
from ppmle.errors import PpmleError
from ppmle.model.data.exact_data import exact_data
from ppmle.text.wording import listing, suggestion


class ScriptError(PpmleError):
    """The script failed, or does not define a model."""


@dataclass(frozen=True)
class Definitions:
    """A script's model, and its ``priors`` as they stand, since not every command needs them."""

    script: Path
    data: pd.DataFrame | None
    model: Any
    priors: Any


@exact_data()
def definitions_in(script: Path, data: pd.DataFrame | None) -> Definitions:
    names = runpy.run_path(str(script), run_name="__ppmle__")
    return Definitions(script, data, _model(names, script, data), names.get("priors"))


def _model(names: Mapping[str, Any], script: Path, data: pd.DataFrame | None) -> Any:
    """``build(data)`` if there are data; otherwise ``model``, or else ``build()``."""
    build = names.get("build") if callable(names.get("build")) else None
    if data is None and "model" in names:
        if names["model"] is None:
            raise ScriptError(f"`model` in {script} is None.")
        return names["model"]
    if build is None:
        raise ScriptError(
            f"{script} defines no function build(data), so it cannot take --data."
            if data is not None and "model" in names
            else f"{script} defines neither `model` nor a function build(data). They must be at "
            'its top level, outside any `if __name__ == "__main__":`.'
        )
    if (model := called(build, "build", script, data)) is None:
        raise ScriptError(f"build in {script} returned nothing: `return model`.")
    return model


def called(function: Callable, name: str, script: Path, data: pd.DataFrame | None) -> Any:
    """What one of the script's functions returns for the data, or for no argument."""
    arguments = () if data is None else (data.copy(),)
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise ScriptError(
            f"{script} defines {name}(data), which needs a file: pass --data FILE."
            if data is None
            else f"{name} in {script} must take one argument, the data."
        ) from None
    return function(*arguments)


@contextmanager
def running(script: Path, data: pd.DataFrame | None) -> Iterator[None]:
    """Set ``sys.path`` and ``sys.argv`` as Python would, and trace errors to the script's lines.

    This must enclose the fit too, which calls the script's own functions and Ops.
    """
    folder, arguments = str(script.resolve().parent), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [str(script)]
    try:
        yield
    except (Exception, SystemExit) as error:
        if (report := _error_report(error, script, data)) is None:
            raise
        raise ScriptError(report) from None
    finally:
        sys.path.remove(folder)
        sys.argv = arguments


def _error_report(error: BaseException, script: Path, data: pd.DataFrame | None) -> str | None:
    """The error with the user's frames alone. None if it did not come through their code."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if _is_users_file(frame.filename, script)]
    if not frames and not isinstance(error, SyntaxError):
        return _error_report(error.__cause__, script, data) if error.__cause__ else None
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    report = f"{script} failed.\n{''.join(lines).rstrip()}"
    if data is not None and isinstance(error, KeyError | AttributeError):
        report += f"\nThe data's columns are {listing(map(repr, data.columns), 30)}."
        if isinstance(error, KeyError) and error.args and error.args[0] not in list(data):
            hint = suggestion(error.args[0], data.columns)
            if normalized(str(error.args[0])) in list(data):
                report += " The script has a letter and its accent as two characters: retype them."
            elif hint.endswith("?"):
                report += f" {hint}"
    if data is not None and isinstance(error, AttributeError | TypeError | ValueError):
        dated = data.select_dtypes(["datetime", "datetimetz"]).columns
        if len(dated):
            report += f"\nRead as dates: {listing(dated)}. For text, pass --text."
    return report


def _is_users_file(filename: str, script: Path) -> bool:
    path = Path(filename).resolve()
    if path == script.resolve():
        return True
    libraries = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1])
    is_library = any(path.is_relative_to(folder.resolve()) for folder in libraries)
    return path.is_file() and path.is_relative_to(script.resolve().parent) and not is_library
