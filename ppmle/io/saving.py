"""Saves a fit: where each of its parts goes in the schema."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from os import PathLike

import xarray as xr

from ppmle.errors import ModelError
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.calibration.quantities import calibrated, is_corrected
from ppmle.fitting.quantities.nulls import default_nulls
from ppmle.fitting.quantities.selection import estimable_sums, estimated, select
from ppmle.fitting.result import Fit
from ppmle.io import container
from ppmle.io.schema import CALIBRATED, assembled, end_to_end
from ppmle.io.search_state import search_group
from ppmle.model.layout import Layout
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Problem

# Deterministics are kept, smallest first, up to this many elements times parameters.
_MOST_CELLS = 2_000_000


def save(fit: Fit, path: str | PathLike[str]) -> None:
    """Write a fit to a netCDF file, which ``load`` reads. Neither uses pickle.

    The file has the fit and its Deterministics' estimates, but not the model or the data. It
    replaces any earlier file only once it is complete.

    Args:
        fit: The fit.
        path: Where to write it, by convention with the suffix ``.nc``.

    Raises:
        ModelError: The file cannot be written.
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"save takes the result of ppmle.fit first, not a {type(fit).__name__}.")
    container.write(fit.stored.contents if fit.stored else _contents(fit), path)


def _contents(fit: Fit) -> xr.DataTree:
    problem, solution = fit.require_model("Saving")
    kept, latent = _deterministics(fit, problem, solution), Layout.of_dataset(fit.latent)
    layouts = {
        "/": fit.layout,
        "deterministics": Layout(tuple(each.variable for each in kept)),
        "latent": latent,
    }
    path, maxima = fit.path.to_numpy(float), fit.maxima.to_numpy(float)
    observed, constant = fit.fingerprints
    groups: dict[str, dict[str, object]] = {
        "/": _root(fit, problem) | _calibrated(fit, select(fit).quantities),
        "findings": {
            "kind": [each.kind for each in fit.findings],
            "message": [each.message for each in fit.findings],
            "parameters": [json.dumps(each.parameters) for each in fit.findings],
            "from_search": [each in solution.findings for each in fit.findings],
        },
        "notes": {"text": fit.notes, "on_cov": [note in fit.cov_notes for note in fit.notes]},
        "deterministics": {
            "mle": end_to_end(each.estimates.value for each in kept),
            "se": end_to_end(each.estimates.se for each in kept),
            "cov_factor": end_to_end(each.estimates.cov_factor for each in kept),
            "lower": end_to_end(each.lower for each in kept),
            "upper": end_to_end(each.upper for each in kept),
            "null": end_to_end(default_nulls(each, problem, solution) for each in kept),
            **_calibrated(fit, kept),
        },
        "latent": _latents(fit, latent),
        "path": {"loglik": path[:, 0], "value": path[:, 1:]},
        "maxima": {
            "starts": maxima[:, 0].astype(int),
            "loglik": maxima[:, 1],
            "value": maxima[:, 2:],
            "remark": [peak.remark for peak in solution.peaks],
        },
        "data": {
            "name": [*observed, *constant],
            "observed": [True] * len(observed) + [False] * len(constant),
            "checksum": [*observed.values(), *constant.values()],
        },
        "search": search_group(problem, solution, fit.covariance),
    }
    arguments = {"arguments": fit.options.given, "cov_arguments": fit.cov_options}
    return assembled(groups, layouts, fit.angles, arguments)


def _root(fit: Fit, problem: Problem) -> dict[str, object]:
    box, (lower, upper) = problem.box, fit.limits
    is_own_box = (problem.space.coordinate_of >= 0).all() and (
        ~box.free | ((box.lower == lower) & (box.upper == upper))
    ).all()
    return {
        "status": str(fit.status),
        "loglik": fit.loglik,
        "nobs": fit.nobs,
        "n_params": fit.n_params,
        "cov_kind": fit.cov_kind,
        "tied": bool(problem.conditions or not is_own_box),
        "method": fit.method,
        "derivatives": fit.derivatives,
        "tolerance": problem.settings.tolerance,
        "max_iterations": problem.settings.max_iterations,
        # As text, since a seed may have more than 64 bits.
        "random_seed": None if fit.random_seed is None else str(fit.random_seed),
        "exact_ranges": True,
        "mle": fit.estimates.value,
        "se": fit.estimates.se,
        "cov_factor": fit.estimates.cov_factor,
        "lower": lower,
        "upper": upper,
        "fixed": fit.is_fixed,
    }


def _calibrated(fit: Fit, quantities: Sequence[Quantity]) -> dict[str, object]:
    if not (quantities and is_corrected(fit)):
        return {}
    found = Calibrated.joined([calibrated(fit, quantity) for quantity in quantities])
    return dict(zip(CALIBRATED, astuple(found), strict=True))


def _latents(fit: Fit, layout: Layout) -> dict[str, object]:
    outcomes = fit.latent_outcomes.values()
    return {
        "mode": layout.join(fit.latent),
        "se": layout.join(fit.latent_se),
        "discrete": list(fit.latent_outcomes),
        "n_values": [len(each.values) for each in outcomes],
        "complete": [each.is_complete for each in outcomes],
        "value": end_to_end(each.values.T.ravel() for each in outcomes),
        "probability": end_to_end(each.probabilities.T.ravel() for each in outcomes),
    }


def _deterministics(fit: Fit, problem: Problem, solution: Solution) -> list[Quantity]:
    found, lookup = {}, Lookup(problem, solution)
    for name in problem.declared.deterministics:
        # One that depends on random effects, or on an unestimated variable, has nothing to keep.
        with suppress(ModelError):
            found[name] = lookup.variable(name)
    kept, room = {}, _MOST_CELLS
    for quantity in sorted(found.values(), key=lambda quantity: quantity.size):
        if (room := room - quantity.size * problem.space.size) < 0:
            break
        kept[quantity.name] = estimated(quantity, problem, solution, fit.covariance)
    sums = estimable_sums(fit)
    return [*(kept[name] for name in found if name in kept), *([sums] if sums else [])]
