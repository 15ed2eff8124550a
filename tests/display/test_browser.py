"""The report as headless Chromium shows it, from local files."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import ppmle
from tests.display import models
from tests.models.priors import logit_model, logit_posterior, spector_data

# The narrowest phone, the text width of an A4 page, and a laptop.
WIDTHS = (320, 688, 1100)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files"
)

# The report allows no scripts, so it is measured from a page that frames it.
FRAME = """<!DOCTYPE html><meta charset="utf-8"><body>{frames}<pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({{contentDocument: page, width}}) => {{
    const all = selector => [...page.querySelectorAll(selector)];
    if (width == 688) for (const rule of page.styleSheets[0].cssRules)
      if (rule.media) rule.media.mediaText = rule.media.mediaText == "print" ? "all" : "not all";
    const shown = selector => all(selector).filter(x => x.checkVisibility()).length;
    const folded = all("details table, details img").length - shown("details table, details img");
    const screen = page.querySelector("#answer").getBoundingClientRect().bottom;
    all("details").forEach(x => x.open = true);
    const isWhole = x => {{
      const [box, ...more] = x.getClientRects(), room = x.closest(".table").getBoundingClientRect();
      return !more.length && box.left >= room.left - 1 && box.right <= room.right + 1;
    }};
    const right = selector => Math.max(...all(selector).map(x => x.getBoundingClientRect().right));
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      spill: right("table, img") - page.documentElement.clientWidth,
      images: all("img").map(x => [x.naturalWidth, x.alt]),
      priors: all("#numbers li").map(x => x.textContent.split(" ~ ")[0]),
      foreign: all("script, link, iframe, object, b, i").length,
      addresses: all("[src], [href]").map(x => (x.src || x.getAttribute("href")).slice(0, 5)),
      folded, screen,
      numbers: shown("td.number span"),
      cut: all("td.number span").filter(x => !isWhole(x)).map(x => x.textContent),
      pinned: all("th, td").filter(x => getComputedStyle(x).position != "static").length,
      cards: all("tbody tr").filter(x => getComputedStyle(x).display != "table-row").length,
      verdict: page.querySelector(".verdict").getBoundingClientRect().top,
      labels: all("th[scope=row]").map(x => x.textContent),
    }};
  }}));
</script>"""

NAMES = ["a_very_long_name_with_no_space_" * 4, "<b>bold</b>", models.AWKWARD[1], "価格"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    design, y, _ = spector_data()
    fit, posterior = (
        models.quiet_fit(logit_model(design, y, NAMES)),
        logit_posterior(design, y, NAMES),
    )
    ppmle.report(fit, posterior, path=folder / "report.html", progressbar=False, max_seconds=600)
    return folder


def chromium(folder, page, *options):
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [
        *FLAGS.split(),
        *["--no-sandbox"] * is_root,
        f"--user-data-dir={folder / page}.profile",
    ]
    command = [shutil.which("chromium"), *flags, *options, (folder / page).as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()


@pytest.fixture(scope="module")
def views(folder):
    frames = "".join(
        f'<iframe src="report.html" width="{w}" height="700"></iframe>' for w in WIDTHS
    )
    (folder / "frame.html").write_text(FRAME.format(frames=frames), encoding="utf-8")
    shown = re.search(r"<pre>(.*?)</pre>", chromium(folder, "frame.html", "--dump-dom"), re.S)[1]
    return dict(zip(WIDTHS, json.loads(html.unescape(shown)), strict=True))


@pytest.mark.parametrize("width", WIDTHS)
def test_the_page_never_scrolls_sideways_and_opens_on_the_verdict(views, width):
    assert views[width]["overflow"] <= 0
    assert views[width]["verdict"] < 400


@pytest.mark.parametrize("width", WIDTHS)
def test_no_table_or_image_is_cut_and_every_number_is_whole(views, width):
    assert views[width]["spill"] <= 0
    assert views[width]["numbers"] > 100
    assert (views[width]["cut"], views[width]["pinned"]) == ([], 0)


def test_on_a_laptop_the_answer_fits_one_screen_and_tables_are_tables(views):
    assert views[1100]["screen"] < 900
    assert views[1100]["cards"] == 0 < views[320]["cards"]


def test_the_details_are_folded_on_a_screen_and_printed_in_full(views):
    assert views[1100]["folded"] > 20
    assert views[688]["folded"] == 0


def test_every_image_loads_and_has_a_description(views):
    images = views[1100]["images"]
    assert len(images) > 12
    assert all(width > 0 and len(description) > 15 for width, description in images)


def test_the_page_refers_to_nothing_outside_itself(views):
    assert all(address == "data:" for address in views[1100]["addresses"])


def test_a_vectors_prior_is_written_once(views):
    assert views[1100]["priors"] == ["beta"]


def test_labels_are_shown_as_text(views):
    assert views[1100]["foreign"] == 0
    assert {f"beta[{name}]" for name in NAMES} <= set(views[1100]["labels"])


def test_the_page_prints_on_a_few_sheets(folder):
    chromium(folder, "report.html", f"--print-to-pdf={folder / 'report.pdf'}")
    sheets = re.findall(rb"/Type\s*/Page\b", (folder / "report.pdf").read_bytes())
    assert 5 <= len(sheets) <= 10
