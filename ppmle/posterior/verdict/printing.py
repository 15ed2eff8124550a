"""A comparison as text for a terminal and as HTML for a notebook: warnings, verdict, tables."""

import textwrap
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ppmle.fitting.printing import rounded

if TYPE_CHECKING:
    from ppmle.posterior.result import Comparison, Comparisons

_MOST_ROWS = 30
_WIDTH = 88

_HTML = """\
<div class="ppmle-comparison" style="max-width: 60em">
{% for warning in page.warnings %}\
<p style="border-left: 4px solid #c62828; padding-left: 0.6em">\
<strong>Warning:</strong> {{ warning }}</p>
{% endfor %}{% for paragraph in page.verdict.splitlines() if paragraph %}<p>{{ paragraph }}</p>
{% endfor %}{% for title, table in page.tables.items() %}<table>
<caption style="text-align: left; caption-side: top">{{ title }}</caption>
<thead><tr><th></th>{% for name in table.columns %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>
{% for label, row in table.iterrows() %}<tr><th style="text-align: left">{{ label }}</th>\
{% for cell in row %}<td style="text-align: right">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody>
</table>
{% endfor %}{% if page.notes %}<ul>
{% for note in page.notes %}<li>{{ note }}</li>
{% endfor %}</ul>
{% endif %}</div>"""


class Page(NamedTuple):
    """What both views show. The tables hold text."""

    warnings: tuple[str, ...]
    verdict: str
    tables: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]


def page_of(comparison: "Comparison") -> Page:
    table, level = _shown(comparison.table), f"{100 * comparison.ci_prob:g}%"
    estimates = f"Estimates, with {level} intervals ({comparison.ci_kind} and equal-tailed)"
    tables = {
        estimates + _omitted(comparison.table): _estimates(table),
        "Differences, in standard errors: shift = pull of the priors + skew": _differences(table),
    }
    if len(groups := comparison.groups):
        tables["Conditional modes beside the posterior" + _omitted(groups)] = _groups(groups)
    if comparison.worth.size and comparison.worth["observations"].notna().any():
        worth = comparison.worth.nlargest(_MOST_ROWS, "share", keep="first")
        tables["What each prior is worth" + _omitted(comparison.worth)] = _worth(worth)
    joint = (comparison.joint.message,) if comparison.joint else ()
    return Page(comparison.warnings, comparison.verdict, tables, joint + comparison.notes)


def page_of_several(several: "Comparisons") -> Page:
    first = next(iter(several.values())).table
    shown = first.iloc[:_MOST_ROWS]
    columns = [("mle (se)", _with_error(shown["mle"], shown["se"]))]
    for name, member in several.items():
        table = member.table.iloc[:_MOST_ROWS]
        columns.append((f"{name}: mean (sd)", _with_error(table["mean"], table["sd"])))
        columns.append(("shift", _fixed(table["shift"], "+.2f")))
    names, cells = zip(*columns, strict=True)
    table = pd.DataFrame(list(zip(*cells, strict=True)), list(shown.index), list(names))
    notes = dict.fromkeys(note for member in several.values() for note in member.notes)
    title = "Estimates, and shifts in standard errors" + _omitted(first)
    return Page(several.warnings, several.verdict, {title: table}, tuple(notes))


def as_text(page: Page) -> str:
    blocks = [_wrapped(f"Warning: {warning}") for warning in page.warnings]
    blocks += [_wrapped(paragraph) for paragraph in page.verdict.splitlines() if paragraph]
    for title, table in page.tables.items():
        lines = [line.rstrip() for line in table.to_string().splitlines()]
        blocks.append("\n".join([title, *lines]))
    blocks.append("\n".join(_wrapped(note, "  * ") for note in page.notes))
    return "\n\n".join(blocks).rstrip()


def as_html(page: Page) -> str:
    return _template().render(page=page)


@cache
def _template() -> Any:
    import jinja2  # Only notebooks need it, so it does not slow the import of the package.

    return jinja2.Environment(autoescape=True).from_string(_HTML)


def _wrapped(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        text, _WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that differ most, in the table's own order."""
    size = table["shift"].abs().fillna(np.inf).where(table["se"] != 0, 0).to_numpy()
    return table.iloc[np.sort(np.argsort(-size, kind="stable")[:_MOST_ROWS])]


def _omitted(table: pd.DataFrame) -> str:
    return f": {_MOST_ROWS} of {len(table):,} rows" if len(table) > _MOST_ROWS else ""


def _estimates(table: pd.DataFrame) -> pd.DataFrame:
    # Two digits of the error are enough beside a mean that has Monte Carlo error.
    scale = 10 * np.fmin(table["se"].where(table["se"] > 0), table["sd"].where(table["sd"] > 0))

    def cells(name: str) -> list[str]:
        return [rounded(value, unit) for value, unit in zip(table[name], scale, strict=True)]

    def interval(prefix: str) -> list[str]:
        ends = zip(cells(f"{prefix}lower"), cells(f"{prefix}upper"), strict=True)
        return [f"({lower}, {upper})" for lower, upper in ends]

    columns = {
        "mle": cells("mle"),
        "se": cells("se"),
        "likelihood": interval("mle_"),
        "map": cells("map"),
        "mean": cells("mean"),
        "sd": cells("sd"),
        "posterior": interval("post_"),
    }
    return pd.DataFrame(columns, list(table.index))


def _differences(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "shift": _fixed(table["shift"], "+.2f"),
        "mcse": _fixed(table["shift_mcse"], ".2f"),
        "pull": _fixed(table["pull"], "+.2f"),
        "skew": _fixed(table["skew"], "+.2f"),
        "sd_ratio": _fixed(table["sd_ratio"], ".2f"),
        "overlap": _fixed(table["overlap"], ".0%"),
        "main_prior": list(table["main_prior"]),
    }
    return pd.DataFrame(columns, list(table.index))


def _groups(groups: pd.DataFrame) -> pd.DataFrame:
    shown = groups.iloc[:_MOST_ROWS]
    columns = {
        "mode (se)": _with_error(shown["mode"], shown["se"]),
        "mean (sd)": _with_error(shown["mean"], shown["sd"]),
    }
    return pd.DataFrame(columns, list(shown.index))


def _worth(worth: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "observations": [
            f"{count:,.0f}" if abs(count) >= 100 else f"{count + 0.0:.2g}"
            for count in worth["observations"]
        ],
        "share": _fixed(worth["share"], ".0%"),
    }
    return pd.DataFrame(columns, list(worth.index))


def _with_error(values: pd.Series, errors: pd.Series) -> list[str]:
    pairs = zip(values, errors, strict=True)
    return [
        f"{rounded(value, 10 * error)} ({rounded(error, 10 * error)})" for value, error in pairs
    ]


def _fixed(values: pd.Series, form: str) -> list[str]:
    return ["nan" if np.isnan(value) else format(value, form) for value in values]
