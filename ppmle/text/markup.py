"""Tables as Markdown, LaTeX and CSV, in which a user's text stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import pandas as pd

from ppmle.display.tables import Number, Table

# An underscore inside a word starts no emphasis, so b_age can stay as it is.
_MARKDOWN = re.compile(r"[\\`*\[\]|{}]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {x: f"&#{ord(x)};" for x in "$~^"}
)
_GREEK = {
    unicodedata.lookup(f"greek {'small' if name.islower() else 'capital'} letter {name}"): name
    for name in re.findall(
        r"\w+",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lamda mu nu xi pi rho sigma tau "
        "upsilon phi chi psi omega Gamma Delta Theta Lamda Xi Pi Sigma Upsilon Phi Psi Omega",
    )
}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After the \\ that ends a row, LaTeX would read [ or * as its argument.
    | {sign: f"{{{sign}}}" for sign in "[]*`-"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"∞": r"$\infty$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$"}
    # Unicode spells lambda without its b.
    | {letter: f"$\\{name.replace('amda', 'ambda')}$" for letter, name in _GREEK.items()}
)
_FORMULA_SIGNS = ("=", "+", "-", "@")


def one_line(text: object) -> str:
    """The text with a space for each line break or other control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", str(text))


def as_markdown(table: Table) -> str:
    rows = [[_markdown(cell) for cell in row] for row in (table.header, *table.rows, *table.footer)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    shapes = list(zip(widths, table.is_numeric, strict=True))
    rows.insert(1, [f"{'-' * (n - 1)}:" if right else f":{'-' * (n - 1)}" for n, right in shapes])

    def line(row: Sequence[str]) -> str:
        pairs = zip(row, shapes, strict=True)
        return f"| {' | '.join(x.rjust(n) if right else x.ljust(n) for x, (n, right) in pairs)} |"

    notes = ["", "Notes: " + " ".join(map(_markdown, table.notes))] if table.notes else []
    return "\n".join([*map(line, rows), *notes]) + "\n"


def as_latex(table: Table) -> str:
    """A ``tabular`` with the rules of the booktabs package."""
    blocks = [block for block in ([table.header], table.rows, table.footer) if block]
    body = "\\midrule\n".join(
        "".join(" & ".join(map(_latex, row)) + " \\\\\n" for row in block) for block in blocks
    )
    columns = "".join("r" if right else "l" for right in table.is_numeric)
    text = f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"
    notes = " ".join(map(_latex, table.notes))
    return text + (f"\\par\\smallskip{{\\footnotesize {notes}\\par}}\n" if notes else "")


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Numbers bare and with all their digits, and text in quotes."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows([_csv(value) for value in row] for row in rows)
    return buffer.getvalue()


def _markdown(cell: str) -> str:
    if isinstance(cell, Number):
        return cell
    return _MARKDOWN.sub(r"\\\g<0>", one_line(cell)).translate(_ENTITIES)


def _latex(cell: str) -> str:
    if not isinstance(cell, Number):
        return re.sub(r"\{-\}(?!\{-\})", "-", one_line(cell).translate(_LATEX))
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", cell)
    text = re.sub(r"n/a|fixed", r"\\mbox{\g<0>}", text).replace("∞", r"\infty")
    return "$" + text.replace(" ", r"\ ").replace("%", r"\%") + "$"


def _csv(value: Any) -> Any:
    if value is None or value is pd.NA:
        return None
    if isinstance(value, Real) and not isinstance(value, bool):
        return (
            int(value) if isinstance(value, Integral) else None if pd.isna(value) else float(value)
        )
    text = str(value)
    start = unicodedata.normalize("NFKC", one_line(text)).lstrip()
    return f"'{text}" if start.startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\r")) else text
