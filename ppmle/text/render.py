"""A table in each of the formats."""

import csv
import io
from collections.abc import Sequence

from ppmle.text.escaping import for_csv, for_html, for_latex, for_markdown
from ppmle.text.table import Table


def as_text(table: Table, max_rows: int | None = None) -> str:
    """For a terminal. Past ``max_rows``, the middle is left out."""
    write = f"{{:{table.number_format}}}".format
    lines = table.frame.to_string(float_format=write, max_rows=max_rows).splitlines()
    return "\n".join(filter(None, [table.title, *map(str.rstrip, lines), *table.notes]))


def as_html(table: Table) -> str:
    """The page's style sheet aligns the cells, by the class ``number``."""

    def heading(name: str, is_numeric: bool) -> str:
        kind = "number" if is_numeric else "text"
        return f'<th scope="col" class="{kind}">{for_html(name)}</th>'

    def cell(text: str, is_numeric: bool) -> str:
        return ('<td class="number">' if is_numeric else "<td>") + f"{for_html(text)}</td>"

    def line(row: Sequence[str]) -> str:
        cells = "".join(map(cell, row[1:], table.is_numeric[1:]))
        return f'<tr><th scope="row">{for_html(row[0])}</th>{cells}</tr>'

    return "\n".join(
        [
            "<table>" + (f"<caption>{for_html(table.title)}</caption>" if table.title else ""),
            f"<thead><tr>{''.join(map(heading, table.header, table.is_numeric))}</tr></thead>",
            "<tbody>",
            *map(line, table.body_rows + table.footer_rows),
            "</tbody>",
            "</table>",
            *(f"<p>{for_html(note)}</p>" for note in table.notes),
        ]
    )


def as_markdown(table: Table) -> str:
    rows = [table.header, *table.body_rows, *table.footer_rows]
    rows = [[for_markdown(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    shapes = list(zip(widths, table.is_numeric, strict=True))
    rows.insert(1, [f"{'-' * (n - 1)}:" if right else f":{'-' * (n - 1)}" for n, right in shapes])

    def line(row: Sequence[str]) -> str:
        pairs = zip(row, shapes, strict=True)
        return f"| {' | '.join(x.rjust(n) if right else x.ljust(n) for x, (n, right) in pairs)} |"

    notes = ["", "Notes: " + " ".join(map(for_markdown, table.notes))] if table.notes else []
    return "\n".join([*map(line, rows), *notes]) + "\n"


def as_latex(table: Table) -> str:
    """A ``tabular`` with the rules of the booktabs package."""
    blocks = filter(None, ([table.header], table.body_rows, table.footer_rows))
    body = "\\midrule\n".join(
        "".join(" & ".join(map(for_latex, row)) + " \\\\\n" for row in block) for block in blocks
    )
    columns = "".join("r" if right else "l" for right in table.is_numeric)
    text = f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"
    notes = " ".join(map(for_latex, table.notes))
    return text + (f"\\par\\smallskip{{\\footnotesize {notes}\\par}}\n" if notes else "")


def as_csv(table: Table) -> str:
    """Numbers bare and with all their digits, and text in quotes."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows(map(for_csv, row) for row in [*table.values, *table.footer])
    return buffer.getvalue()
