"""Reads a posterior: its draws in the order of the fit's labels, and the data that it records."""

from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Indices
from ppmle.errors import ModelError
from ppmle.fitting.datatree import APPROXIMATION, SAMPLE_DIMS
from ppmle.fitting.result import Fit
from ppmle.graph.evaluation.program import Values
from ppmle.model.data.original import constant_data, fingerprint, is_same, likelihood_data
from ppmle.model.labels import canonical_index
from ppmle.model.layout import Field, Layout, is_count
from ppmle.model.reader import ModelGraph
from ppmle.text.wording import counted, listing

type Source = xr.DataTree | xr.Dataset | str | PathLike[str]

_FEWEST_DRAWS = 8
# These label their draws with the model's own coords.
_LABELLING_SAMPLERS = ("pymc", "nutpie")
_UNCHECKED = "The posterior has no observed_data group, so its data could not be checked."
# Relative errors that a sampler's copy of the data may have, in single and in double precision.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 1e-6, 1e-10
# A value below this share of the largest is zero but for rounding, as after centring.
_ZERO_SHARE = 1e-14


def read_posterior(source: Source) -> xr.DataTree:
    """A tree with a ``posterior`` group. The caller's own object is never written to."""
    tree = _opened(source) if isinstance(source, str | PathLike) else source
    if isinstance(tree, xr.DataTree) and "posterior" not in tree.children and tree.has_data:
        tree = tree.to_dataset()
    if isinstance(tree, xr.Dataset):
        tree = xr.DataTree.from_dict({"posterior": tree})
    if not isinstance(tree, xr.DataTree):
        raise ModelError(
            "idata must be what pm.sample returns, a Dataset of draws or the path of a netCDF "
            f"file, not {type(source).__name__}."
        )
    if "posterior" not in tree.children:
        groups = listing(tree.children) or "none"
        raise ModelError(f"idata has no posterior group. Its groups are: {groups}.")
    posterior = tree["posterior"]
    if any(APPROXIMATION in part.attrs for part in (posterior, *posterior.data_vars.values())):
        raise ModelError(
            "These draws are a fit's own normal approximation, from to_datatree(). They know "
            "nothing of the priors. Pass the result of pm.sample, or leave idata out."
        )
    return tree


def group_of(tree: xr.DataTree, name: str) -> xr.Dataset:
    return tree[name].to_dataset() if name in tree.children else xr.Dataset()


def sample_dataset(tree: xr.DataTree) -> xr.Dataset:
    """The posterior group with ``chain`` and ``draw``, however its draws were stacked."""
    posterior = tree["posterior"].to_dataset()
    if "sample" in posterior.dims and "draw" not in posterior.dims:
        stacked = [name for name in ("sample", *SAMPLE_DIMS) if name in posterior.coords]
        posterior = posterior.drop_vars(stacked).rename(sample="draw")
    if "draw" not in posterior.dims:
        raise ModelError("The posterior has no dimension called draw or sample.")
    if "chain" not in posterior.dims:
        posterior = posterior.expand_dims("chain")
    if (count := posterior.sizes["draw"]) < _FEWEST_DRAWS:
        raise ModelError(f"The posterior has {count} draws in a chain: too few to compare.")
    return posterior


def draws_of(posterior: xr.Dataset, layout: Layout) -> Array:
    """The draws of these variables, with axes for the chain, the draw and the element."""
    if missing := [name for name in layout.names if name not in posterior]:
        raise ModelError(
            f"The posterior has no draws of {listing(missing)}, so it is not of this model. "
            f"It has {listing(posterior.data_vars, 12) or 'no variables'}."
        )
    parts = []
    for field in layout.fields:
        if not set(SAMPLE_DIMS) <= set(posterior[field.name].dims):
            raise ModelError(f"The posterior's {field.name} has no chain and draw dimensions.")
        values = aligned(posterior, field, SAMPLE_DIMS).astype(float)
        parts.append(values.reshape(*values.shape[:2], field.size))
    return np.concatenate(parts, axis=-1)


def aligned(group: xr.Dataset, field: Field, leading: tuple[str, ...] = ()) -> Array:
    """A variable's values with the field's axes and labels, after the leading dims."""
    variable = group.variables[field.name]
    dims = list(variable.dims)
    own = [axis for axis, dim in enumerate(dims) if dim not in leading]
    if sorted(str(dims[axis]) for axis in own) == sorted(field.dims):
        own = [dims.index(dim) for dim in field.dims]
    values = np.transpose(variable.values, [*map(dims.index, leading), *own])
    shape = values.shape[len(leading) :]
    if shape == (1,) and not field.dims:
        return values[..., 0]
    if shape != field.shape:
        raise ModelError(
            f"{field.name} has shape {shape} in the posterior, but {field.shape} in the fit."
        )
    for k, axis in enumerate(own):
        if (order := _order(group, dims[axis], field, k)) is not None:
            values = np.take(values, order, axis=len(leading) + k)
    return values


