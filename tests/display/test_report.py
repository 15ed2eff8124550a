import base64
import html
import pickle
import re
import time
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from ppmle.deadline import OutOfTime, check_deadline
from ppmle.display.report import figures, provenance
from ppmle.display.report.contents import TimeBudget
from ppmle.findings import STATUS_MEANINGS
from tests.display import models
from tests.models.priors import HEIGHTS, SIGMA, normal_law, normal_posterior

LEVELS = [0.5, 0.025, 0.975]
LIKELIHOOD = stats.norm(HEIGHTS.mean(), SIGMA / np.sqrt(HEIGHTS.size))


@pytest.fixture
def write(tmp_path):
    def page(*arguments, **options):
        path = ppmle.report(*arguments, path=tmp_path / "report.html", progressbar=False, **options)
        text = path.read_text(encoding="utf-8")
        assert "It failed with" not in text
        assert not re.search(r"ppmle\.\w|\bfit\.\w|<constant>|\bf\(", words(text))
        return text

    return page


@pytest.fixture(scope="module")
def own_page(tmp_path_factory):
    fit, path = models.normal_comparison().fit, tmp_path_factory.mktemp("own") / "report.html"
    options = {"var_names": ["mu", "double"], "null": {"mu": 1}, "progressbar": False}
    return ppmle.report(fit, normal_posterior(), path=path, **options).read_text(encoding="utf-8")


def words(page):
    body = page[page.index("<body>") :]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def drawings(page):
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [ElementTree.fromstring(base64.b64decode(source)) for source in sources]


def in_order(text, *phrases):
    places = [text.index(phrase) for phrase in phrases]
    return places == sorted(places)


def test_a_report_without_a_posterior_states_the_estimate_and_its_interval(write):
    page = write(models.poisson_fit(), random_seed=7)
    assert re.findall(r"<h2>(.*?)</h2>", page) == ["Estimates, with 95% intervals", "Details"]
    ends = re.search(r"rate is 2.00, with 95% interval \((.*?), (.*?)\)", words(page)).groups()
    # For a Poisson rate, r* gives Jeffreys' limits to three digits.
    jeffreys = stats.gamma.ppf([0.025, 0.975], models.COUNTS.sum() + 0.5) / models.COUNTS.size
    np.testing.assert_allclose(np.array(ends, float), jeffreys, atol=0.006)
    assert "count likelihood ~ Poisson(rate)" in words(page)
    assert f"pymc {pm.__version__}" in page
    assert "Seed of the plots 7" in words(page)
    assert 'class="omission"' not in page


def test_a_posterior_and_a_ready_comparison_give_the_same_page(write):
    comparison = models.normal_comparison()
    ready = write(comparison, max_seconds=0)
    fresh = write(comparison.fit, normal_posterior(), max_seconds=0)
    assert " ".join(comparison.verdict.split()) in words(ready)
    assert ready.split("Written")[0] == fresh.split("Written")[0]


def first_screen(page):
    return words(re.split(r"</section>\s*</div>\s*</div>\s*</section>", page)[0])


def numbers(text):
    return np.array(re.findall(r"-?\d+\.\d+", text), float)


def test_the_first_screen_has_both_estimates_and_the_prior_and_the_sweep_follows(own_page):
    text = first_screen(own_page)
    assert "Your priors mattered." in text and "mu ~ Normal(0, 1)" in text
    expected = [*LIKELIHOOD.ppf(LEVELS), *normal_law().ppf(LEVELS)]
    row = re.search(r"Impact.* mu ([-\d.,() ]*) strong", text)[1]
    np.testing.assert_allclose(numbers(row), expected, atol=0.06)
    assert in_order(own_page, "Estimates and intervals. mu:", "What if the prior", "<details>")
    assert "tipping point" in " ".join(t for each in drawings(own_page) for t in each.itertext())


def test_several_priors_share_one_table_in_which_each_is_written_out(write):
    choices = {"<b>": {"mu": pm.Normal.dist(0, 0.3)}, "own": {}}
    page = write(
        models.normal_comparison().fit, choices, var_names="mu", random_seed=1, max_seconds=0
    )
    [table] = re.findall(r"<table.*?</table>", page[: page.index("<details>")], re.S)
    rows = [words("<body>" + each) for each in table.split("<tr>")[2:]]
    starts = ["Data alone", "<b> mu ~ Normal(0, 0.3)", "own mu ~ Normal(0, 1)"]
    laws = [LIKELIHOOD, normal_law(0, 0.3), normal_law()]
    for text, start, law in zip(rows, starts, laws, strict=True):
        assert text.startswith(start)
        np.testing.assert_allclose(numbers(text.removeprefix(start)), law.ppf(LEVELS), atol=0.1)
    assert "<b>" not in page


