"""Refuses the Bambi models whose PyMC model is not the one that the formula describes."""

from typing import Any

import numpy as np

from ppmle.errors import ModelError
from ppmle.text.wording import listing


def check_bambi_model(spec: Any) -> None:
    _require_same_rows(spec)
    _require_used_levels(spec)
    response = spec.response_term
    if response.is_censored and response.data.shape[1] > 2:
        raise ModelError(
            f"Bambi would take the intervals of {response.name} for exact values. Write the model "
            "in PyMC, or without predictors use ppmle.fit_distribution with upper=."
        )
    if response.is_weighted and spec.family.likelihood.name in ("Gamma", "HurdleGamma"):
        raise ModelError(
            f"With {response.name}, Bambi would take a gamma's mean and standard deviation for its "
            "shape and rate. Leave weighted() out, and pass weights= to ppmle.fit."
        )
    for component in spec.conditional_parameters.values():
        for term in component.common_terms.values():
            _require_no_overflow(term, component.design.data)


def _require_same_rows(spec: Any) -> None:
    first, *others = (part.design.data.index for part in spec.conditional_parameters.values())
    if not all(map(first.equals, others)):
        raise ModelError(
            "With dropna=True, Bambi drops other rows for each of the formulas of "
            f"{listing(spec.conditional_parameters)}. Drop the incomplete rows beforehand."
        )


def _require_used_levels(spec: Any) -> None:
    """Bambi has a threshold between any two levels, but a default prior only for those in use."""
    if (threshold := spec.marginal_parameters.get("threshold")) is None:
        return
    response = spec.response_term
    unused = [level for k, level in enumerate(response.levels) if k not in response.data]
    sizes = {np.size(value) for value in threshold.prior.args.values() if np.ndim(value)}
    if unused and sizes - {len(response.levels) - 1}:
        raise ModelError(
            f"No row of {response.name} is {listing(map(repr, unused))}, which leaves Bambi's "
            "thresholds without a prior. Drop such levels with .cat.remove_unused_categories()."
        )


def _require_no_overflow(term: Any, rows: Any) -> None:
    """Formulas multiply integers as integers, which wrap around without a sign."""
    factors = [part for part in term.term.components if part.kind == "numeric"]
    names = {name for part in factors for name in part.var_names}
    integers = [name for name in rows.select_dtypes("integer") if name in names]
    if not integers or term.name in rows:
        return
    try:
        exact = term.term.eval_new_data(rows.astype(dict.fromkeys(integers, float)))
    except (TypeError, IndexError):  # It uses them as integers, for instance to look values up.
        return
    if not np.allclose(np.squeeze(exact), term.data, equal_nan=True):
        raise ModelError(
            f"The term {term.name} overflows as an integer. Convert {listing(integers)} with "
            ".astype(float) before making the model."
        )
