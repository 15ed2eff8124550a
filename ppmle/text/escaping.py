"""Keeps a user's text as text in each format: never markup, mathematics or a formula."""

import html
import re
import unicodedata
from numbers import Integral, Real

import pandas as pd

from ppmle.text.numbers import Number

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


def for_html(text: str) -> str:
    """For the content of an element, not for an attribute."""
    return html.escape(text, quote=False)


def for_markdown(cell: str) -> str:
    if isinstance(cell, Number):
        return cell
    return _MARKDOWN.sub(r"\\\g<0>", one_line(cell)).translate(_ENTITIES)


def for_latex(cell: str) -> str:
    if not isinstance(cell, Number):
        # Only a hyphen before another needs its braces, which keep the two from becoming a dash.
        return re.sub(r"\{-\}(?!\{-\})", "-", one_line(cell).translate(_LATEX))
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", cell)
    text = re.sub(r"n/a|fixed", r"\\mbox{\g<0>}", text).replace("∞", r"\infty")
    return "$" + text.replace(" ", r"\ ").replace("%", r"\%") + "$"


def for_csv(value: object) -> str | float | None:
    if value is None or value is pd.NA:
        return None
    if isinstance(value, Real) and not isinstance(value, bool):
        if isinstance(value, Integral):
            return int(value)
        return None if pd.isna(value) else float(value)
    # A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
    text = str(value)
    start = unicodedata.normalize("NFKC", one_line(text)).lstrip()
    return f"'{text}" if start.startswith(_FORMULA_SIGNS) or text.startswith(("\t", "\r")) else text