def test_other_priors_and_a_null_value_go_to_the_comparison(write):
    fit, priors = models.normal_comparison().fit, {"mu": pm.Normal.dist(1, 2)}
    text = words(write(fit, priors, null={"mu": 3}, random_seed=1, max_seconds=0))
    chance = float(re.search(r"([\d.]+)% \(above 3\)", text)[1]) / 100
    assert "mu ~ Normal(1, 2)" in text
    assert chance == pytest.approx(normal_law(1, 2).sf(3), abs=0.03)
    assert f" 3 {(LIKELIHOOD.mean() - 3) / LIKELIHOOD.std():.2f} " in text
    with pytest.raises(ppmle.ModelError, match="Give null= to compare_posterior"):
        write(models.normal_comparison(), null={"mu": 3})


def test_the_result_is_a_path_that_a_notebook_shows_as_the_page(tmp_path):
    path = ppmle.report(models.poisson_fit(), path=tmp_path / "r.html", max_seconds=0)
    assert path == tmp_path / "r.html" and isinstance(path, Path)
    assert pickle.loads(pickle.dumps(path)) == path
    assert not hasattr(path.parent, "_repr_html_")
    shown = re.search(r'<iframe sandbox .*srcdoc="([^"]*)"', path._repr_html_())[1]
    assert html.unescape(shown) == path.read_text(encoding="utf-8")


def test_sampler_trouble_comes_before_the_verdict(write):
    stuck = normal_posterior()
    stuck["posterior"]["mu"] = stuck["posterior"]["mu"] + np.arange(4)[:, None]
    comparison = ppmle.compare_posterior(models.normal_comparison().fit, stuck)
    text = words(write(comparison, max_seconds=0))
    assert in_order(text, "may not be reliable", "R-hat", comparison.verdict[:20], "Details")


@pytest.mark.parametrize(
    "make", [models.separated_fit, models.boundary_fit, models.unidentified_fit]
)
def test_a_troubled_status_comes_before_the_verdict(write, make):
    fit = make()
    page = write(fit)
    heading, finding = STATUS_MEANINGS[fit.status], fit.findings[0].message.split(". ")[0]
    assert in_order(words(page), heading, finding, "No posterior was given", "Details")
    assert 'Profile log-likelihood</h3>\n<p class="caption">' in page


def test_a_higher_maximum_that_a_profile_finds_comes_first(write):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Flat("centre"), 1, observed=[0, 0.1, -0.1, 5, 5.2])
    page = write(models.quiet_fit(model, starts=1, initvals={"centre": 5}))
    assert in_order(words(page), "only a local maximum", "The estimate of centre")


def test_labels_stay_text_in_the_page_and_in_its_images(write):
    labels = [f"beta[{name}]" for name in models.AWKWARD[:3]]
    page = write(models.awkward_fit(), title="</title><script>", var_names=labels)
    assert "<script" not in page
    assert f"beta[{models.AWKWARD[1]}]" in words(page)
    drawn = {text for drawing in drawings(page) for text in drawing.itertext()}
    assert set(labels) <= drawn


def test_restrictions_and_the_covariance_are_stated(write):
    model = models.line_model(*models.line_data(p=3), "abc")
    fit = models.quiet_fit(model, fixed={"beta[a]": 1}, constraints=lambda beta: beta[1] - beta[2])
    text = words(write(fit.with_cov("sandwich")))
    assert "with beta[a] fixed, under the constraints" in text
    assert "The covariance is sandwich." in text
    assert "No two estimates can vary apart." in text


def test_a_potential_has_no_plots_of_data_and_the_page_says_why(write):
    with pm.Model() as model:
        pm.Potential("loglik", -((pm.Flat("mu") - 3) ** 2) / 2)
    text = words(write(models.quiet_fit(model)))
    assert "95% interval (1.04, 4.96)" in text
    assert "Residuals Left out. The likelihood is a Potential" in text