def _order(group: xr.Dataset, dim: Hashable, field: Field, axis: int) -> Indices | None:
    """Where each of the fit's labels is along the dim, or None if it is where it should be."""
    name, wanted, is_same_dim = field.name, field.coords[axis], dim == field.dims[axis]
    if dim not in group.indexes or (index := group.indexes[dim]).equals(wanted):
        return None
    given, ours = canonical_index(index), canonical_index(wanted)
    if given.equals(ours):
        return None
    # ArviZ and xarray number what has no labels, and such numbers say nothing about the order.
    # Stan and R count from 1.
    is_numbered = index.dtype.kind in "iu" and (is_count(index) or is_count(index - 1))
    if not is_same_dim and (is_numbered or isinstance(wanted, pd.RangeIndex)):
        return None
    if given.is_unique and ours.is_unique and (order := given.get_indexer(ours)).min() >= 0:
        if is_numbered and group.attrs.get("inference_library") not in _LABELLING_SAMPLERS:
            raise ModelError(
                f"The posterior's {name} is numbered {listing(index, 4)} along {dim}, and the "
                f"fit's labels are {listing(wanted, 4)}, so those may be positions or labels. "
                f"Give the draws the fit's order, and its labels with assign_coords({dim}=...)."
            )
        return order
    if is_count(index) or isinstance(wanted, pd.RangeIndex):
        return None
    missing = sorted({str(label) for label in wanted[~ours.isin(given)]})
    cause = f"lacks {listing(missing)}" if len(missing) else "repeats labels in another order"
    raise ModelError(f"The posterior's {name} {cause} along {dim}, so it cannot be aligned.")


def _opened(path: str | PathLike[str]) -> xr.DataTree:
    if not Path(path).is_file():
        raise ModelError(f"There is no posterior file {path}.")
    try:
        return xr.load_datatree(Path(path), engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{path} cannot be read as netCDF, as idata.to_netcdf() writes it: {error}"
        ) from None


def require_same_data(fit: Fit, tree: xr.DataTree) -> list[str]:
    """Raises ``ModelError`` if the data differ; returns a note if they cannot be compared."""
    observed, constant = group_of(tree, "observed_data"), group_of(tree, "constant_data")
    ours = fit.fingerprints
    if observed and (missing := [name for name in ours.observed if name not in observed]):
        _refuse(f"it observed {listing(observed.data_vars)}, and not {listing(missing)}")
    if fit.has_model:
        # The data themselves show where they differ.
        graph = fit.require_model("A comparison")[0].graph
        for data, theirs in zip(likelihood_data(graph), (observed, constant), strict=True):
            _compare(graph, data, theirs)
    else:
        for sums, theirs in zip(ours, (observed, constant), strict=True):
            for name in [name for name in sums if name in theirs]:
                if not is_same(sums[name], fingerprint(theirs[name].values), in_order=False):
                    _refuse(f"{name} differs")
    return [_UNCHECKED] if ours.observed and not observed else []


def prior_settings(graph: ModelGraph, tree: xr.DataTree) -> Values:
    """The values that the posterior records for ``pm.Data`` which only the priors read."""
    constant, predictors = group_of(tree, "constant_data"), likelihood_data(graph)[1]
    settings = {}
    for name, ours in constant_data(graph).items():
        if name in constant and name not in predictors and constant[name].size == ours.size:
            theirs = aligned(constant, graph.field(name, ours.shape))
            settings[graph.model[name]] = theirs.astype(ours.dtype)
    return settings


def _compare(graph: ModelGraph, ours: Mapping[str, Array], theirs: xr.Dataset) -> None:
    for name, values in ours.items():
        if name not in theirs:
            continue
        if (size := theirs[name].size) != values.size:
            _refuse(f"its {name} has {counted(size, 'value')}, and the fit's has {values.size:,}")
        try:
            other = aligned(theirs, graph.field(name, values.shape))
        except ModelError:
            # The same numbers under other labels are still the same data.
            other = theirs[name].to_numpy().reshape(values.shape)
        rtol = _SINGLE_ROUNDING if other.dtype == np.float32 else _DOUBLE_ROUNDING
        atol = _ZERO_SHARE * np.abs(values[np.isfinite(values)]).max(initial=0)
        differs = ~np.isclose(other, values, rtol, atol, equal_nan=True)
        if differs.any():
            first = int(differs.argmax())
            _refuse(
                f"{name} differs in {differs.sum():,} of {counted(size, 'value')}, first at "
                f"position {first} ({other.flat[first]:.10g} against the fit's "
                f"{values.flat[first]:.10g})"
            )


def _refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"The posterior is of other data than the fit: {reason}. Fit and sample the same data, "
        "or leave idata out to sample those of the fit."
    )
