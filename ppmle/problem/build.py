"""Turns a model and the arguments of ``fit`` into a problem, without searching."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.errors import ModelError
from ppmle.likelihood.dense_limits import require_dense_information
from ppmle.likelihood.marginal.marginal import Rule
from ppmle.likelihood.marginal.panels import LEGENDRE
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.data import validation
from ppmle.model.latent.detection import read_with_latents
from ppmle.model.latent.variances import summed_variances
from ppmle.model.roles import current_model
from ppmle.optimize.box import Box
from ppmle.problem.latent.build import marginal_problem, with_reml
from ppmle.problem.penalty import with_penalty
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.weights import with_weights
from ppmle.text.wording import suggestion

BACKENDS = ("auto", "numpy", "numba")
_MOST_POINTS = 200


def build_problem(
    model: pm.Model | None = None,
    *,
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    constraints: Any = None,
    likelihood: Sequence[Any] | str | None = None,
    latent: Sequence[Any] | str | None = None,
    quadrature: Rule | None = None,
    reml: bool = False,
    weights: Any = None,
    penalty: str | None = None,
    backend: str = "auto",
) -> Problem:
    """``build_problem(model, **problem.options)`` gives the same problem again."""
    _check_choices(quadrature, reml, backend)
    given = {
        "fixed": fixed,
        "bounds": bounds,
        "constraints": constraints,
        "likelihood": likelihood,
        "latent": latent,
        "quadrature": quadrature,
        "reml": reml or None,
        "weights": weights,
        "penalty": penalty,
        "backend": None if backend == "auto" else backend,
    }
    options = {name: _kept(value) for name, value in given.items() if value is not None}
    graph, latents = read_with_latents(current_model(model), latent, likelihood, bounds)
    validation.check_data(graph)
    if latents or reml:
        problem = marginal_problem(graph, latents, options)
        return with_penalty(with_reml(with_restrictions(problem, fixed, constraints)), penalty)
    box = Box(*graph.space.box)
    require_dense_information(graph.space)
    plain = ModelLikelihood(graph, backend=backend)
    problem = Problem(graph, graph.space, plain, box, graph.nobs, options=options)
    problem = replace(problem, variances=summed_variances(graph.space, graph.terms))
    problem = with_weights(problem, weights)
    problem = with_restrictions(problem, fixed, constraints)
    return with_penalty(problem, penalty)


def _kept(value: Any) -> Any:
    """A copy of containers and arrays, which the caller may go on to change."""
    if isinstance(value, Mapping):
        return {key: _kept(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_kept(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray | pd.Series | xr.DataArray) else value


def _check_choices(quadrature: Any, reml: Any, backend: Any) -> None:
    is_count = isinstance(quadrature, Integral) and not isinstance(quadrature, bool)
    if quadrature not in (None, LEGENDRE) and not (is_count and 1 <= quadrature <= _MOST_POINTS):
        raise ModelError(
            f"quadrature must be a whole number of points from 1 to {_MOST_POINTS}, "
            f"or {LEGENDRE!r}, not {quadrature!r}."
        )
    if reml not in (True, False):
        raise ModelError(f"reml must be True or False, not {reml!r}.")
    if backend not in BACKENDS:
        raise ModelError(f"There is no backend {backend!r}. {suggestion('', BACKENDS)}")
