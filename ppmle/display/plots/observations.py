"""The observations of a fit, each with its fitted mean and its residual."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np

from ppmle.arrays import Array, Indices, Mask, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.evaluation.program import evaluate
from ppmle.inference.prediction.predict import fitted
from ppmle.inference.prediction.residuals import repeated_residuals, residuals
from ppmle.inference.prediction.simulation import simulate
from ppmle.model import families
from ppmle.model.labels import keys_of
from ppmle.model.reader import ModelGraph
from ppmle.model.response import declared
from ppmle.model.terms import Term
from ppmle.model.var_names import known_keys
from ppmle.problem.rows.weights import term_weights

_MOST_COMPONENTS = 6  # A response with up to this many columns is drawn column by column.
_MOST_REPEATS = 200_000  # More residuals than this would not change their picture.


@dataclass(frozen=True, eq=False)
class ObservedVariable:
    """An observed variable, or one column of it, at the ``cells`` that count in the fit.

    ``censoring`` is 1 where the true value is at least the one observed, -1 where it is at most
    that, and otherwise 0. ``is_censored_by_outcome`` is true if only those rows have limits.
    """

    fit: Fit
    label: str
    name: str
    cells: Mask
    observed: Vector
    weights: Vector
    censoring: Vector
    is_censored_by_outcome: bool

    @cached_property
    def mean(self) -> Array | None:
        """For categories, a row of probabilities for each cell. None if there is no mean."""
        try:
            means = fitted(self.fit, self.name)[self.name].to_numpy()
        except ModelError:
            return None
        return means[self.cells] if means.shape[: self.cells.ndim] == self.cells.shape else None

    @cached_property
    def repeated_rows(self) -> Indices:
        """Each observation as often as its weight says, or in proportion to it if that is large."""
        total = self.weights.sum()
        count = max(min(round(total), _MOST_REPEATS), self.weights.size)
        spaced = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) * total / count)
        return np.sort(np.concatenate([spaced, np.setdiff1d(np.arange(self.weights.size), spaced)]))

    def residuals(self, seed: Seed) -> Vector:
        """One for each of the ``repeated_rows``."""
        if (self.weights == 1).all():
            found = residuals(self.fit, self.name, random_seed=seed)
            return found[self.name].to_numpy()[self.cells]
        elements = np.flatnonzero(self.cells)[self.repeated_rows]
        return repeated_residuals(self.fit, self.name, elements, seed)

    def simulated(self, draws: int, seed: Seed) -> Array:
        return simulate(self.fit, draws, random_seed=seed)[self.name].to_numpy()[:, self.cells]


def responses(fit: Fit, var_names: str | list[str] | None = None) -> list[ObservedVariable]:
    found = list(_responses(fit))
    if not found:
        raise ModelError("The likelihood is a Potential, so there are no observations to plot.")
    known = list(dict.fromkeys(key for each in found for key in (each.name, each.label)))
    unknown = "var_names: {key} is not observed. {hint}"
    wanted, dropped = map(set, known_keys(keys_of(var_names), known, unknown))
    found = [each for each in found if dropped.isdisjoint({each.name, each.label})]
    return [each for each in found if not wanted or {each.name, each.label} & wanted]


def _responses(fit: Fit) -> Iterator[ObservedVariable]:
    problem, _ = fit.require_model("A plot of the data")
    graph = problem.graph
    all_weights = term_weights(graph, problem.options)
    for term, weights in zip(declared.data_terms(graph), all_weights, strict=True):
        if term.observed is None:
            continue
        name, cells = declared.declared_name(graph, term), declared.observed_cells(graph, term)
        observed, cell_weights = np.full(cells.shape, np.nan), np.zeros(cells.shape)
        observed[cells] = np.ravel(graph.data[term.observed])
        cell_weights[cells] = np.resize(weights.repeat(cells.sum() // weights.size), cells.sum())
        parts = {name: (cell_weights > 0) & np.isfinite(observed)}
        if cells.ndim == 2 and cells.shape[1] <= _MOST_COMPONENTS < cells.shape[0]:
            keys = graph.field(name, cells.shape).coords[1]
            columns = zip(keys, np.eye(len(keys), dtype=bool), strict=True)
            parts = {f"{name}[{key}]": parts[name] & column for key, column in columns}
        is_censored = declared.has_censoring_by_outcome(graph, term)
        censoring = _censoring(graph, term, observed)
        for label, kept in parts.items():
            if kept.any():
                values = observed[kept], cell_weights[kept], censoring[kept]
                yield ObservedVariable(fit, label, name, kept, *values, is_censored)


def _censoring(graph: ModelGraph, term: Term, observed: Array) -> Array:
    """1 where a value is on an upper limit of censoring, -1 where on a lower one, and else 0."""
    found = np.zeros(observed.shape)
    if term.distribution is None:
        return found
    distribution, axes = families.plain_distribution(term.distribution)
    limits = evaluate(families.censoring_limits(distribution), graph.at_anchor)
    for side, given in zip(cycle((-1, 1)), limits):
        limit = np.transpose(given, np.argsort(axes)) if np.ndim(given) == len(axes) else given
        found[observed == limit] = side
    return found
