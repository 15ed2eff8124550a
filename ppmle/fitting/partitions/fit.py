"""The maximum likelihood fit of data that no one machine holds."""

import inspect
from collections.abc import Callable, Hashable, Mapping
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
from ppmle.fitting.partitions.additivity import is_beyond_probes, probes_near, require_additivity
from ppmle.fitting.partitions.collection import Collection, client_in_use
from ppmle.fitting.partitions.partition import Partition, problem_of
from ppmle.fitting.result import Fit
from ppmle.likelihood.partitioned import PartitionedLikelihood
from ppmle.model.data.original import is_same
from ppmle.optimize.repair import repaired
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.starts import Starts, first_point
from ppmle.text.wording import counted, listing, suggestion

# The arguments of ``fit`` that define the problem of a partition.
_DEFINING = ("fixed", "bounds", "constraints", "likelihood", "latent", "weights", "backend")
# Those with which the log-likelihood is no sum over partitions.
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
    given = _with_defaults(fit_options)
    searching = (given[name] for name in ("method", "starts", "tolerance", "max_iterations"))
    settings = checked_settings(*searching)
    options = Options(**{name: given[name] for name in _DEFINING})
    # Restrictions apply to the sum.
    own = replace(options, fixed=None, constraints=None, known_scale=False)
    builder = partial(problem_of, build, own)
    partitions = Collection.of(builder, dask_dataframe, client_in_use(given["workers"]))
    agreement.require_agreement(partitions.summaries)

    largest = partitions.only([int(np.argmax([found.length for found in partitions.summaries]))])
    sample = builder(largest.map(agreement.fewest_rows)[0])
    problem = _summed(sample, partitions, options)
    start = _usable_start(problem, partitions, largest.summaries[0].initial, given["initvals"])
    probes = probes_near(start, sample.box)
    require_additivity(partitions, probes, by_rows=check_rows)
    declared = replace(problem.declared, initial=problem.space.natural(start))
    problem = replace(problem, declared=declared, settings=settings)
    starts = Starts(None, given["starts"], given["random_seed"])
    result = maximised(problem, starts, given["progressbar"])
    _, solution = result.require_model("Checking the partitions")
    if check_rows and is_beyond_probes(start, solution):
        require_additivity(partitions, [*probes, solution.point], by_rows=True)
    return result


def _check_arguments(build: Any, data: Any) -> None:
    if not callable(build) or isinstance(build, pm.Model):
        raise ModelError(
            f"build must be a function from a partition to its model, not a {type(build).__name__}."
        )
    if not (hasattr(data, "to_delayed") and hasattr(data, "columns")):
        raise ModelError(
            f"fit_partitions takes a Dask DataFrame, not a {type(data).__module__.split('.')[0]} "
            f"{type(data).__name__}. For data in memory, use ppmle.fit(build(data))."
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


def _summed(sample: Problem, partitions: Collection, options: Options) -> Problem:
    """The problem of all partitions, with the names and supports of that of a few rows."""
    summaries, first = partitions.summaries, agreement.deterministic_fingerprints(sample)
    others = [found.deterministics for found in summaries]
    shared = [
        name
        for name, sums in first.items()
        if all(name in other and is_same(sums, other[name]) for other in others)
    ]
    notes = [f"Summed over {counted(len(partitions), 'partition')}."]
    if own := [name for name in first if name not in shared]:
        notes.append(f"Deterministics of the rows stay on the workers: {listing(own)}.")
    if options.weights is not None:
        notes.append(f"Frequency weights from the column {options.weights}.")
        notes += dict.fromkeys(note for found in summaries for note in found.weight_cautions)
    problem = replace(
        sample,
        declared=sample.graph.without_rows(shared),
        partitions=partitions,
        likelihood=PartitionedLikelihood(partitions, sample.space.size),
        nobs=sum(found.nobs for found in summaries),
        options=options,
        notes=tuple(notes),
    )
    return with_restrictions(problem)


def _usable_start(
    problem: Problem, partitions: Collection, initial: Vector, initvals: Any
) -> Vector:
    """A point at which every partition's likelihood is finite, or an error from one that is not."""
    likelihood, box = problem.likelihood, problem.box
    x, chosen = first_point(problem.space, initial, box, initvals)
    if np.isfinite(likelihood.value(x)):
        return x
    partitions.map(lambda partition: partition.row_checker.check_predictors(x))
    tried = [(np.inf, x)]

    def n_impossible(point: Vector) -> int:
        count = sum(partitions.map(lambda partition: partition.row_checker.count_impossible(point)))
        tried.append((count, point))
        return count

    if (start := repaired(likelihood, x, box.holding(chosen, x), n_impossible)) is not None:
        return start
    best = min(tried, key=lambda pair: pair[0])[1]
    reasons = partitions.map(partial(_why_impossible, best))
    reason = next(filter(None, reasons), "the sum is not finite")
    advice = "Change initvals=, or leave it out" if chosen.any() else "Or give initvals="
    raise ModelError(
        f"No parameter values were found at which the likelihood is finite. At best, {reason}. "
        f"Check that the data are in the support of their distribution. {advice}."
    )


def _why_impossible(x: Vector, partition: Partition) -> str:
    if np.isfinite(partition.likelihood.value(x)):
        return ""
    return f"in partition {partition.number}, {partition.row_checker.describe_impossible(x)}"
