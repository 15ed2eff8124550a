"""Loads a fit, and joins it to its model again once that is shown to be the same."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from os import PathLike
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arrays import Array, Matrix, Vector, masked_names
from ppmle.errors import ModelError, collected_warnings
from ppmle.findings import Finding, Status
from ppmle.fitting.calibration.degrees import INFINITE
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.covariance.kinds import covariance_of
from ppmle.fitting.fit import maximised
from ppmle.fitting.result import Fit, Stored
from ppmle.io import container, format1
from ppmle.io.schema import CALIBRATED, FORMAT_ATTRIBUTE, arguments_in, arrays_in, layouts_in
from ppmle.io.search_state import constraint_values, saved_covariance, saved_solution, with_history
from ppmle.model.data.original import Fingerprints, is_same
from ppmle.model.discrete.outcomes import Outcomes
from ppmle.model.labels import absent
from ppmle.model.layout import Layout
from ppmle.model.roles import current_model
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Solution
from ppmle.problem.build import build_problem
from ppmle.problem.functions.quantity import Estimates, Quantity
from ppmle.problem.options import Options
from ppmle.problem.potentials import potential_conditions
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts
from ppmle.text.wording import listing

_ROUNDING = 1e-9  # Room for another machine's rounding, as a share of a bound or log-likelihood.
_INNER_SEARCH = 1e-6  # Room in a log-likelihood for the inner search of a marginal one.
# A constraint of the user's may be computed less exactly. These are NumPy's rtol and atol.
_CONSTRAINT_ROUNDING = 1e-6, 1e-8
# Two searches of one likelihood agree to this, in log-likelihood and in standard errors.
_SAME_MAXIMUM = 1e-3


def load(
    path: str | PathLike[str], model: pm.Model | None = None, *, constraints: Any = None
) -> Fit:
    """Read a fit that ``save`` wrote. Nothing is refitted, and nothing in the file is run.

    Args:
        path: The file.
        model: The model that was fitted, on the same data. Without it the fit gives its tables,
            their intervals and Deterministics; with it, also profiles, tests and everything else.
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
        latent_outcomes=_outcomes(latent, layouts["latent"]),
        cov_kind=attrs["cov_kind"],
        cov_options={name: value for name, value in cov_options.items() if value is not ...},
        notes=tuple(notes["text"].tolist()),
        random_seed=int(attrs["random_seed"]) if "random_seed" in attrs else None,
        cov_notes=tuple(compress(notes["text"].tolist(), notes["on_cov"])),
        stored=_stored(contents, layouts),
    )


def _outcomes(table: Mapping[str, Array], layout: Layout) -> dict[str, Outcomes]:
    found, end = {}, 0
    variables = (table[name].tolist() for name in ("discrete", "n_values", "complete"))
    for name, count, is_complete in zip(*variables, strict=True):
        rows = slice(end, end := end + count * layout[name].size)
        values, chances = (table[k][rows].reshape(-1, count).T for k in ("value", "probability"))
        found[name] = Outcomes(values, chances, bool(is_complete))
    return found


def _stored(contents: xr.DataTree, layouts: Mapping[str, Layout]) -> Stored:
    data = arrays_in(contents, "data")
    observed, constant = (
        dict(zip(data["name"][rows].tolist(), data["checksum"][rows], strict=True))
        for rows in (data["observed"] == 1, data["observed"] == 0)
    )
    return Stored(
        options=Options(**arguments_in(contents, "arguments")),
        fingerprints=Fingerprints(observed, constant),
        deterministics=_deterministics(
            arrays_in(contents, "deterministics"), layouts["deterministics"]
        ),
        is_tied=bool(contents.attrs["tied"]),
        contents=contents,
        calibrated=_calibrated(contents, layouts),
    )


def _calibrated(contents: xr.DataTree, layouts: Mapping[str, Layout]) -> dict[str, Calibrated]:
    found: dict[str, Calibrated] = {}
    for group in ("/", "deterministics"):
        if set(CALIBRATED) <= set(table := arrays_in(contents, group)):
            whole = Calibrated(*(table[name] for name in CALIBRATED))
            found |= {name: whole[rows] for name, rows in layouts[group].slices.items()}
    return found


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


