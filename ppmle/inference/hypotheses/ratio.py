"""The likelihood ratio test, of a restriction or between two fits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppmle.arguments import checked_count
from ppmle.arrays import Array, Seed
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.common_quadrature import on_common_quadrature
from ppmle.inference.comparable import require_same_data
from ppmle.inference.higher_maximum import handing_over
from ppmle.inference.hypotheses.calibration import reference_under
from ppmle.inference.hypotheses.nesting import reference_between
from ppmle.inference.hypotheses.null import null_of
from ppmle.inference.hypotheses.result import HypothesisTest, Reference, bootstrapped, concluded
from ppmle.inference.resampling.replicates import map_replicates
from ppmle.model.response.declared import data_terms
from ppmle.optimize.refit import refit
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.problem.latent.reml import require_comparable
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.starts import usable_start
from ppmle.remarks import warn
from ppmle.text.wording import counted
from ppmle.tolerances import TIED_LOGLIK
from ppmle.workers import Workers

_KIND = "Likelihood ratio"


@dataclass(frozen=True, eq=False)
class _NestedFits:
    """The larger and the smaller model, each with its maximum."""

    large: Problem
    fitted: Solution
    small: Problem
    restricted: Solution

    @property
    def statistic(self) -> float:
        return max(2 * (self.fitted.loglik - self.restricted.loglik), 0.0)


def lr_test(
    fit: Fit,
    null: Any,
    *,
    bootstrap: int | None = None,
    random_seed: Seed = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> HypothesisTest:
    """The likelihood ratio test: twice the fall in log-likelihood under the hypothesis.

    For a hypothesis on a boundary of the parameters' range, the p-value comes from a mixture of
    chi-squares. Where no asymptotic distribution applies, the p-value is NaN with a
    ``FitWarning`` unless ``bootstrap`` is given.

    Args:
        fit: The fit, with the observed covariance.
        null: Values by name or label, as in ``{"beta[age]": 0}``; a function of the parameters
            that is 0 under the hypothesis; an ``Equal``; a list of these; or a second fit, of a
            nested model to the same data.
        bootstrap: How many data sets to simulate under the hypothesis for the p-value.
        random_seed: Seeds that simulation.
        workers: A number of local processes, or a ``dask.distributed.Client``, for its refits.
            The result does not depend on it.
        progressbar: Whether it shows its progress.

    Returns:
        The test.

    Raises:
        ModelError: The fit has a robust covariance, or the two fits cannot be compared.
        HigherMaximumError: The restricted fit is better than the fit.
    """
    draws = None if bootstrap is None else _checked(bootstrap)
    notes: tuple[str, ...] = ()
    if isinstance(null, Fit):
        (small, large), notes = on_common_quadrature(_ordered(fit, null))
        _require_higher(large, small)
        words = f"the fit with {counted(small.n_params, 'parameter')}, against {large.n_params}"
        nested = _NestedFits(*large.engine("A test"), *small.engine("A test"))
        with handing_over(large, "The test"):
            reference = reference_between(large, small)
    else:
        hypothesis = null_of(fit, null)
        words = hypothesis.words
        _require_usable(fit)
        if (solution := hypothesis.solution) is None:
            note = "The data are impossible under the hypothesis."
            return concluded(_KIND, words, np.inf, Reference.chi2(hypothesis.df, note))
        nested = _NestedFits(
            hypothesis.alternative, hypothesis.fitted, hypothesis.problem, solution
        )
        reference = reference_under(hypothesis, solution)
    if draws is None:
        test = concluded(_KIND, words, nested.statistic, reference)
    else:
        simulated = map_replicates(_simulator(nested), draws, random_seed, workers, progressbar)
        test = bootstrapped(_KIND, words, nested.statistic, reference.df, simulated, "failed")
        for note in test.notes:
            warn(note)
    return replace(test, notes=(*test.notes, *notes))


def _checked(bootstrap: Any) -> int:
    try:
        return checked_count("draws", bootstrap, 19)
    except ModelError:
        raise ModelError(
            f"bootstrap is a number of replicates, at least 19, such as 999, not {bootstrap!r}."
        ) from None


def _require_usable(fit: Fit) -> None:
    if fit.cov_kind != "observed":
        raise ModelError(
            f"This fit has the {fit.cov_kind} covariance, which a likelihood ratio would ignore: "
            "it is chi-squared only if the model is right. Use wald_test or score_test, which "
            'allow for it, or test fit.with_cov("observed") to assume the model.'
        )
    if np.isnan(fit.loglik):
        raise ModelError("The log-likelihood of this fit is unknown, as its findings explain.")
    if not np.isfinite(fit.loglik):
        raise ModelError("The likelihood has no finite maximum, so it has no likelihood ratio.")


def _ordered(fit: Fit, other: Fit) -> tuple[Fit, Fit]:
    """The smaller fit and the larger, if their ratio makes a test."""
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of ppmle.fit, not a {type(fit).__name__}.")
    small, large = sorted((fit, other), key=lambda one: one.n_params)
    problems = [one.engine("A test between two fits")[0] for one in (small, large)]
    for one in (small, large):
        _require_usable(one)
    require_same_data(*problems)
    require_comparable(problems)
    if any(problem.options.penalty for problem in problems):
        raise ModelError(
            "Each penalised fit has a penalty of its own, so their ratio is no test. Give the "
            "hypothesis as values: lr_test(fit, {name: 0}) keeps the larger fit's penalty."
        )
    if small.n_params == large.n_params:
        raise ModelError(
            f"Both fits have {counted(small.n_params, 'free parameter')}, so neither is nested in "
            "the other. Use compare_models or vuong_test."
        )
    return small, large


def _require_higher(large: Fit, small: Fit) -> None:
    if large.loglik < small.loglik - TIED_LOGLIK:
        raise ModelError(
            f"The larger fit has the lower log-likelihood ({large.loglik:.8g} against "
            f"{small.loglik:.8g}). Either the models are not nested, and compare_models suits "
            "them, or the larger is at a local maximum: fit it with more starts=."
        )


def _simulator(nested: _NestedFits) -> Callable[[np.random.Generator], float]:
    if any(p.options.weights is not None for p in (nested.large, nested.small)):
        raise ModelError("bootstrap cannot simulate weighted rows. Repeat the rows instead.")
    require_known_censoring(nested.small, "bootstrap", "Give every row its limit.")
    shapes = [[t.observed_shape for t in data_terms(p.graph)] for p in (nested.large, nested.small)]
    if shapes[0] != shapes[1]:
        raise ModelError("bootstrap needs both models to declare their observed variables alike.")
    return partial(_replicate, nested, Replicator(nested.small))


def _replicate(nested: _NestedFits, replicator: Replicator, rng: np.random.Generator) -> float:
    """The statistic of one data set drawn under the hypothesis; NaN if a fit fails."""
    draws = replicator.data(nested.restricted.point, rng)
    responses = [draws.get(term.observed) for term in data_terms(nested.small.graph)]
    small = _with_responses(nested.small, responses)
    if nested.large.likelihood is nested.small.likelihood:
        large = replace(small, box=nested.large.box, conditions=nested.large.conditions)
    else:
        large = _with_responses(nested.large, responses)
    restricted = refit(small.objective, nested.restricted)
    if restricted is None:
        return np.nan
    fitted = refit(large.objective, nested.fitted)
    if fitted is None or large.is_mixture or fitted.loglik < restricted.loglik - TIED_LOGLIK:
        # Search as the fit itself did, or the replicates would fall short of it.
        with suppress(SearchFailed, ModelError):
            again = solve(large.objective, usable_start(large, None))
            fitted = again if fitted is None or again.loglik > fitted.loglik else fitted
    if fitted is None or not np.isfinite(fitted.loglik):
        return np.nan
    return _NestedFits(large, fitted, small, restricted).statistic


def _with_responses(problem: Problem, responses: list[Array | None]) -> Problem:
    pairs = zip(data_terms(problem.graph), responses, strict=True)
    return problem.with_data({term.observed: y for term, y in pairs if y is not None})
