"""The netCDF file itself: written whole or not at all, and checked when it is read."""

import io
import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.files import replacing
from ppmle.fitting.result import Fit
from ppmle.io.codec import Decoder, Encoder, Unstorable

FORMAT = 1
_MARK = "ppmle_format"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def write(fit: Fit, path: str | PathLike[str]) -> None:
    with replacing(path) as draft:
        draft.write_bytes(_contents(fit))


def _contents(fit: Fit) -> bytes:
    """Made in memory, because HDF5 can crash the process once a write to a disk has failed."""
    import h5netcdf

    encoder = Encoder()
    try:
        record = json.dumps(encoder.encode(fit), allow_nan=False, separators=(",", ":"))
    except Unstorable as kind:
        raise ModelError(f"The fit holds a {kind}, which cannot be saved.") from None
    arrays = {
        "record": np.frombuffer(record.encode(), np.uint8),
        # A netCDF dimension of length zero would be an unlimited one.
        "floats": np.concatenate([*encoder.floats, [0.0]]),
        "integers": np.concatenate([*encoder.integers, np.zeros(1, np.int64)]),
    }
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update({_MARK: FORMAT, "title": "A maximum likelihood fit by ppmle"})
        for name, values in arrays.items():
            file.dimensions[f"{name}_index"] = values.size
            file.create_variable(
                name,
                (f"{name}_index",),
                data=values,
                fletcher32=True,
                compression="gzip",
                compression_opts=1,
            )
        _write_table(file, fit)
    return buffer.getvalue()


def read(path: str | PathLike[str]) -> Fit:
    record, floats, integers = _arrays(Path(path).expanduser())
    try:
        fit = Decoder(floats, integers).decode(json.loads(record.tobytes()))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ModelError(
            f"{path} is damaged, or was written by a newer ppmle: it holds something that this "
            f"version does not know ({error})."
        ) from None
    if not isinstance(fit, Fit) or fit.stored is None:
        raise ModelError(f"{path} is damaged: it holds no fit.")
    return fit


def _write_table(file: Any, fit: Fit) -> None:
    """A copy of the estimates for other netCDF tools. ``load`` does not read it."""
    import h5py

    file.attrs.update({"status": str(fit.status), "loglik": fit.loglik})
    file.dimensions["parameter"] = fit.layout.size
    labels = np.array([label.replace("\0", "") for label in fit.layout.labels], dtype=object)
    file.create_variable("parameter", ("parameter",), h5py.string_dtype(), data=labels)
    file.create_variable("mle", ("parameter",), data=fit.estimates.value)
    file.create_variable("se", ("parameter",), data=fit.estimates.se)


def _arrays(path: Path) -> list[Array]:
    import h5py

    try:
        with path.open("rb") as stream:
            opening = stream.read(len(_SIGNATURE))
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    if not _SIGNATURE.startswith(opening):
        raise ModelError(f"{path} is no fit from ppmle.save: it is not a netCDF-4 file.")
    try:
        with h5py.File(path, "r") as file:
            _require_format(path, file.attrs.get(_MARK), "posterior" in file)
            return [file[name][...] for name in ("record", "floats", "integers")]
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise ModelError(f"{path} is truncated or damaged, and cannot be read: {error}") from None


def _require_format(path: Path, mark: Any, has_posterior: bool) -> None:
    if mark is None:
        hint = " It holds a posterior, which compare_posterior takes." if has_posterior else ""
        raise ModelError(f"{path} is a netCDF file, but no fit from ppmle.save.{hint}")
    if (version := int(np.ravel(mark)[0])) > FORMAT:
        raise ModelError(
            f"{path} has format {version}, from a newer ppmle. This version reads up to format "
            f"{FORMAT}: upgrade ppmle."
        )
