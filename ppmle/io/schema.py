"""Format 2: the groups and variables of a saved fit. ``docs/saving.md`` says what each means.

These names belong to the format, and follow no class. Files that exist lack a new name, so its
reader needs a default. To rename or redefine one takes a new format and a migration.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array
from ppmle.io.codec import Decoder, Encoder
from ppmle.model.layout import Field, Layout, is_unlabelled

FORMAT, FORMAT_ATTRIBUTE = 2, "ppmle_format"
# The version of the coordinates in the group "search", which is ignored if it has another.
# Raise it when a chart changes, or what a solution means. All else is on the natural scale.
COORDINATES = 1
# A longer table of Deterministics or latents has no column of labels, which would be slow to write.
_MOST_LABELS = 10_000

# The columns of a table's small-sample correction, which a fit that needs none leaves out.
CALIBRATED = ("t_centre", "t_se", "t_df", "t_pivot", "t_exponent")

# The dims of each variable. What has none is an attribute of its group.
SCHEMA = {
    "/": {
        **dict.fromkeys(["status", "loglik", "nobs", "n_params", "cov_kind", "tied"], ""),
        **dict.fromkeys(["method", "derivatives", "tolerance", "max_iterations"], ""),
        **dict.fromkeys(["random_seed", "exact_ranges"], ""),
        **dict.fromkeys(["parameter", "mle", "se", "lower", "upper", "fixed"], "parameter"),
        **dict.fromkeys(CALIBRATED, "parameter"),
        "cov_factor": "parameter factor",
    },
    "findings": dict.fromkeys(["kind", "message", "parameters", "from_search"], "finding"),
    "notes": dict.fromkeys(["text", "on_cov"], "note"),
    "deterministics": {
        **dict.fromkeys(["element", "mle", "se", "lower", "upper", "null"], "element"),
        **dict.fromkeys(CALIBRATED, "element"),
        "cov_factor": "element factor",
    },
    "latent": {
        **dict.fromkeys(["element", "mode", "se"], "element"),
        **dict.fromkeys(["discrete", "n_values", "complete"], "variable"),
        **dict.fromkeys(["value", "probability"], "outcome"),
    },
    "path": {"loglik": "step", "value": "step parameter"},
    "maxima": {
        **dict.fromkeys(["starts", "loglik", "remark"], "maximum"),
        "value": "maximum parameter",
    },
    "variables": {
        **dict.fromkeys(["name", "table", "is_angle"], "variable"),
        **dict.fromkeys(["owner", "dim", "length", "labels"], "axis"),
    },
    "data": {"name": "array", "observed": "array", "checksum": "array sum"},
    "arguments": dict.fromkeys(["name", "value"], "argument"),
    "cov_arguments": dict.fromkeys(["name", "value"], "argument"),
    "search": {
        **dict.fromkeys(["coordinates", "objective", "extrapolated"], ""),
        **dict.fromkeys(["n_restrictions", "separated", "level_lines", "cov_df"], ""),
        "point": "coordinate",
        "limit": "coordinate",
        "box": "end coordinate",
        "plateau": "end coordinate",
        "cov_factor": "coordinate factor",
        "observed_factor": "coordinate observed",
        "null_directions": "observed null_direction",
        "lost_directions": "observed lost_direction",
        "flat_directions": "coordinate flat_direction",
        "nonsmooth_directions": "coordinate nonsmooth_direction",
        "trail": "stop coordinate",
        "trouble": "trouble",
        "has_trouble": "trouble coordinate",
        "binding": "inequality",
        "probe_point": "probe coordinate",
        "probe_objective": "probe",
        "constraint_values": "row constraint",
    },
}


def assembled(
    groups: Mapping[str, Mapping[str, object]],
    layouts: Mapping[str, Layout],
    angles: Sequence[str],
    arguments: Mapping[str, Mapping[str, object]],
) -> xr.DataTree:
    """A file's contents, from its values by group and name.

    ``layouts`` and ``arguments`` are by group too: the variables of each of the three tables, and
    the arguments of ``fit`` and of ``with_cov``.
    """
    values = {name: dict(group) for name, group in groups.items()}
    values["/"]["parameter"] = layouts["/"].labels
    for table in ("deterministics", "latent"):
        if layouts[table].size <= _MOST_LABELS:
            values[table]["element"] = layouts[table].labels
    encoders = {name: Encoder() for name in ("variables", *arguments)}
    values["variables"] = _variables(layouts, angles, encoders["variables"])
    for name, given in arguments.items():
        texts = [encoders[name].text(value, argument) for argument, value in given.items()]
        values[name] = {"name": list(given), "value": texts}
    datasets = {name: _dataset(name, values[name]) for name in SCHEMA}
    for name, encoder in encoders.items():
        datasets[name].update(encoder.arrays)
    datasets["/"].attrs |= {FORMAT_ATTRIBUTE: FORMAT, "title": "A maximum likelihood fit by ppmle"}
    return xr.DataTree.from_dict(datasets)


def end_to_end(arrays: Iterable[Array]) -> Array:
    """One column of a table, from the part of each variable."""
    return np.concatenate(list(arrays) or [np.zeros(0)])


def arrays_in(contents: xr.DataTree, group: str) -> dict[str, Array]:
    """The group's variables, with the empty ones that the file leaves out."""
    node = contents[group]
    found = {str(name): variable.to_numpy() for name, variable in node.dataset.variables.items()}
    for name, dims in SCHEMA[group].items():
        if 0 in (shape := [node.sizes.get(dim, 0) for dim in dims.split()]):
            found[name] = np.zeros(shape)
    return found


