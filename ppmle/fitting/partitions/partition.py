"""One partition with its model, on the worker that holds it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors

from ppmle.arrays import Array, Vector, irregular
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import building
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.data.exact_data import exact_data
from ppmle.model.data.indexes import require_rows_in_order
from ppmle.model.data.validation import RowChecker
from ppmle.model.roles import current_model, likelihood_terms
from ppmle.optimize.box import Box
from ppmle.problem.build import build_problem
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.rows.groups import observation_labels
from ppmle.text.wording import listing, suggestion

_MODEL_BYTES = 2**24  # A model takes about this many bytes, beside its data.
# A rebuilt likelihood is compared at two points. The nearer serves where the other overflows.
_SIGNATURE_STEPS = (0.1, 1e-4)
# Relative: what another worker's order of summation may change in a log-likelihood.
_SAME_SIGNATURE = 1e-10

type ProblemBuilder = Callable[[pd.DataFrame], Problem]


class NoObservations(ModelError):
    """These rows are none at all, or have no weight or no response."""


def problem_of(build: Callable[..., Any], options: Options, rows: pd.DataFrame) -> Problem:
    """Here ``options.weights`` names a column."""
    if not len(rows):
        raise NoObservations("There are no rows.")
    if options.weights is not None:
        weights = _column(rows, options.weights, "weights")
        if (weights == 0).to_numpy(na_value=False).all():
            raise NoObservations("Every weight is zero.")
        options = replace(options, weights=weights.to_numpy())
    # PyMC builds graphs too, as it declares the model.
    with building():
        # The rows belong to Dask, and are used again if the model must be rebuilt.
        with exact_data():
            model = build(rows.copy())
        if model is None:
            raise ModelError("build returned None. End it with `return model`.")
        model = current_model(model)
        terms = likelihood_terms(model, options.likelihood)
        if not (observed := [term.name for term in terms if _has_data(model, term)]):
            raise NoObservations("Every response is missing.")
        if len(observed) < len(terms):
            options = replace(options, likelihood=observed)
        problem = build_problem(model, options)
        if options.weights is not None:
            require_rows_in_order(problem.graph, rows, "weights")
        _require_separate_rows(problem)
        # Their graphs are built now, while this thread has the lock.
        _ = problem.likelihood.derivatives, problem.likelihood.nonsmooth
    return problem


class Partition:
    """A ``Block`` of rows. If Dask moves or spills it, its model is built again from them."""

    is_whole = False

    def __init__(self, builder: ProblemBuilder, number: int, rows: pd.DataFrame) -> None:
        self.builder, self.number, self.rows = builder, number, rows
        self.lock = threading.RLock()
        self.changed: dict[UUID, Likelihood] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self.builder, self.number, self.rows)

    def __sizeof__(self) -> int:
        """Tells the scheduler to bring the work to the rows, which the model holds once more."""
        return 2 * int(self.rows.memory_usage().sum()) + _MODEL_BYTES

    @cached_property
    def problem(self) -> Problem:
        return self.builder(self.rows)

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood

    @cached_property
    def row_checker(self) -> RowChecker:
        return RowChecker(self.problem.graph)

    def labels(self, grouping: str) -> Array:
        labels = _column(self.rows, grouping, "groups").to_numpy()
        require_rows_in_order(self.problem.graph, self.rows, "groups")
        return observation_labels(self.problem.graph, labels)

    @cached_property
    def signature(self) -> Vector:
        """Tells whether a rebuilt partition is the one that was lost."""
        box = self.problem.box
        values = [self.likelihood.value(probe_point(box, size)) for size in _SIGNATURE_STEPS]
        return np.array([len(self.rows), *values])

    def run[T](self, function: Callable[["Partition"], T], signature: Vector | None = None) -> T:
        """One job at a time, whose errors say which partition they are about."""
        where = f"partition {self.number} (counting from 0)"
        try:
            with self.lock, np.errstate(all="ignore"):
                if signature is None or np.allclose(self.signature, signature, _SAME_SIGNATURE, 0):
                    return function(self)
            raise ModelError(
                "The likelihood changed when it was built again on another worker. The DataFrame "
                "and build must give the same rows every time: seed anything random in them."
            )
        except ModelError as error:
            raise ModelError(f"In {where}: {error}") from None
        except Exception as error:
            error.add_note(f"This happened in {where}.")
            raise


def probe_point(box: Box, size: float, x: Vector | None = None) -> Vector:
    """A point near ``x`` or the centre, at which no coefficient is zero and no two are equal."""
    u = box.unconstrain(box.centre if x is None else box.interior(x))
    return box.constrain(u + size * irregular(u.size))


def _column(rows: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    if name not in rows.columns:
        hint = suggestion(name, map(str, rows.columns))
        raise ModelError(f"{argument}: there is no column {name!r}. {hint}")
    return rows[name]


def _has_data(model: pm.Model, term: Variable) -> bool:
    """A Potential is taken to have some."""
    if term not in model.observed_RVs:
        return True
    value = as_tensors([model.rvs_to_values[term]])
    shared = (v for v in ancestors(value) if isinstance(v, SharedVariable))
    return np.size(evaluate(value, {v: v.get_value(borrow=True) for v in shared})[0]) > 0


def _require_separate_rows(problem: Problem) -> None:
    if latents := problem.latents.names:
        raise ModelError(
            f"{listing(latents)} would be integrated out, and rows that share a random effect do "
            "not add over partitions. Pass latent=[] to estimate each effect as fixed, or leave "
            'the effects out and use with_cov("cluster", groups=...).'
        )
    for term in problem.graph.terms:
        if term.is_divisible:
            continue
        if term.distribution is None:
            raise ModelError(
                f"The Potential {term.name} is one number, so it may not add over partitions. "
                "Give it an element for each row, without the sum, or leave it out of likelihood=."
            )
        raise ModelError(
            f"PyMC gives one log density for the whole of {term.name}, as for a time series, so "
            "it does not add over partitions. Put any lagged values in columns beforehand, and "
            "give each row its conditional density."
        )
