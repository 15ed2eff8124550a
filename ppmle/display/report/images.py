"""Plots as SVG images, drawn without pyplot so that no window opens and no state is left."""

import base64
import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import Figure, Panel
from ppmle.display.report.blocks import Image, PageBlock

_PIXELS_PER_INCH = 88
# Matplotlib's stand-in for every glyph. It warns of each use, unless it is asked for by name.
_MEASURING_FONT = "Last Resort High-Efficiency"
_STYLE = {
    "axes.edgecolor": "0.4",
    "text.color": "0.1",
    # The browser sets the text, so that labels in any script find a font.
    "svg.fonttype": "none",
    "font.family": ["sans-serif", _MEASURING_FONT],
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.hashsalt": "ppmle",
}


def report_style() -> AbstractContextManager[None]:
    """The report looks the same whatever style the user has set, and that style comes back."""
    import matplotlib.style

    return matplotlib.style.context(["default", _STYLE])


def blank(inches: Sequence[float]) -> Figure:
    import matplotlib.figure

    return matplotlib.figure.Figure(figsize=(inches[0], inches[1]), layout="constrained")


def svg_image(figure: Figure, description: str) -> Image:
    buffer = io.BytesIO()
    silent = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", dpi=150, metadata=silent)
    width, height = (round(_PIXELS_PER_INCH * side) for side in figure.get_size_inches())
    svg = buffer.getvalue().replace(f", '{_MEASURING_FONT}'".encode(), b"")
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return Image(source, width, height, description)


def panel_block(
    caption: str, panels: Sequence[Panel], inches: Sequence[float], omissions: Sequence[str] = ()
) -> PageBlock:
    """An image for each panel, so that the page can lay them out to its width; and a legend."""
    images = []
    entries: dict[str, Any] = {}
    for panel in panels:
        figure = blank(inches)
        ax = figure.add_subplot()
        panel.draw(ax)
        canvas.tidy(ax)
        images.append(svg_image(figure, panel.description))
        entries |= canvas.legend_entries([ax])
    legend = _legend(entries) if entries else None
    return PageBlock(caption if panels else "", images=images, legend=legend, omissions=omissions)


def _legend(entries: Mapping[str, Any]) -> Image:
    figure = blank((4.7, 1.0))
    canvas.add_legend(figure, entries, "center")
    extent = figure.legends[0].get_window_extent()
    figure.set_size_inches(extent.width / figure.dpi + 0.05, extent.height / figure.dpi)
    return svg_image(figure, "Legend: " + "; ".join(entries))
