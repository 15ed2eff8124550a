"""The netCDF file itself: written whole or not at all, and checked when it is read."""

from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from ppmle.errors import ModelError
from ppmle.files import replacing
from ppmle.io.schema import FORMAT, FORMAT_ATTRIBUTE

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def write(contents: xr.DataTree, path: str | PathLike[str]) -> None:
    with replacing(path) as draft:
        # Made in memory, because HDF5 can crash the process once a write to a disk has failed.
        # Copied to bytes, because Python can crash when it collects a traceback that holds a view.
        data = bytes(_with_checksums(contents).to_netcdf(engine="h5netcdf"))
        draft.write_bytes(data)


def read(path: str | PathLike[str]) -> xr.DataTree:
    """All that is in a file of any format up to the present one."""
    import h5py  # Only files need it, so it does not slow the import of the package.

    file = Path(path).expanduser()
    _require_netcdf(file)
    try:
        with h5py.File(file, "r") as opened:
            _require_format(file, opened.attrs.get(FORMAT_ATTRIBUTE), "posterior" in opened)
        # Nanoseconds, the default, would not reach back before 1677.
        times = xr.coders.CFDatetimeCoder(time_unit="s")
        return xr.load_datatree(file, engine="h5netcdf", decode_times=times, decode_timedelta=True)
    except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{file} is truncated or damaged, and cannot be read: {error}") from None


def _with_checksums(contents: xr.DataTree) -> xr.DataTree:
    """HDF5 checks text only if it has a fixed length, so all is stored as characters."""
    checked = contents.copy()
    for node in checked.subtree:
        node.attrs = _as_characters(node.attrs)
        for name, variable in node.variables.items():
            if variable.dtype == "datetime64[ns]":
                # xarray's own encoding subtracts one date from another, which overflows.
                variable.data = variable.to_numpy().view("int64")
                variable.attrs = variable.attrs | {"units": "nanoseconds since 1970-01-01"}
            variable.attrs = _as_characters(variable.attrs)
            variable.encoding = {"fletcher32": True, "zlib": True, "complevel": 1}
            if variable.dtype.kind in "OU":
                variable.encoding["dtype"] = "S1"
                if name in variable.dims:
                    # h5netcdf fails on a coordinate that shares this dim with a parent group.
                    variable.encoding["char_dim_name"] = f"{name}_character"
    return checked


def _as_characters(attrs: Mapping[Hashable, object]) -> dict[Hashable, object]:
    return {name: np.bytes_(x.encode()) if isinstance(x, str) else x for name, x in attrs.items()}


def _require_netcdf(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            opening = stream.read(len(_SIGNATURE))
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    if not _SIGNATURE.startswith(opening):
        raise ModelError(f"{path} is no fit from ppmle.save: it is not a netCDF-4 file.")


def _require_format(path: Path, mark: np.ndarray | None, has_posterior: bool) -> None:
    if mark is None:
        hint = " It holds a posterior, which compare_posterior takes." if has_posterior else ""
        raise ModelError(f"{path} is a netCDF file, but no fit from ppmle.save.{hint}")
    if (version := int(np.ravel(mark)[0])) > FORMAT:
        raise ModelError(
            f"{path} has format {version}, from a newer ppmle. This version reads up to format "
            f"{FORMAT}: upgrade ppmle."
        )
