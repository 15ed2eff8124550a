"""Loads a fit: where each of its parts comes from in the schema."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.findings import Finding, Status
from ppmle.fitting.result import Fit, Stored
from ppmle.io import container, format1
from ppmle.io.joining import joined
from ppmle.io.schema import FORMAT_ATTRIBUTE, arguments_in, arrays_in, layouts_in
from ppmle.io.search_state import saved_covariance, saved_solution
from ppmle.model.data.original import Fingerprints
from ppmle.model.layout import Layout
from ppmle.problem.functions.quantity import Estimates, Quantity
from ppmle.problem.options import Options


def load(
    path: str | PathLike[str], model: pm.Model | None = None, *, constraints: Any = None
) -> Fit:
    """Read a fit that ``save`` wrote. Nothing is refitted, and nothing in the file is run.

    Args:
        path: The file.
        model: The model that was fitted, on the same data. Without it the fit gives its tables,
            Wald intervals and Deterministics; with it, also profiles, tests and everything else.
            Its priors may have changed, but not their supports.
        constraints: Those of the fit, if they held a function, which no file can store.

    Raises:
        ModelError: The file is damaged, foreign or newer, or the model is not the fit's.
    """
    contents = container.read(path)
    try:
        if contents.attrs[FORMAT_ATTRIBUTE] == 1:
            contents = format1.migrated(contents)
        fit, solution = _fit(contents), saved_solution(contents)
        fit = replace(fit, covariance=saved_covariance(contents) if solution else None)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ModelError(
            f"{path} is damaged, or was written by a newer ppmle: it holds something that this "
            f"version does not know ({error})."
        ) from None
    return fit if model is None else joined(fit, solution, contents, model, constraints)


def _fit(contents: xr.DataTree) -> Fit:
    attrs, layouts = contents.attrs, layouts_in(contents)
    root, notes, latent, path, maxima = (
        arrays_in(contents, group) for group in ("/", "notes", "latent", "path", "maxima")
    )
    columns = ["loglik", *layouts["/"].labels]
    peaks = zip(maxima["starts"], maxima["loglik"], *maxima["value"].T, strict=True)
    variables = arrays_in(contents, "variables")
    cov_options = arguments_in(contents, "cov_arguments")
    return Fit(
        status=Status(attrs["status"]),
        findings=_findings(arrays_in(contents, "findings")),
        loglik=float(attrs["loglik"]),
        nobs=int(attrs["nobs"]) if "nobs" in attrs else None,
        n_params=int(attrs["n_params"]),
        method=attrs["method"],
        derivatives=attrs["derivatives"],
        path=pd.DataFrame(np.c_[path["loglik"], path["value"]], None, columns).rename_axis("step"),
        maxima=pd.DataFrame(list(peaks), columns=["starts", *columns]),
        layout=layouts["/"],
        estimates=_estimates(root, slice(None)),
        limits=(root["lower"], root["upper"]),
        is_fixed=root["fixed"],
        angles=tuple(compress(variables["name"].tolist(), variables["is_angle"])),
        latent=layouts["latent"].dataset(latent["mode"]),
        latent_se=layouts["latent"].dataset(latent["se"]),
        cov_kind=attrs["cov_kind"],
        cov_options={name: value for name, value in cov_options.items() if value is not ...},
        notes=tuple(notes["text"].tolist()),
        random_seed=int(attrs["random_seed"]) if "random_seed" in attrs else None,
        cov_notes=tuple(compress(notes["text"].tolist(), notes["on_cov"])),
        stored=_stored(contents, layouts["deterministics"]),
    )


def _stored(contents: xr.DataTree, deterministics: Layout) -> Stored:
    data = arrays_in(contents, "data")
    observed, constant = (
        dict(zip(data["name"][rows].tolist(), data["checksum"][rows], strict=True))
        for rows in (data["observed"] == 1, data["observed"] == 0)
    )
    return Stored(
        options=Options(**arguments_in(contents, "arguments")),
        fingerprints=Fingerprints(observed, constant),
        deterministics=_deterministics(arrays_in(contents, "deterministics"), deterministics),
        is_tied=bool(contents.attrs["tied"]),
        contents=contents,
    )


def _deterministics(table: Mapping[str, Array], layout: Layout) -> dict[str, Quantity]:
    found = {}
    for field, rows in zip(layout.fields, layout.slices.values(), strict=True):
        limits = table["lower"][rows], table["upper"][rows]
        quantity = Quantity.of(field, limits, None, _estimates(table, rows))
        found[field.name] = replace(quantity, null=table["null"][rows])
    return found


def _estimates(table: Mapping[str, Array], rows: slice) -> Estimates:
    value, factor, se = (table[name][rows] for name in ("mle", "cov_factor", "se"))
    return Estimates(value=value, cov_factor=factor, is_undefined=np.isnan(se))


def _findings(table: Mapping[str, Array]) -> tuple[Finding, ...]:
    rows = zip(*(table[name].tolist() for name in ("kind", "parameters", "message")), strict=True)
    return tuple(Finding(kind, tuple(json.loads(labels)), text) for kind, labels, text in rows)
