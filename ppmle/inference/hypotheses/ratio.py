"""The likelihood ratio test, of a restriction or between two fits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ppmle.arrays import Array, Seed
from ppmle.errors import ModelError, warn
from ppmle.fitting.calibration.residual_scale import ResidualScale
from ppmle.fitting.result import Fit
from ppmle.inference.comparable import on_common_quadrature, require_same_data
from ppmle.inference.higher_maximum import report_higher_maximum
from ppmle.inference.hypotheses.calibration import reference_between, reference_under
from ppmle.inference.hypotheses.nesting import as_null
from ppmle.inference.hypotheses.null import null_of
from ppmle.inference.hypotheses.result import (
    Adjusted,
    HypothesisTest,
    Reference,
    bootstrapped,
    concluded,
)
from ppmle.inference.hypotheses.small_samples import adjusted, f_of_ratio
from ppmle.inference.modified_ratio import why_not_modified
from ppmle.inference.resampling.replicates import map_replicates
from ppmle.model.response.declared import data_terms
from ppmle.optimize.refit import refit
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve
from ppmle.problem.latent.reml import require_comparable
from ppmle.problem.problem import Problem
from ppmle.problem.replication import Replicator, require_known_censoring
from ppmle.problem.starts import usable_start
from ppmle.text.wording import counted
from ppmle.tolerances import TIED_LOGLIK
from ppmle.workers import Workers

_KIND = "Likelihood ratio"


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

    The p-value is corrected for a small sample, and for one value it agrees with the default
    interval of ``confint``. A normal response gets an F test, or for variances the REML ratio.
    Other models get r*, or for several values Skovgaard's correction of Bartlett's type.
    ``statistic`` is always the plain ratio, and ``distribution`` says what was used.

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
        workers: Local processes or a Dask client for its refits, as in ``fit``.
        progressbar: Whether it shows its progress.

    Raises:
        ModelError: The fit has a robust covariance, or the two fits cannot be compared.
        HigherMaximumError: The restricted fit is better than the fit.
    """
    if bootstrap is not None and not (isinstance(bootstrap, Integral) and bootstrap >= 19):
        raise ModelError(
            f"bootstrap is a number of replicates, at least 19, such as 999, not {bootstrap!r}."
        )
    notes: tuple[str, ...] = ()
    if isinstance(fit, Fit) and isinstance(null, Fit):
        small, large, notes = _nested(fit, null)
        words = f"the fit with {counted(small.n_params, 'parameter')}, against {large.n_params}"
        outer, fitted = large.require_model("A test")
        inner, restricted = small.require_model("A test")
        with report_higher_maximum(large, "The test"):
            reference = reference_between(large, small)
        adjust = partial(_adjusted_between, large, small, words)
    else:
        hypothesis = null_of(fit, null)
        words = hypothesis.words
        _require_usable(fit)
        if (solution := hypothesis.solution) is None:
            note = "The data are impossible under the hypothesis."
            return concluded(_KIND, words, np.inf, Reference.chi2(hypothesis.df, note))
        outer, fitted = hypothesis.alternative, hypothesis.fitted
        inner, restricted = hypothesis.problem, solution
        reference = reference_under(hypothesis, restricted)
        adjust = partial(adjusted, hypothesis, restricted)
    statistic = _statistic(fitted, restricted)
    if bootstrap is None:
        test = concluded(_KIND, words, statistic, reference, adjust(statistic, reference))
    else:
        replicate = _simulator(outer, fitted, inner, restricted)
        simulated = map_replicates(replicate, int(bootstrap), random_seed, workers, progressbar)
        test = bootstrapped(_KIND, words, statistic, reference.df, simulated, "failed")
        for note in test.notes:
            warn(note)
    return replace(test, notes=(*test.notes, *notes))


def _statistic(fitted: Solution, restricted: Solution) -> float:
    return max(2 * (fitted.loglik - restricted.loglik), 0.0)


def _adjusted_between(
    large: Fit, small: Fit, words: str, statistic: float, reference: Reference
) -> Adjusted | None:
    if large.options.reml or not reference.mixture:
        return None
    scale = large.calibration.method
    if isinstance(scale, ResidualScale) and isinstance(small.calibration.method, ResidualScale):
        return f_of_ratio(scale, statistic, reference) if reference.is_chi2 else None
    found = as_null(large, small, words) if scale or not why_not_modified(large) else None
    return found and adjusted(*found, statistic, reference)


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


def _nested(fit: Fit, other: Fit) -> tuple[Fit, Fit, tuple[str, ...]]:
    """The smaller fit and the larger, if their ratio makes a test, and a note of any refit."""
    small, large = sorted((fit, other), key=lambda one: one.n_params)
    problems = [one.require_model("A test between two fits")[0] for one in (small, large)]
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
    (small, large), notes = on_common_quadrature([small, large])
    if large.loglik < small.loglik - TIED_LOGLIK:
        raise ModelError(
            f"The larger fit has the lower log-likelihood ({large.loglik:.8g} against "
            f"{small.loglik:.8g}). Either the models are not nested, and compare_models suits "
            "them, or the larger is at a local maximum: fit it with more starts=."
        )
    return small, large, notes


def _simulator(
    outer: Problem, fitted: Solution, inner: Problem, restricted: Solution
) -> Callable[[np.random.Generator], float]:
    """What gives the statistic of one data set drawn under the hypothesis; NaN if a fit fails."""
    if any(p.options.weights is not None for p in (outer, inner)):
        raise ModelError("bootstrap cannot simulate weighted rows. Repeat the rows instead.")
    require_known_censoring(inner, "bootstrap", "Give every row its limit.")
    shapes = [[term.observed_shape for term in data_terms(p.graph)] for p in (outer, inner)]
    if shapes[0] != shapes[1]:
        raise ModelError("bootstrap needs both models to declare their observed variables alike.")
    replicator = Replicator(inner)

    def replicate(rng: np.random.Generator) -> float:
        draws = replicator.data(restricted.point, rng)
        responses = [draws.get(term.observed) for term in data_terms(inner.graph)]
        small = _with_responses(inner, responses)
        if outer.likelihood is inner.likelihood:
            large = replace(small, box=outer.box, conditions=outer.conditions)
        else:
            large = _with_responses(outer, responses)
        if (lower := refit(small.objective, restricted)) is None:
            return np.nan
        top = refit(large.objective, fitted)
        if top is None or large.is_mixture or top.loglik < lower.loglik - TIED_LOGLIK:
            # Search as the fit itself did, or the replicates would fall short of it.
            with suppress(SearchFailed, ModelError):
                again = solve(large.objective, usable_start(large, None))
                top = again if top is None or again.loglik > top.loglik else top
        return _statistic(top, lower) if top and np.isfinite(top.loglik) else np.nan

    return replicate


def _with_responses(problem: Problem, responses: list[Array | None]) -> Problem:
    pairs = zip(data_terms(problem.graph), responses, strict=True)
    return problem.with_data({term.observed: y for term, y in pairs if y is not None})
