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

# The narrowest phone, the text width of an A4 page, and a desktop.
WIDTHS = (320, 688, 1280)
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
    const right = selector => Math.max(...all(selector).map(x => x.getBoundingClientRect().right));
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      spill: right("table, img") - page.documentElement.clientWidth,
      images: all("img").map(x => [x.naturalWidth, x.alt]),
      foreign: all("script, link, iframe, object, b, i").length,
      addresses: all("[src], [href]").map(x => (x.src || x.getAttribute("href")).slice(0, 5)),
      lost: all("nav a").filter(a => !page.querySelector(a.hash)).length,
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


def test_no_table_or_image_runs_off_the_printed_page(views):
    assert views[688]["spill"] <= 0


def test_every_image_loads_and_has_a_description(views):
    images = views[1280]["images"]
    assert len(images) > 12
    assert all(width > 0 and len(description) > 15 for width, description in images)


def test_the_page_refers_to_nothing_outside_itself(views):
    assert all(address == "data:" or address[0] == "#" for address in views[1280]["addresses"])
    assert views[1280]["lost"] == 0


def test_labels_are_shown_as_text(views):
    assert views[1280]["foreign"] == 0
    assert {f"beta[{name}]" for name in NAMES} <= set(views[1280]["labels"])


def test_the_page_prints_on_a_few_sheets(folder):
    chromium(folder, "report.html", f"--print-to-pdf={folder / 'report.pdf'}")
    sheets = re.findall(rb"/Type\s*/Page\b", (folder / "report.pdf").read_bytes())
    assert 3 <= len(sheets) <= 9
