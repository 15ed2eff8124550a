import csv
import html
import io
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from markdown_it import MarkdownIt

import ppmle
from tests.display import models


def markdown_cells(text):
    """The cells as a Markdown renderer shows them. Any markup that got through stays a tag."""
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    rows = re.findall(r"<tr>(.*?)</tr>", page, re.S)
    cells = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows]
    assert not any("<" in cell for row in cells for cell in row)
    return [[html.unescape(cell) for cell in row] for row in cells]


def test_csv_holds_the_least_squares_estimates_to_all_digits():
    design, y = models.line_data()
    table = pd.read_csv(io.StringIO(ppmle.export_table(models.line_fit(), format="csv")))
    assert list(table["parameter"]) == ["beta[a]", "beta[b]"]
    np.testing.assert_allclose(table["mle"], sm.OLS(y, design).fit().params, rtol=1e-10)
    np.testing.assert_allclose(table["se"] ** 2, np.diag(np.linalg.inv(design.T @ design)))


@pytest.mark.parametrize("text", ["=1+1", "+x", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1", "\r\n=1"])
def test_csv_text_that_a_spreadsheet_would_run_is_marked_as_text(text):
    frame = pd.DataFrame({text: [text], "n": [-1.5], "k": [-2]}, [text])
    written = ppmle.export_table(frame, format="csv")
    header, row = csv.reader(io.StringIO(written, newline=""), quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["", f"'{text}", "n", "k"]
    assert row == [f"'{text}", f"'{text}", -1.5, -2]


def test_markdown_labels_render_as_the_text_that_they_are():
    labels = [row[0] for row in markdown_cells(ppmle.export_table(models.awkward_fit()))[1:]]
    assert labels == [f"beta[{name}]".replace("\n", " ") for name in models.AWKWARD]


@pytest.mark.parametrize("text", ["`a`", "~~a~~", "a\\|b", "__init__", "&amp;", "![a](b)", "a\\"])
def test_markdown_escapes_each_kind_of_markup(text):
    frame = pd.DataFrame({text: [text]}, [text])
    assert markdown_cells(ppmle.export_table(frame)) == [["", text], [text, text]]


def test_latex_escapes_labels_and_sets_numbers_as_mathematics():
    frame = pd.DataFrame({"a_b": [-1.5e-9], "c": [np.inf], "d": [np.nan]}, [r"[x] 5% & $\λ"])
    lines = ppmle.export_table(frame, format="latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lrrr}"
    assert lines[2] == r" & a\_b & c & d \\"
    assert lines[4] == (
        r"{[}x{]} 5\% \& \$\textbackslash{}$\lambda$ & $-1.5\times10^{-9}$ & $\infty$ "
        r"& $\mbox{n/a}$ \\"
    )


def test_fits_side_by_side_are_aligned_by_label():
    design, y = models.line_data()
    small = models.quiet_fit(models.line_model(design[:, 1:], y, ["b"]))
    fits = {"small": small, "full": models.line_fit(), "counts": models.poisson_fit()}
    rows = {row[0]: row[1:] for row in markdown_cells(ppmle.export_table(fits))}
    assert rows["Parameter"] == ["small", "full", "counts"]
    assert rows["rate"] == ["", "", "2.000 (0.500)"]
    assert [bool(cell) for cell in rows["beta[a]"]] == [False, True, False]
    assert rows["Observations"] == ["40", "40", "8"]
    table = pd.read_csv(io.StringIO(ppmle.export_table(fits, format="csv")), index_col=0)
    slope = design[:, 1] @ y / (design[:, 1] @ design[:, 1])
    assert float(table.loc["beta[b]", "small mle"]) == pytest.approx(slope)
    assert table.loc["rate", "counts se"] == pytest.approx(0.5)


def test_each_of_several_fits_shows_the_names_that_it_has():
    fits = {"line": models.line_fit(), "counts": models.poisson_fit()}
    rows = markdown_cells(ppmle.export_table(fits, var_names="rate"))
    assert [row[0] for row in rows[1:3]] == ["rate", "Log-likelihood"]
    with pytest.raises(ppmle.ModelError, match="no 'rte'"):
        ppmle.export_table(fits, var_names="rte")


def test_a_troubled_status_goes_with_the_table():
    text = ppmle.export_table(models.separated_fit())
    assert markdown_cells(text)[2][:3] == ["beta[x]", "∞", "n/a"]
    assert "no_maximum: an estimate" in text


def test_a_comparison_shows_both_estimates():
    row = markdown_cells(ppmle.export_table(models.normal_comparison()))[1]
    assert (row[1], row[3], row[7]) == ("3.375 (0.707)", "2.250", "strong")
    # The posterior is N(2.25, 1/3), and the likelihood N(3.375, 1/2).
    shift, width = map(float, row[5:7])
    assert (shift, width) == pytest.approx((-1.125 * 2**0.5, (2 / 3) ** 0.5), abs=0.03)


def test_several_priors_have_a_row_each_below_the_fits():
    choices = {"tight": {"mu": pm.Normal.dist(0, 0.3)}, "own": {}}
    fit = models.normal_comparison().fit
    several = ppmle.compare_posterior(fit, choices, var_names="mu", random_seed=1)
    rows = markdown_cells(ppmle.export_table(several))[1:4]
    assert [row[1] for row in rows] == ["none (MLE)", "tight", "own"]
    medians = [3.375, 6.75 / (2 + 0.3**-2), 2.25]
    assert [float(row[2]) for row in rows] == pytest.approx(medians, abs=0.03)


def test_the_suffix_chooses_the_format(tmp_path):
    text = ppmle.export_table(models.poisson_fit(), tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text(encoding="utf-8") == text
    assert text.startswith(r"\begin{tabular}")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pd.DataFrame(), {"format": "html"}, "format must be"),
        (pd.DataFrame(), {"path": "table.txt"}, "give format="),
        (pd.DataFrame(), {"var_names": "a"}, "a fit's rows"),
        ({"a": 1}, {}, "not a fit"),
        ({}, {}, "takes a fit"),
        (np.zeros(3), {}, "not ndarray"),
    ],
)
def test_bad_arguments_are_named(source, options, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.export_table(source, **options)
