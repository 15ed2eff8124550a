"""Warnings about an interval or a test, raised at the user's own line."""

import warnings
from pathlib import Path

from ppmle.errors import FitWarning

_PACKAGE = str(Path(__file__).parents[1])


def warn(message: str) -> None:
    warnings.warn(message, FitWarning, skip_file_prefixes=(_PACKAGE,))
