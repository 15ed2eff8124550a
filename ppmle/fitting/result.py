"""The record of a fit."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from math import log
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import checked_count
from ppmle.arrays import Mask, Seed, Vector
from ppmle.errors import ModelError, warn
from ppmle.findings import STATUS_MEANINGS, Finding, Status
from ppmle.fitting.calibration.calibration import Calibration, calibration_of
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.covariance.kinds import covariance_of, why_no_error
from ppmle.fitting.datatree import as_datatree, data_groups, model_draws, untied_draws
from ppmle.fitting.quantities.estimates import parameter_estimates
from ppmle.model.data.original import Fingerprints
from ppmle.model.discrete.outcomes import Outcomes
from ppmle.model.layout import Layout
from ppmle.optimize.box import Box
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Estimates, Quantity
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.text.numbers import Number, rounded
from ppmle.text.printout import Banner, Lines, Part, Printable
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_rows
from ppmle.text.wording import counted


@dataclass(frozen=True, eq=False)
class Stored:
    """What a fit that was loaded without its model has in place of a problem."""

    # An argument that held a function is an ellipsis here.
    options: Options
    fingerprints: Fingerprints
    deterministics: Mapping[str, Quantity]
    # Whether anything but its own range restricts a parameter, as a simplex or a constraint does.
    is_tied: bool
    # All that the file holds, so that the fit can be saved again.
    contents: xr.DataTree
    # Each parameter and Deterministic with its small-sample correction, if the fit has any.
    calibrated: Mapping[str, Calibrated] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printable):
    """A maximum likelihood fit. Read ``status`` and ``findings`` before the numbers.

    Attributes:
        status: ``converged``, ``boundary``, ``no_maximum`` or ``unidentified``.
        findings: The reasons for the status, and anything else unusual about the maximum.
        loglik: The log-likelihood with all its constants, and no prior or Jacobian.
        nobs: The number of observations; None if the likelihood is one Potential's total.
        n_params: The number of free parameters that the data identify.
        latent: The likeliest values of the random effects or discrete latents, given the data.
        latent_se: Their standard errors, which include the uncertainty of the parameters.
        cov_kind: Which covariance ``se`` and ``cov`` come from.
        cov_options: The options that ``with_cov`` was given.
        notes: Remarks on how the fit and its covariance were computed.
        random_seed: The seed of the extra starts, if a whole number was given.
        method: The search that was used.
        derivatives: How the derivatives behind the standard errors were computed.
        path: The log-likelihood and the parameters at each step of the search.
        maxima: The distinct maxima that were found, and how many starts reached each.
    """

    status: Status
    findings: tuple[Finding, ...]
    loglik: float
    nobs: int | None
    n_params: int
    method: str
    derivatives: str
    path: pd.DataFrame
    maxima: pd.DataFrame
    # The parameters' elements in one vector: their labels, estimates, ranges, and which are fixed.
    layout: Layout
    estimates: Estimates
    limits: tuple[Vector, Vector]
    is_fixed: Mask
    # The names of the parameters that wrap around.
    angles: tuple[str, ...]
    latent: xr.Dataset = field(default_factory=xr.Dataset)
    latent_se: xr.Dataset = field(default_factory=xr.Dataset)
    # The distribution of each discrete latent given the data, which ``latent_summary`` shows.
    latent_outcomes: Mapping[str, Outcomes] = field(default_factory=dict)
    cov_kind: str = "observed"
    cov_options: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    random_seed: int | None = None
    # Those of the notes that describe the covariance in use.
    cov_notes: tuple[str, ...] = ()
    # A fit that was loaded without its model has neither of these.
    problem: Problem | None = None
    solution: Solution | None = None
    # The covariance of the solution's coordinates, if it is not the observed one.
    covariance: Covariance | None = None
    # What such a fit has instead. The properties below answer from whichever there is.
    stored: Stored | None = None

    @property
    def estimate(self) -> xr.Dataset:
        """The parameters on their natural scale, with the model's names, dims and coords."""
        return self.layout.dataset(self.estimates.value)

    @property
    def se(self) -> xr.Dataset:
        """The parameters' standard errors: NaN where none exists, and 0 for what was fixed."""
        return self.layout.dataset(self.estimates.se)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates, with labels such as ``beta[age]``."""
        factor, undefined = self.estimates.cov_factor, self.estimates.is_undefined
        matrix = factor @ factor.T
        matrix[undefined] = matrix[:, undefined] = np.nan
        return pd.DataFrame(matrix, self.layout.labels, self.layout.labels, copy=False)

    @property
    def aic(self) -> float:
        """Akaike's information criterion: 2 ``n_params`` − 2 ``loglik``."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion: ``n_params`` log ``nobs`` − 2 ``loglik``."""
        return self.n_params * log(self.nobs) - 2 * self.loglik if self.nobs else np.nan

    def with_cov(self, kind: str, **options: Any) -> "Fit":
        """The same fit, with standard errors, intervals and Wald tests from another covariance.

        Args:
            kind: ``"observed"`` or ``"expected"`` information, ``"opg"`` (the outer product of
                the rows' scores), ``"sandwich"``, ``"cluster"`` or ``"hac"``.
            **options: For ``"expected"``, ``draws`` and ``random_seed``, used only where it must
                be simulated. For ``"sandwich"``, ``correction``: ``"HC0"`` to ``"HC3"``. For
                ``"cluster"``, ``groups``: a label for each observation, or a DataFrame or list of
                two such columns. For ``"hac"``, ``lags``, ``kernel`` and ``time``. The last two
                kinds also take ``correction="HC1"``, and ``"cluster"`` takes ``"CR2"``, which is
                the best for few or unequal clusters.

        Returns:
            The fit. What rests on a single row or cluster has a NaN error, with a ``FitWarning``.

        Raises:
            ModelError: The model has no term for each observation, or an option is unusable.
        """
        problem, solution = self.require_model("Another covariance")
        options = deepcopy(options)
        found = covariance_of(problem, solution, kind, options)
        notes = found.notes
        covariance = None if kind == "observed" else found._replace(notes=())
        estimates = parameter_estimates(problem, solution, covariance)
        if found.degeneracy is not None:
            observed = parameter_estimates(problem, solution, None)
            lost = estimates.is_undefined & ~observed.is_undefined
            if (lost := lost & ~self.is_fixed).any():
                notes += (why_no_error(kind, compress(self.layout.labels, lost)),)
                warn(notes[-1])
        return replace(
            self,
            covariance=covariance,
            estimates=estimates,
            cov_kind=kind,
            cov_options=options,
            notes=(*(note for note in self.notes if note not in self.cov_notes), *notes),
            cov_notes=notes,
        )

    def to_datatree(
        self, draws: int = 1000, *, chains: int = 4, random_seed: Seed = None
    ) -> xr.DataTree:
        """An ArviZ DataTree whose ``posterior`` holds draws from the normal approximation.

        Random effects are drawn jointly with the parameters, so Bambi's ``predict`` takes it.

        Args:
            draws: The number of draws in each chain.
            chains: The number of chains.
            random_seed: Makes the draws repeatable.
        """
        count = checked_count("draws", draws) * checked_count("chains", chains)
        rng = np.random.default_rng(random_seed)
        if self.stored and not self.stored.is_tied:
            drawn = untied_draws(self.layout, self.estimates, Box(*self.limits), count, rng)
            return as_datatree(list(drawn), chains, self.cov_kind, {})
        problem, solution = self.require_model("Drawing parameters that are tied to each other")
        known = self.estimates, self.latent_se
        drawn = model_draws(problem, solution, self.covariance, *known, count, rng)
        return as_datatree(list(drawn), chains, self.cov_kind, data_groups(problem, solution))

    @cached_property
    def calibration(self) -> Calibration:
        """What default intervals and tests rest on. It is worked out at its first use."""
        problem, solution = self.solved("A small-sample correction")
        return calibration_of(problem, solution, self.n_params, self.cov_kind, self.covariance)

    def __getstate__(self) -> dict[str, Any]:
        # It holds graphs of its own, and is quicker to work out again than to send.
        return {name: value for name, value in vars(self).items() if name != "calibration"}

    @property
    def has_model(self) -> bool:
        """False if it was loaded without its model."""
        return self.problem is not None

    @property
    def options(self) -> Options:
        """The arguments of ``fit`` that defined its problem."""
        return self.problem.options if self.problem else self._stored.options

    @property
    def fingerprints(self) -> Fingerprints:
        """Sums that tell its data from others."""
        if self.problem and self.problem.has_rows:
            return Fingerprints.of(self.problem.graph)
        return self.stored.fingerprints if self.stored else Fingerprints({}, {})

    @property
    def deterministic_names(self) -> list[str]:
        """The model's Deterministics, or those of them that its file kept."""
        source = self.problem.declared if self.problem else self._stored
        return list(source.deterministics)

    @property
    def _stored(self) -> Stored:
        assert self.stored is not None
        return self.stored

    def require_model(self, purpose: str) -> tuple[Problem, Solution]:
        """The problem and its solution, or a refusal of ``purpose`` if its data have changed."""
        problem, solution = self.solved(purpose)
        problem.require_unchanged(solution, purpose)
        return problem, solution

    def solved(self, purpose: str) -> tuple[Problem, Solution]:
        """The same for work that reads no data, which is refused only if there is no model."""
        if self.problem is None or self.solution is None:
            raise ModelError(
                f"{purpose} needs the model: load the fit with load(path, model=model)."
            )
        return self.problem, self.solution

    def _printout(self) -> list[Part]:
        return [*heading(self), _estimates_table(self)]


