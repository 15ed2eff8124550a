"""One table in each format, and the parts of a printed result."""

import numpy as np
import pytest

from ppmle.text import printout, render
from ppmle.text.numbers import rounded
from ppmle.text.table import Table, from_rows

ROWS = [("<a>", rounded(1.23456, 0.5), 0.26), ("=b_", rounded(-2, 0.5), np.nan)]
TABLE = Table(from_rows(["", "mle", "p"], ROWS), ".1f")


@pytest.mark.parametrize(
    ("write", "line"),
    [
        (render.as_text, "<a>   1.235  0.3"),
        (render.as_markdown, r"| =b\_      | -2.000 | n/a |"),
        (render.as_latex, r"\textless{}a\textgreater{} & $1.235$ & $0.3$ \\"),
        (render.as_csv, '"<a>","1.235",0.26'),
        (
            render.as_html,
            '<tr><th scope="row">&lt;a&gt;</th><td class="number">1.235</td>'
            '<td class="number">0.3</td></tr>',
        ),
    ],
)
def test_each_format_writes_numbers_as_numbers_and_labels_as_text(write, line):
    assert line in write(TABLE).splitlines()


def test_every_part_of_a_printed_result_is_escaped():
    tag = "<b>"
    table = Table(from_rows([tag, tag], [(tag, tag)]), title=tag, notes=[tag])
    parts = [tag, printout.Banner(tag, tag, [tag]), printout.Lines([tag], [tag]), table]
    assert printout.as_html(parts).count("&lt;b&gt;") == 12


def test_a_label_is_not_broken_at_its_hyphen():
    bullet = "word " * 15 + "beta[age-group]"
    assert printout.as_text([printout.Lines(bullets=[bullet])]).endswith("\n    beta[age-group]")
