"""What a printed fit says. The status always comes first."""

from typing import TYPE_CHECKING

from ppmle.findings import Status
from ppmle.text.numbers import Number, rounded
from ppmle.text.printout import Banner, Lines, Part
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_rows
from ppmle.text.wording import counted

if TYPE_CHECKING:
    from ppmle.fitting.result import Fit

MEANINGS = {
    Status.converged: "the likelihood has a strict maximum here",
    Status.boundary: "an estimate is on the edge of its range",
    Status.no_maximum: "an estimate or the likelihood runs off to infinity",
    Status.unidentified: "the data cannot determine every parameter",
}


def parts_of(fit: "Fit") -> list[Part]:
    return [*heading(fit), _estimates(fit)]


def heading(fit: "Fit") -> list[Part]:
    """The status, the findings, and the figures of the fit as a whole."""
    findings = [finding.message for finding in fit.findings]
    status = Banner(fit.status, MEANINGS[fit.status], findings, fit.status is Status.converged)
    sizes = counted(fit.n_params, "parameter")
    sizes += "" if fit.nobs is None else f", {counted(fit.nobs, 'observation')}"
    criteria = f"AIC {fit.aic:.2f}" + ("" if fit.nobs is None else f", BIC {fit.bic:.2f}")
    facts = [
        f"Log-likelihood {fit.loglik:.4f} ({sizes}); {criteria}",
        f"Covariance: {fit.cov_kind}. Derivatives: {fit.derivatives}.",
    ]
    return [status, Lines([*facts, *fit.notes])]


def _estimates(fit: "Fit") -> Table:
    labels = fit.layout.labels[:MOST_PRINTED_ROWS]
    shown = zip(labels, fit.estimates.value, fit.estimates.se, fit.is_fixed, strict=False)
    rows = [
        (label, rounded(mle, se), Number("fixed") if is_fixed else rounded(se, se))
        for label, mle, se, is_fixed in shown
    ]
    omitted = fit.layout.size - len(rows)
    notes = [f"and {omitted:,} more: see ppmle.summary(fit)"] if omitted else []
    return Table(from_rows(["", "mle", "se"], rows), notes=notes)
