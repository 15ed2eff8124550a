"""Writes a file whole or not at all."""

import shutil
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from ppmle.errors import ModelError


def destination(path: str | PathLike[str]) -> Path:
    """The path, checked before any long work is done."""
    if not isinstance(path, str | PathLike):
        raise ModelError(f"path must be the name of a file, not {path!r}.")
    target = Path(path).expanduser()
    if target.is_dir():
        raise ModelError(f"{target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise ModelError(f"{target} cannot be written: there is no folder {target.parent}.")
    return target


def write_atomically(target: Path, text: str) -> None:
    real = target.resolve()
    with TemporaryDirectory(dir=real.parent, prefix=".ppmle-") as folder:
        draft = Path(folder) / real.name
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
