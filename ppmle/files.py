"""Writes a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ppmle.errors import ModelError


def destination(path: str | os.PathLike[str]) -> Path:
    """The path, checked before any long work is done."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"path must be the name of a file, not {path!r}.")
    target = Path(path).expanduser()
    with _explained(path):
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "a pipe or a device"
            raise ModelError(f"{target} is {kind}. Give the name of a file.")
        if not target.parent.is_dir():
            raise ModelError(f"{target} cannot be written: there is no folder {target.parent}.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, which takes the path's place once the block has ended well."""
    real = destination(path).resolve()
    with _explained(path), TemporaryDirectory(dir=real.parent, prefix=".ppmle-") as folder:
        yield (draft := Path(folder) / real.name)
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"{path} cannot be written: {error.strerror or error}.") from None