def arguments_in(contents: xr.DataTree, group: str) -> dict[str, Any]:
    table, decoder = arrays_in(contents, group), Decoder(contents[group].variables)
    return dict(zip(table["name"].tolist(), map(decoder.from_text, table["value"]), strict=True))


def layouts_in(contents: xr.DataTree) -> dict[str, Layout]:
    """The variables whose elements are the rows of each table."""
    table, decoder = arrays_in(contents, "variables"), Decoder(contents["variables"].variables)
    indexes = {name: decoder.index(name) for name in set(table["labels"]) - {""}}
    fields: dict[str, list[Field]] = {"/": [], "deterministics": [], "latent": []}
    for number, (name, group) in enumerate(zip(table["name"], table["table"], strict=True)):
        axes = np.flatnonzero(table["owner"] == number)
        coords = (indexes.get(table["labels"][k], pd.RangeIndex(table["length"][k])) for k in axes)
        fields[group].append(Field(str(name), tuple(table["dim"][axes].tolist()), tuple(coords)))
    return {group: Layout(tuple(found)) for group, found in fields.items()}


def _variables(
    layouts: Mapping[str, Layout], angles: Sequence[str], encoder: Encoder
) -> dict[str, object]:
    fields = [field for layout in layouts.values() for field in layout.fields]
    dims = [dim for field in fields for dim in field.dims]
    indexes = [index for field in fields for index in field.coords]
    labels: list[str] = []
    for k, (dim, index) in enumerate(zip(dims, indexes, strict=True)):
        if index.empty or is_unlabelled(index):
            labels.append("")
        elif (first := dims.index(dim)) < k and index.identical(indexes[first]):
            labels.append(labels[first])
        else:
            labels.append(encoder.store(index, dim))
    return {
        "name": [field.name for field in fields],
        "table": [group for group, layout in layouts.items() for _ in layout.fields],
        "is_angle": [field.name in angles for field in fields],
        "owner": [number for number, field in enumerate(fields) for _ in field.dims],
        "dim": dims,
        "length": [len(index) for index in indexes],
        "labels": labels,
    }


def _dataset(group: str, values: Mapping[str, object]) -> xr.Dataset:
    """What is None or empty is left out: netCDF takes a length of zero to mean unlimited."""
    variables, attrs = {}, {}
    for name, value in values.items():
        if dims := SCHEMA[group][name].split():
            if value is not None and (array := np.asarray(value)).size:
                variables[name] = dims, array
        elif value is not None:
            attrs[name] = int(value) if isinstance(value, bool | np.bool_) else value
    return xr.Dataset(variables, attrs=attrs)