def joined(
    fit: Fit, solution: Solution | None, contents: xr.DataTree, model: pm.Model, constraints: object
) -> Fit:
    """``contents`` are those of the file that the fit and its solution came from."""
    model, options, errors = current_model(model), _options(fit.options, constraints), []
    for reading in _readings(fit, model, options):
        try:
            return _joined(fit, solution, contents, build_problem(model, reading))
        except ModelError as error:
            errors.append(error)
    raise errors[0]


def _readings(fit: Fit, model: pm.Model, options: Options) -> list[Options]:
    """Today's, then that of the versions which restated nothing and knew no conjugate pairs."""
    latent = [rv.name for rv in model.free_RVs if rv.name in fit.latent]
    earlier = replace(options, latent=latent, restate=False)
    by_laplace = [replace(earlier, quadrature=1)] if latent and not options.quadrature else []
    return [options, earlier, *by_laplace]


def _joined(fit: Fit, solution: Solution | None, contents: xr.DataTree, problem: Problem) -> Fit:
    attrs = contents.attrs
    settings = Settings(fit.method, float(attrs["tolerance"]), int(attrs["max_iterations"]))
    problem = replace(problem, settings=settings)
    _require_same_labels(fit.layout, problem.space.layout)
    if solution is not None:
        problem = _with_saved_conditions(problem, contents)
        _require_same_problem(fit, contents, problem)
        if fit.covariance and fit.cov_kind == "cluster" and fit.covariance.degrees == INFINITE:
            # The file is an older one, or has only its own rows' degrees of freedom, as for CR2.
            degrees = covariance_of(problem, solution, fit.cov_kind, fit.cov_options).degrees
            fit = replace(fit, covariance=fit.covariance._replace(degrees=degrees))
    else:
        again = _found_again(fit, contents, problem)
        problem, solution = again.require_model("Loading")
        fit = replace(fit, estimates=again.estimates, covariance=again.covariance)
    solution = with_history(solution, fit, contents, problem.space)
    fit = _relabelled(fit, problem.space.layout)
    return replace(fit, problem=problem, solution=solution, stored=None)


def _with_saved_conditions(problem: Problem, contents: xr.DataTree) -> Problem:
    """Earlier versions ignored a constraint Potential that ``likelihood=`` left out."""
    conditions, count = problem.conditions, len(potential_conditions(problem))
    if arrays_in(contents, "search")["constraint_values"].shape[1] != len(conditions) - count:
        return problem
    return replace(problem, conditions=conditions.keeping(np.arange(len(conditions)) >= count))


def _options(saved: Options, constraints: object) -> Options:
    if constraints is not None:
        if saved.constraints is None:
            raise ModelError("The saved fit had no constraints. To impose them, fit again.")
        saved = replace(saved, constraints=constraints)
    if missing := [name for name, value in saved.given.items() if value is ...]:
        raise ModelError(
            f"The fit's {listing(missing)} held a function, which a file cannot store. Give the "
            "same again: load(path, model, constraints=...)."
        )
    return saved


def _relabelled(fit: Fit, layout: Layout) -> Fit:
    """With the model's own labels, whose text may differ though their values do not."""
    new = dict(zip(fit.layout.labels, layout.labels, strict=True))
    findings = tuple(
        replace(finding, parameters=tuple(new.get(label, label) for label in finding.parameters))
        for finding in fit.findings
    )
    path, maxima = fit.path.rename(columns=new), fit.maxima.rename(columns=new)
    return replace(fit, layout=layout, findings=findings, path=path, maxima=maxima)


