"""A fit as text for a terminal and as HTML for a notebook. The status always comes first."""

import textwrap
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppmle.optimize.findings import Status
from ppmle.text.wording import counted

if TYPE_CHECKING:
    from ppmle.fitting.result import Fit

MEANINGS = {
    Status.converged: "the likelihood has a strict maximum here",
    Status.boundary: "an estimate is on the edge of its range",
    Status.no_maximum: "an estimate or the likelihood runs off to infinity",
    Status.unidentified: "the data cannot determine every parameter",
}
_MOST_ROWS = 30
_WIDTH = 88

_PAGE = """\
<div class="ppmle-fit" style="max-width: 52em">
<p style="border-left: 4px solid {{ colour }}; padding-left: 0.6em">
<strong>{{ fit.status }}</strong>: {{ meaning }}</p>
{% if fit.findings %}<ul>
{% for finding in fit.findings %}<li>{{ finding.message }}</li>
{% endfor %}</ul>
{% endif %}<p>{{ facts | join("<br>" | safe) }}</p>
<table>
<thead><tr><th></th>{% for name in table.columns %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>
{% for label, row in table.iterrows() %}<tr><th style="text-align: left">{{ label }}</th>\
{% for cell in row %}<td style="text-align: right">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody>
</table>
{% if omitted %}<p>{{ omitted }}</p>
{% endif %}</div>"""


def as_text(fit: "Fit") -> str:
    findings = [
        textwrap.fill(f.message, _WIDTH, initial_indent="  * ", subsequent_indent="    ")
        for f in fit.findings
    ]
    table = [line.rstrip() for line in _table(fit).to_string().splitlines()]
    heading = f"{fit.status}: {MEANINGS[fit.status]}"
    return "\n".join([heading, *findings, "", *_facts(fit), "", *table, _omitted(fit)]).rstrip()


def as_html(fit: "Fit") -> str:
    return _template().render(
        fit=fit,
        meaning=MEANINGS[fit.status],
        colour="#2e7d32" if fit.status is Status.converged else "#c62828",
        facts=_facts(fit),
        table=_table(fit),
        omitted=_omitted(fit),
    )


def rounded(value: float, se: float) -> str:
    """A number to the third significant digit of its standard error, or else to six digits."""
    if not (np.isfinite(value) and np.isfinite(se) and se > 0):
        return f"{value:.6g}"
    decimals = 2 - int(np.floor(np.log10(se)))
    if -6 <= decimals <= 7:
        return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"
    digits = decimals + int(np.floor(np.log10(max(abs(value), se))))
    return f"{value:.{min(digits, 14)}e}"


@cache
def _template() -> Any:
    import jinja2  # Only notebooks need it, so it does not slow the import of the package.

    return jinja2.Environment(autoescape=True).from_string(_PAGE)


def _facts(fit: "Fit") -> list[str]:
    sizes = counted(fit.n_params, "parameter")
    sizes += "" if fit.nobs is None else f", {counted(fit.nobs, 'observation')}"
    criteria = f"AIC {fit.aic:.2f}" + ("" if fit.nobs is None else f", BIC {fit.bic:.2f}")
    return [
        f"Log-likelihood {fit.loglik:.4f} ({sizes}); {criteria}",
        f"Covariance: {fit.cov_kind}. Derivatives: {fit.derivatives}.",
        *fit.notes,
    ]


def _table(fit: "Fit") -> pd.DataFrame:
    shown = slice(_MOST_ROWS)
    rows = zip(
        fit.estimates.value[shown], fit.estimates.se[shown], fit.is_fixed[shown], strict=True
    )
    cells = [(rounded(v, se), "fixed" if fixed else rounded(se, se)) for v, se, fixed in rows]
    return pd.DataFrame(cells, fit.layout.labels[shown], ["mle", "se"])


def _omitted(fit: "Fit") -> str:
    count = fit.layout.size - _MOST_ROWS
    return f"and {count:,} more: see ppmle.summary(fit)" if count > 0 else ""