def test_a_time_series_has_a_report(write):
    series = np.random.default_rng(0).normal(size=30).cumsum()
    with pm.Model() as model:
        start = pm.Normal.dist(0, 10)
        pm.GaussianRandomWalk("y", 0, pm.HalfFlat("sigma"), init_dist=start, observed=series)
    text = words(write(models.quiet_fit(model)))
    assert f"sigma is {np.sqrt(np.mean(np.diff(series) ** 2)):.2f}" in text


def test_a_fit_loaded_without_its_model_has_its_tables_and_forest(write, tmp_path):
    ppmle.save(models.poisson_fit(), tmp_path / "fit.nc")
    page = write(ppmle.load(tmp_path / "fit.nc"))
    assert "rate 2.000 0.500" in words(page)
    assert "A profile likelihood needs the model." in words(page)
    assert len(drawings(page)) == 2


def test_matplotlib_is_left_as_it_was_and_does_not_change_the_page(write):
    plain = write(models.poisson_fit(), max_seconds=0)
    with plt.style.context(["dark_background", {"text.usetex": True, "savefig.bbox": "tight"}]):
        before, open_figures = dict(plt.rcParams), plt.get_fignums()
        styled = write(models.poisson_fit(), max_seconds=0)
        assert dict(plt.rcParams) == before
        assert plt.get_fignums() == open_figures
    assert styled.split("Written")[0] == plain.split("Written")[0]


def test_many_rows_do_not_make_a_large_file(write):
    page = write(
        models.quiet_fit(models.line_model(*models.line_data(n=50_000))), var_names="beta[b]"
    )
    assert 'Residuals</h3>\n<p class="caption">' in page
    assert len(page) < 500_000


def test_many_parameters_are_cut_and_the_page_says_so(write):
    with pm.Model() as model:
        means = pm.Flat("mean", shape=210)
        y = np.random.default_rng(0).normal(size=420)
        pm.Normal("y", means[np.arange(420) % 210], pm.HalfFlat("sigma"), observed=y)
    text = words(write(models.quiet_fit(model), max_seconds=0))
    assert "Only 200 of 211 rows are shown." in text
    assert f"sigma {np.sqrt(np.mean((y[:210] - y[210:]) ** 2) / 4):.4f}" in text
    assert "Left out. There was not time within the limit of 0 seconds." in text


def test_a_profile_that_has_begun_stops_when_time_is_up(monkeypatch):
    fit, later = models.poisson_fit(), time.monotonic() + 2000
    with TimeBudget(1000, time.monotonic(), lambda remark: None).profiling(fit, 1, ""):
        monkeypatch.setattr(time, "monotonic", lambda: later)
        with pytest.raises(OutOfTime):
            ppmle.confint(fit, progressbar=False)
    check_deadline()  # Outside the block there is none.


def test_a_plot_that_fails_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "forest_of", lambda *arguments: 1 / 0)
    page = ppmle.report(models.poisson_fit(), path=tmp_path / "r.html", max_seconds=0).read_text(
        "utf-8"
    )
    assert "Left out. It failed with ZeroDivisionError" in page
    assert drawings(page)


def test_an_interrupted_report_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(provenance, "record", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ppmle.report(models.poisson_fit(), path=path, max_seconds=0)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


def test_the_seed_of_the_fit_is_stated(write):
    page = write(replace(models.poisson_fit(), random_seed=12), max_seconds=0)
    assert "Seed of the fit 12" in words(page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "nowhere/report.html"}, "no folder"),
        ({"var_names": "rte"}, "Did you mean 'rate'"),
        ({"max_seconds": -1}, "max_seconds"),
        ({"random_seed": "1"}, "random_seed"),
        ({"null": {"rte": 1}}, "rte"),
        ({"ci_prob": 95}, "ci_prob"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.report(models.poisson_fit(), **{"path": "report.html", **options})
    assert not list(tmp_path.iterdir())


def test_a_deterministic_of_the_comparison_is_plotted_too(own_page):
    assert 'alt="double: the MLE is 6.75 (1.41); the posterior median is 4.50' in own_page


@pytest.mark.filterwarnings("error:Glyph")
def test_labels_in_any_script_are_left_to_the_browsers_fonts(write):
    with pm.Model(coords={"item": ["価格", "मूल्य"]}) as model:
        pm.Poisson("y", pm.HalfFlat("rate", dims="item"), observed=[[3, 5], [4, 9]])
    page = write(ppmle.fit(model), max_seconds=0)
    drawn = "".join(ElementTree.tostring(d, "unicode") for d in drawings(page))
    assert "価格" in drawn and "मूल्य" in drawn and "Last Resort" not in drawn