def _require_same_problem(fit: Fit, contents: xr.DataTree, problem: Problem) -> None:
    saved, box = arrays_in(contents, "search"), np.array([problem.box.lower, problem.box.upper])
    if box.shape != saved["box"].shape:
        _refuse("its parameters have other supports")
    _require_same_ranges(contents, saved["box"], box, saved["point"], problem.space.slices)
    _require_same_data(fit.fingerprints, Fingerprints.of(problem.graph))
    for point, wanted in zip(saved["probe_point"], saved["probe_objective"], strict=True):
        _require_same_loglik(problem.likelihood.value(point), wanted, _INNER_SEARCH)
    found, wanted = constraint_values(problem, saved["probe_point"]), saved["constraint_values"]
    if found.shape != wanted.shape or not np.allclose(found, wanted, *_CONSTRAINT_ROUNDING, True):
        given = listing(problem.conditions.labels) or "none"
        raise ModelError(f"The constraints given ({given}) are not those of the saved fit.")


def _found_again(fit: Fit, contents: xr.DataTree, problem: Problem) -> Fit:
    """The same maximum in today's coordinates, from what the file has on the natural scale."""
    space, value, se = problem.space, fit.estimates.value, fit.estimates.se
    limits = np.array(fit.limits), np.array(space.limits)
    _require_same_ranges(contents, *limits, value, space.layout.slices)
    _require_same_data(fit.fingerprints, Fingerprints.of(problem.graph))
    # What is irregular about a maximum shows on the way to it.
    start = value if fit.status is Status.converged else arrays_in(contents, "path")["value"][0]
    with collected_warnings():
        again = maximised(problem, Starts(space.layout.split(start), 1), progressbar=False)
        again = again.with_cov(fit.cov_kind, **fit.cov_options)
    _require_same_loglik(again.loglik, fit.loglik, _SAME_MAXIMUM)
    room = _SAME_MAXIMUM * np.where(se > 0, se, np.abs(np.nan_to_num(value, posinf=0, neginf=0)))
    if not np.allclose(again.estimates.value, value, 0, room, equal_nan=True):
        _refuse("its maximum lies elsewhere")
    return again


def _require_same_labels(saved: Layout, found: Layout) -> None:
    if not saved.matches(found):
        lacking, extra = absent(saved.labels, found.labels), absent(found.labels, saved.labels)
        reasons = [f"it lacks {listing(lacking)}"] * bool(lacking)
        reasons += [f"it adds {listing(extra)}"] * bool(extra)
        _refuse(", and ".join(reasons) or "its parameters come in another order")


def _require_same_ranges(
    contents: xr.DataTree, saved: Matrix, found: Matrix, x: Vector, slices: Mapping[str, slice]
) -> None:
    """The ranges have a row of lower ends and one of upper ends, and ``x`` is the estimate."""
    differs = ~np.isclose(found, saved, rtol=_ROUNDING, atol=0).all(axis=0)
    if not contents.attrs["exact_ranges"]:
        # The first files have too wide a range where a prior is truncated or composed. An estimate
        # is still the maximum in a narrower one that holds it.
        (lower, upper), (low, high) = saved, found
        differs &= ~((lower <= low) & (low < x) & (x < high) & (high <= upper))
    if names := masked_names(slices, differs):
        _refuse(f"the range of {listing(names)} is not the same")


def _require_same_data(saved: Fingerprints, found: Fingerprints) -> None:
    observed = listing(found.observed) or "nothing"
    if found.observed and not saved.observed:
        raise ModelError(
            f"The saved fit has no record of the data in {observed}, so this model cannot be shown "
            "to be its own. A fit from fit_partitions keeps none: load it without a model."
        )
    if set(found.observed) != set(saved.observed):
        _refuse(f"it observes {observed}, where the fit has {listing(saved.observed)}")
    names = [
        name
        for ours, theirs in zip(saved, found, strict=True)
        for name, sums in ours.items()
        if name in theirs and not is_same(sums, theirs[name])
    ]
    if names:
        _refuse(f"the data in {listing(names)} differ")


def _require_same_loglik(found: float, saved: float, room: float) -> None:
    if not np.isclose(found, saved, _ROUNDING, room):
        _refuse(
            f"its log-likelihood is {found:.10g} where the fit's was {saved:.10g}, so its "
            "predictors or its form differ"
        )


def _refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"This is not the model of the saved fit: {reason}. Load the fit without a model to see "
        "its tables, or fit this one."
    )
