"""Loads a fit, and joins it to its model again once that is shown to be the same."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NoReturn

import numpy as np
import pymc as pm

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.fitting.stored import Stored
from ppmle.io import container
from ppmle.io.saving import condition_values
from ppmle.model.data.fingerprints import fingerprint, is_same
from ppmle.model.data.restoring import likelihood_data
from ppmle.model.label_values import canonical
from ppmle.model.layout import Layout
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# Room for another machine's rounding, and for the inner search of a marginal likelihood.
_RELATIVE, _ABSOLUTE = 1e-9, 1e-6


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

    Returns:
        The fit.

    Raises:
        ModelError: The file is damaged, foreign or newer, or the model is not the fit's.
    """
    fit = container.read(path)
    if model is None:
        return fit
    assert fit.stored is not None
    problem = build_problem(model, Options(**_options(fit.stored, constraints)))
    _require_same_parameters(fit, fit.stored, problem)
    _require_same_likelihood(fit.stored, problem)
    _require_same_constraints(fit.stored, problem)
    return replace(
        fit,
        layout=problem.space.layout,
        problem=replace(problem, settings=fit.stored.settings),
        solution=fit.stored.solution,
        stored=None,
    )


def _options(stored: Stored, constraints: Any) -> dict[str, Any]:
    options = dict(stored.options)
    if constraints is not None:
        if "constraints" not in (*options, *stored.omitted):
            raise ModelError("The saved fit had no constraints. To impose them, fit again.")
        options["constraints"] = constraints
    if missing := [name for name in stored.omitted if name not in options]:
        raise ModelError(
            f"The fit's {listing(missing)} held a function, which a file cannot store. Give the "
            "same again: load(path, model, constraints=...)."
        )
    return options


def _require_same_parameters(fit: Fit, stored: Stored, problem: Problem) -> None:
    space = problem.space
    if not fit.layout.matches(space.layout):
        lacking, extra = _absent(fit.layout, space.layout), _absent(space.layout, fit.layout)
        reasons = [f"it lacks {listing(lacking)}"] * bool(lacking)
        reasons += [f"it adds {listing(extra)}"] * bool(extra)
        _refuse(", and ".join(reasons) or "its parameters come in another order")
    box = np.array([problem.box.lower, problem.box.upper])
    if box.shape != np.shape(stored.box):
        _refuse("its parameters have other supports")
    differs = ~np.isclose(box, stored.box, rtol=_RELATIVE, atol=0).all(axis=0)
    if not stored.has_exact_ranges:
        # An estimate is still the maximum in a narrower range that holds it.
        (lower, upper), x = stored.box, stored.solution.point
        differs &= ~((lower <= box[0]) & (box[0] < x) & (x < box[1]) & (box[1] <= upper))
    if names := [name for name, where in space.slices.items() if differs[where].any()]:
        _refuse(f"the range of {listing(names)} is not the same")


def _require_same_likelihood(stored: Stored, problem: Problem) -> None:
    observed, constant = likelihood_data(problem.graph)
    if set(observed) != set(stored.observed):
        _refuse(f"it observes {listing(observed)}, where the fit has {listing(stored.observed)}")
    if names := _changed(stored.observed, observed) + _changed(stored.constant, constant):
        _refuse(f"the data in {listing(names)} differ")
    for point, saved in stored.probes:
        if not np.isclose(value := problem.likelihood.value(point), saved, _RELATIVE, _ABSOLUTE):
            _refuse(
                f"its log-likelihood is {value:.10g} where the fit's was {saved:.10g}, so its "
                "predictors or its form differ"
            )


def _require_same_constraints(stored: Stored, problem: Problem) -> None:
    saved, found = stored.conditions, condition_values(problem, [x for x, _ in stored.probes])
    if found.shape != saved.shape or not np.allclose(found, saved, 1e-6, 1e-8, equal_nan=True):
        given = listing(problem.conditions.labels) or "none"
        raise ModelError(f"The constraints given ({given}) are not those of the saved fit.")


def _absent(layout: Layout, other: Layout) -> list[str]:
    """The labels of the first that the other does not have."""
    known = set(map(canonical, other.labels))
    return [label for label in layout.labels if canonical(label) not in known]


def _changed(saved: Mapping[str, Vector], data: Mapping[str, Array]) -> list[str]:
    return [n for n, sums in saved.items() if n in data and not is_same(sums, fingerprint(data[n]))]


def _refuse(reason: str) -> NoReturn:
    raise ModelError(
        f"This is not the model of the saved fit: {reason}. Load the fit without a model to see "
        "its tables, or fit this one."
    )
