"""The likelihood and its derivatives at any named values, with or without a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.likelihood.protocol import Likelihood
from ppmle.problem.build import build_problem
from ppmle.problem.functions.lookup import natural_curvature, natural_variable
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.starts import require_in_support
from ppmle.text.wording import listing, suggestion

type Source = Fit | pm.Model | None
type Values = Mapping[Any, Any] | None


@dataclass(frozen=True, eq=False)
class LikelihoodAt:
    """The likelihood at one point. Derivatives are in the natural values, and leave out penalties.

    Attributes:
        values: The point, by label.
    """

    values: pd.Series
    _problem: Problem
    _x: Vector

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all its constants."""
        return float(self._likelihood.value(self._x))

    @property
    def likelihood(self) -> float:
        """The likelihood itself, which underflows to 0 for all but small data."""
        return float(np.exp(self.loglik))

    @property
    def pointwise(self) -> pd.Series:
        """The log-likelihood of each independent row, before any weights."""
        return pd.Series(self._likelihood.pointwise(self._x), name="loglik").rename_axis("row")

    @property
    def score(self) -> pd.Series:
        """The gradient of the log-likelihood."""
        slopes = self._likelihood.score(self._x)
        return pd.Series(self._natural(slopes), self.values.index, name="score")

    @property
    def scores(self) -> pd.DataFrame:
        """The gradient of each independent row's log-likelihood, before any weights."""
        slopes = self._natural(self._likelihood.scores(self._x))
        return pd.DataFrame(slopes, columns=self.values.index).rename_axis("row")

    @property
    def information(self) -> pd.DataFrame:
        """The observed information: minus the Hessian of the log-likelihood."""
        _, slopes, matrix = self._likelihood.expand(self._x)
        matrix = matrix + natural_curvature(self._problem.space, self._x, slopes)
        labels = self.values.index
        return pd.DataFrame(self._natural(self._natural(matrix).T), labels, labels)

    def __repr__(self) -> str:
        at = listing(f"{label} = {value:.6g}" for label, value in self.values.items())
        return f"Log-likelihood {self.loglik:.8g} (likelihood {self.likelihood:.6g}) at {at}"

    @property
    def _likelihood(self) -> Likelihood:
        return self._problem.likelihood.unpenalised

    def _natural(self, slopes: Matrix) -> Matrix:
        """Slopes in the coordinates as slopes in the elements, within the ties between them."""
        space = self._problem.space
        if self.loglik == -np.inf:
            return np.full((*slopes.shape[:-1], space.layout.size), np.nan)
        result = slopes[..., space.coordinate_of]
        tied = [p.field.name for p in space.parameters if not p.is_plain]
        if not tied:
            return result
        moves = np.vstack([natural_variable(space, name).jacobian(self._x) for name in tied])
        own = np.setdiff1d(np.arange(space.size), space.coordinate_of)
        is_tied = space.coordinate_of < 0
        result[..., is_tied] = slopes[..., own] @ np.linalg.pinv(moves[:, own])
        # A bound that another parameter sets carries its variable along, which must be undone.
        result[..., ~is_tied] -= result[..., is_tied] @ moves[:, space.coordinate_of[~is_tied]]
        return result


def likelihood_at(source: Source = None, values: Values = None, **options: Any) -> LikelihoodAt:
    """The likelihood, score and information at named parameter values.

    Args:
        source: A fit, or a PyMC model; by default, that of the ``with`` block.
        values: Values on the natural scale, by name or label. With a fit, those left out stay at
            their estimates.
        **options: With a model, the arguments of ``fit`` that define its likelihood, such as
            ``likelihood=``, ``weights=``, ``bounds=`` or ``latent=``.

    Returns:
        A record whose ``loglik``, ``likelihood``, ``pointwise``, ``score``, ``scores`` and
        ``information`` are computed when they are read.
    """
    if isinstance(source, Mapping) and values is None:
        source, values = None, source
    problem, known = _problem_of(source, options)
    layout = problem.space.layout
    natural = layout.fill(known, {} if values is None else values, "values")
    if (missing := np.isnan(natural)).any():
        labels = listing(np.array(layout.labels)[missing])
        raise ModelError(f"values: give a value for {labels}, or pass a fit to take it from.")
    x = problem.space.coordinates(natural)
    for name in layout.names:
        if name not in problem.space.angles:
            require_in_support(problem.space, x, name, natural, "values")
    return LikelihoodAt(pd.Series(natural, layout.labels), problem, x)


def loglik(source: Source = None, values: Values = None, **options: Any) -> float:
    """The log-likelihood at named values. The arguments are those of ``likelihood_at``."""
    return likelihood_at(source, values, **options).loglik


def score(source: Source = None, values: Values = None, **options: Any) -> pd.Series:
    """The gradient of the log-likelihood. The arguments are those of ``likelihood_at``."""
    return likelihood_at(source, values, **options).score


def scores(source: Source = None, values: Values = None, **options: Any) -> pd.DataFrame:
    """The gradient for each independent row. The arguments are those of ``likelihood_at``."""
    return likelihood_at(source, values, **options).scores


def information(source: Source = None, values: Values = None, **options: Any) -> pd.DataFrame:
    """The observed information. The arguments are those of ``likelihood_at``."""
    return likelihood_at(source, values, **options).information


def _problem_of(source: Source, options: Mapping[str, Any]) -> tuple[Problem, Vector]:
    """The problem, and the natural values that need not be given."""
    if isinstance(source, Fit):
        if options:
            raise ModelError(f"{listing(options)}: a fit already has its likelihood. Pass a model.")
        problem, solution = source.require_model("Evaluating the likelihood")
        return problem, problem.space.natural(solution.point)
    known = [field.name for field in fields(Options)]
    for name in options.keys() - set(known):
        raise ModelError(f"There is no argument {name!r}. {suggestion(name, known)}")
    problem = build_problem(source, Options(**options))
    layout = problem.space.layout
    return problem, layout.fill(np.full(layout.size, np.nan), options.get("fixed") or {}, "fixed")
