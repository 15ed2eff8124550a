"""The maximum likelihood fit of data that no one machine holds."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.fit import checked_settings, fit, maximised
from ppmle.fitting.partitions import agreement
from ppmle.fitting.partitions.additivity import require_additivity
from ppmle.fitting.partitions.agreement import Description
from ppmle.fitting.partitions.holding import Held, client_in_use
from ppmle.fitting.partitions.part import Part, Recipe
from ppmle.fitting.result import Fit
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.model.data.impossible_rows import RowChecker
from ppmle.model.outline import Outline, TermOutline
from ppmle.optimize.repair import repaired
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.starts import first_point
from ppmle.text.wording import counted, listing, suggestion

_FOR_EACH_PARTITION = ("bounds", "likelihood", "latent", "backend")
_NOT_ADDITIVE = ("quadrature", "reml", "penalty")


def fit_partitions(
    build: Callable[[pd.DataFrame], pm.Model],
    dask_dataframe: Any,
    *,
    check_rows: bool = True,
    **fit_options: Any,
) -> Fit:
    """Fit a model whose log-likelihood is a sum over the partitions of a Dask DataFrame.

    Each partition's model is built once and stays on its worker. Only sums travel.

    Args:
        build: Takes one partition, as a pandas DataFrame, and returns its PyMC model. It must
            declare the same parameters every time, and must not centre, scale or code a column
            by the partition's own rows.
        dask_dataframe: The data. Partitions without observations are skipped, and a categorical
            column gets the same categories in all.
        check_rows: Whether to check that a row's likelihood is the same in any partition. Turn
            it off only if several rows make one observation, and no partition splits them.
        **fit_options: Those of ``fit``, except ``penalty``, ``reml`` and ``quadrature``.
            ``weights`` names a column. ``workers`` is a ``dask.distributed.Client``: by default
            the current one, or without one, threads of this process.

    Returns:
        An ordinary fit. Its covariances, profiles and tests use the workers, for as long as the
        client is open. What needs the rows themselves, such as residuals, raises ``ModelError``.

    Raises:
        ModelError: The partitions disagree about the parameters, or the model does not add over
            them.
        ConvergenceError: The search ended at a point that is no maximum.
    """
    _check_arguments(build, dask_dataframe)
    options = _with_defaults(fit_options)
    searching = (options[name] for name in ("method", "starts", "tolerance", "max_iterations"))
    settings = checked_settings(*searching)
    recipe = Recipe(build, options["weights"], {k: options[k] for k in _FOR_EACH_PARTITION})
    held = Held.of(recipe, dask_dataframe, client_in_use(options["workers"]))
    descriptions = held.map(agreement.describe)
    agreement.require_agreement(descriptions)

    largest = int(np.argmax([found.n_rows for found in descriptions]))
    sample = recipe(held.only([largest]).map(agreement.fewest_rows)[0])
    problem = _summed(sample, held, descriptions, options)
    start = _usable_start(problem, held, descriptions[largest].initial, options["initvals"])
    require_additivity(held, start, by_rows=check_rows)
    problem.graph.initial[:] = problem.space.natural(start)
    return maximised(
        replace(problem, settings=settings),
        None,
        options["starts"],
        options["random_seed"],
        options["progressbar"],
    )


def _check_arguments(build: Any, frame: Any) -> None:
    if not callable(build) or isinstance(build, pm.Model):
        raise ModelError(
            f"build must be a function from a partition to its model, not a {type(build).__name__}."
        )
    if not (hasattr(frame, "to_delayed") and hasattr(frame, "columns")):
        raise ModelError(
            f"fit_partitions takes a Dask DataFrame, not a {type(frame).__module__.split('.')[0]} "
            f"{type(frame).__name__}. For data in memory, use ppmle.fit(build(data))."
        )


def _with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(fit).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    for name in given.keys() - defaults.keys():
        raise ModelError(f"fit_partitions has no option {name!r}. {suggestion(name, defaults)}")
    if refused := [f"{name}=" for name in _NOT_ADDITIVE if given.get(name)]:
        raise ModelError(f"With {listing(refused)} the likelihood does not add over partitions.")
    weights = given.get("weights")
    if not isinstance(weights, Hashable) or hasattr(weights, "dask"):
        raise ModelError("For fit_partitions, weights is the name of a column of the DataFrame.")
    return defaults | dict(given)


def _summed(
    sample: Problem, held: Held, descriptions: Sequence[Description], options: Mapping[str, Any]
) -> Problem:
    """The problem of all partitions, with the names and supports of that of a few rows."""
    prints = [agreement.deterministic_prints(sample), *(d.deterministics for d in descriptions)]
    shared = agreement.shared_deterministics(prints)
    graph = Outline.of(sample.graph, _summed_terms(descriptions), shared)
    notes = [f"Summed over {counted(len(held), 'partition')}."]
    if own := [name for name in prints[0] if name not in shared]:
        notes.append(f"Deterministics of the rows stay on the workers: {listing(own)}.")
    if options["weights"] is not None:
        notes.append(f"Frequency weights from the column {options['weights']}.")
        notes += dict.fromkeys(note for found in descriptions for note in found.notes[1:])
    given = {k: options[k] for k in ("weights", "fixed", "constraints") if options[k] is not None}
    problem = replace(
        sample,
        graph=graph,
        likelihood=PartitionedLikelihood(held, sample.space.size),
        nobs=sum(found.nobs for found in descriptions),
        options=replace(sample.options, **given),
        notes=tuple(notes),
    )
    return with_restrictions(problem, options["fixed"], options["constraints"])


def _summed_terms(descriptions: Sequence[Description]) -> list[TermOutline]:
    by_name: dict[str, list[TermOutline]] = {}
    for term in (term for found in descriptions for term in found.terms):
        by_name.setdefault(term.name, []).append(term)
    return [
        replace(same[0], n_rows=sum(t.n_rows for t in same), nobs=sum(t.nobs or 0 for t in same))
        for same in by_name.values()
    ]


def _usable_start(problem: Problem, held: Held, initial: Vector, initvals: Any) -> Vector:
    """A point at which every partition's likelihood is finite, or an error from one that is not."""
    likelihood, box = problem.likelihood, problem.box
    x, chosen = first_point(problem.space, initial, box, initvals)
    if np.isfinite(likelihood.value(x)):
        return x
    held.map(lambda part: _rows(part).check_predictors(x))
    tried = [(np.inf, x)]

    def n_impossible(point: Vector) -> int:
        count = sum(held.map(lambda part: _rows(part).count_impossible(point)))
        tried.append((count, point))
        return count

    if (start := repaired(likelihood, x, box.fixing(chosen, x[chosen]), n_impossible)) is not None:
        return start
    best = min(tried, key=lambda pair: pair[0])[1]
    reason = next(filter(None, held.map(partial(_why_impossible, best))), "the sum is not finite")
    advice = "Change initvals=, or leave it out" if chosen.any() else "Or give initvals="
    raise ModelError(
        f"No parameter values were found at which the likelihood is finite. At best, {reason}. "
        f"Check that the data are in the support of their distribution. {advice}."
    )


def _rows(part: Part) -> RowChecker:
    return vars(part).setdefault("_rows", RowChecker(part.problem.graph))


def _why_impossible(x: Vector, part: Part) -> str:
    if np.isfinite(part.likelihood.value(x)):
        return ""
    return f"in partition {part.number}, {_rows(part).describe_impossible(x)}"