def heading(fit: Fit) -> list[Part]:
    """What a printed fit opens with: the status, the findings, and the figures of the whole."""
    findings = [finding.message for finding in fit.findings]
    is_good = fit.status is Status.converged
    status = Banner(fit.status, STATUS_MEANINGS[fit.status], findings, is_good)
    sizes = counted(fit.n_params, "parameter")
    sizes += "" if fit.nobs is None else f", {counted(fit.nobs, 'observation')}"
    criteria = f"AIC {fit.aic:.2f}" + ("" if fit.nobs is None else f", BIC {fit.bic:.2f}")
    facts = [
        f"Log-likelihood {fit.loglik:.4f} ({sizes}); {criteria}",
        f"Covariance: {fit.cov_kind}. Derivatives: {fit.derivatives}.",
    ]
    return [status, Lines([*facts, *fit.notes])]


def _estimates_table(fit: Fit) -> Table:
    # A selection is made from a fit, so its module imports this one.
    from ppmle.fitting.quantities.selection import select_readable

    chosen = select_readable(fit)
    are_fixed = chosen.values(fit.is_fixed, lambda _: False)
    shown = zip(chosen.labels[:MOST_PRINTED_ROWS], chosen.mle, chosen.se, are_fixed, strict=False)
    rows = [
        (label, rounded(mle, se), Number("fixed") if is_fixed else rounded(se, se))
        for label, mle, se, is_fixed in shown
    ]
    omitted = chosen.size - len(rows)
    notes = [f"and {omitted:,} more: see ppmle.summary(fit)"] if omitted else []
    return Table(from_rows(["", "mle", "se"], rows), notes=notes)


def require_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of ppmle.fit, not a {type(fit).__name__}.")
