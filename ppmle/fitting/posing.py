"""Turns a model and the arguments of ``fit`` into a problem, without searching."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from ppmle.fitting.penalty import with_penalty
from ppmle.fitting.problem import Problem
from ppmle.fitting.restrictions import with_restrictions
from ppmle.fitting.weights import with_weights
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model import validation
from ppmle.model.reader import read_model
from ppmle.model.roles import current_model
from ppmle.optimize.box import Box


def pose(
    model: pm.Model | None = None,
    *,
    fixed: Mapping[Any, Any] | None = None,
    bounds: Mapping[Any, Any] | None = None,
    constraints: Any = None,
    likelihood: Sequence[Any] | str | None = None,
    weights: Any = None,
    penalty: str | None = None,
) -> Problem:
    """``pose(model, **problem.options)`` gives the same problem again."""
    given = {
        "fixed": fixed,
        "bounds": bounds,
        "constraints": constraints,
        "likelihood": likelihood,
        "weights": weights,
        "penalty": penalty,
    }
    options = {name: value for name, value in given.items() if value is not None}
    graph = read_model(current_model(model), likelihood=likelihood, bounds=bounds)
    validation.check_data(graph)
    box = Box(*graph.space.box)
    problem = Problem(graph, graph.space, ModelLikelihood(graph), box, graph.nobs, options=options)
    problem = with_weights(problem, weights)
    problem = with_restrictions(problem, fixed, constraints)
    return with_penalty(problem, penalty)
