"""A MkDocs hook that warns of gaps in the built reference, so that ``--strict`` fails on them.

It compares the page that a reader gets with the signatures and classes in the source.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.pages import Page

# Members that other modules of ppmle read, and that users should not see.
INTERNAL = {
    "Fit": {
        *("layout", "estimates", "limits", "is_fixed", "cov_notes"),
        *("problem", "solution", "covariance", "stored", "require_model", "solved", "calibration"),
    },
    "Bootstrap": {"layout", "mle", "values", "acceleration"},
    "Comparison": {"priors", "ranking", "chosen", "sampler"},
    "Comparisons": {"members"},
    "Equal": {"sign"},
    "AtLeast": {"sign"},
    "AtMost": {"sign"},
}

log = logging.getLogger("mkdocs.hooks.reference")


def on_page_content(html: str, page: Page, config: MkDocsConfig, **_: object) -> None:
    if page.file.src_uri == "reference.md":
        for fault in faults(html, Path(config.config_file_path).parent):
            log.warning("reference.md: %s", fault)


def faults(html: str, root: Path) -> Iterator[str]:
    package = griffe.load("ppmle", search_paths=[root])
    _, *parts = re.split(r'<h\d id="(?:ppmle\.)?([\w.-]+)"', html)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    for name in package.exports:
        yield from _entry_faults(name, package[name], entries)


def _entry_faults(
    name: str, source: griffe.Object | griffe.Alias, entries: dict[str, str]
) -> Iterator[str]:
    entry = entries.get(name, "")
    if not re.search(r'class="doc doc-contents[^>]*>\s*<p>(?!<span)', entry):
        yield f"{name} has a missing or empty entry."
        return
    if len(_first_cells(entry, "Returns")) > 1:
        yield f'The "Returns" of {name} is split into several rows.'
    if source.is_function:
        # A shorthand may refer to the function that it stands for.
        other = re.search(r"arguments are those of <code>(\w+)", entry)
        described = _first_cells(entries.get(other[1], "") if other else entry, "Parameters")
        for parameter in source.parameters:
            if parameter.name not in ["self", *described]:
                yield f"The argument {parameter.name} of {name} is not described."
    if source.is_class:
        yield from _member_faults(name, source, entries)


def _member_faults(
    name: str, source: griffe.Object | griffe.Alias, entries: dict[str, str]
) -> Iterator[str]:
    tabulated = _first_cells(entries[name], "Attributes")
    for key, member in source.members.items():
        path = f"{name}.{key}"
        if key.startswith("_") or key in INTERNAL.get(name, ()):
            if key in tabulated or path in entries:
                yield f"{path} is internal, but is shown."
        elif path in entries:
            yield from _entry_faults(path, member, entries)
        elif key not in tabulated:
            yield f"{path} is not listed. Describe it, or add it to INTERNAL in {__file__}."


def _first_cells(entry: str, title: str) -> list[str]:
    """The text that begins each row of the entry's table with this title."""
    table = re.search(rf'doc-section-title">{title}:.*?</table>', entry, re.S)
    cells = re.findall(r"<tr [^>]*>\s*<td>(.*?)</td>", table[0], re.S) if table else []
    return [re.sub(r"<[^>]*>|[\s*]", "", cell) for cell in cells]
