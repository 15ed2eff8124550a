"""What all plots share: colours, literal text, grids of panels and ArviZ's ``PlotCollection``."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from ppmle.arguments import checked_count
from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.model.layout import Layout
from ppmle.text.escaping import one_line

if TYPE_CHECKING:
    import arviz_plots
    import matplotlib.axes
    import matplotlib.figure

# An alias is evaluated only on demand, so these libraries are not imported before a plot is drawn.
type Axes = matplotlib.axes.Axes
type Figure = matplotlib.figure.Figure
type PlotCollection = arviz_plots.PlotCollection
type FigureKwargs = Mapping[str, Any] | None

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_SAFE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00")
# The grey of reference lines and bands.
GUIDE = "0.55"
DATA = "0.25"  # The grey of observations under coloured curves.
PANEL_INCHES = (3.3, 2.5)
# An axis whose span is outside this range has long tick labels, so it gets one tick fewer.
_NARROW_AXIS, _WIDE_AXIS = 0.02, 2e4
# Matplotlib would read a user's $ and \ as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class Panel(NamedTuple):
    """One pair of axes: how to draw it, and what it shows in words."""

    draw: Callable[[Axes], None]
    description: str


def palette() -> Sequence[Any]:
    """The style's colours, unless they are Matplotlib's, whose red and green many confuse."""
    from matplotlib import rcParams, rcParamsDefault

    current, default = (
        rc["axes.prop_cycle"].by_key().get("color", []) for rc in (rcParams, rcParamsDefault)
    )
    return _SAFE_COLOURS if current == default or len(current) < 2 else current


def likelihood_colour() -> Any:
    return palette()[1]


def posterior_colour(k: int = 0) -> Any:
    """The first is ArviZ's own for a posterior. Lines and markers differ as well as colours."""
    first, _, *rest = palette()
    return [first, *rest][k % (1 + len(rest))]


def posterior_marker(k: int) -> str:
    return "sD^vPX"[k % 6]


def text_colour() -> str:
    """The style's colour for text, which may be light on a dark ground."""
    from matplotlib import rcParams

    return rcParams["text.color"]


def text_scale() -> float:
    """How much larger the style's lettering is than Matplotlib's own. Figures grow with it."""
    from matplotlib import rcParams
    from matplotlib.font_manager import FontProperties

    return FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points() / 10


def wrapped(label: str, width: int = 30, most: int = 3) -> str:
    """A label in at most ``most`` lines. A longer one keeps its end, where labels often differ."""
    text, lines = one_line(label), [""]
    for piece in re.findall(rf"[^\W_]{{1,{width - 1}}}[\W_]?|.", text):
        if len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    if len(lines) > most:
        start = "".join(lines[most - 1 :])[: width // 3]
        lines[most - 1 :] = [f"{start}…{text[len(start) + 1 - width :]}"]
    return "\n".join(line.strip() for line in lines)


def name_panel(ax: Axes, title: str = "", x: str = "", y: str = "", title_width: int = 30) -> None:
    ax.set_title(wrapped(title, title_width), size=11 * text_scale(), **LITERAL)
    ax.set_xlabel(wrapped(x, 36), **LITERAL)
    ax.set_ylabel(wrapped(y, 28), **LITERAL)


def empty_panel(label: str, reason: str) -> Panel:
    """A panel that says why it has no curve."""

    def draw(ax: Axes) -> None:
        ax.text(0.5, 0.5, textwrap.fill(reason, 32), ha="center", va="center", **LITERAL)
        ax.set(xticks=[], yticks=[])
        name_panel(ax, label)

    return Panel(draw, f"{label}: {reason}.")


def corner_note(ax: Axes, text: str, side: str) -> None:
    x = {"left": 0.03, "center": 0.5, "right": 0.98}[side]
    ax.text(x, 0.99, text, ha=side, va="top", size=8.5 * text_scale(), transform=ax.transAxes)


def tidy(ax: Axes, ticks: int = 5) -> None:
    """Drop two spines, and use few ticks, with no exponent unless their numbers are extreme."""
    from matplotlib.ticker import AutoLocator, ScalarFormatter

    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        locator, formatter = axis.get_major_locator(), axis.get_major_formatter()
        if isinstance(locator, AutoLocator) and isinstance(formatter, ScalarFormatter):
            low, high = axis.get_view_interval()
            is_crowded = axis is ax.xaxis and not _NARROW_AXIS < abs(high - low) < _WIDE_AXIS
            locator.set_params(nbins=ticks - is_crowded)
            formatter.set_powerlimits((-4, 6))


def log_x_axis(ax: Axes, values: Vector) -> None:
    """A logarithmic axis for these values, with ticks that are plain numbers and not powers."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    decades = np.log10(values.max() / values.min())
    multiples = (1.0,) if decades > 2.5 else (1.0, 3.0) if decades > 1.5 else (1.0, 2.0, 5.0)
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=multiples, numticks=8))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def legend_entries(axes: Iterable[Axes]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for ax in axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            found.setdefault(label, handle)
    return found


def add_legend(
    figure: Figure, entries: Mapping[str, Any], loc: str = "outside lower center"
) -> None:
    """A legend for the whole figure, in as many columns as fit across it."""
    if not entries:
        return
    labels = [wrapped(label, 36, 2) for label in entries]
    # In inches: the handle, and then each letter.
    widths = [0.55 + 0.068 * max(map(len, label.splitlines())) for label in labels]
    room = figure.get_figwidth() / text_scale()
    columns = next(
        count
        for count in range(len(labels), 0, -1)
        if count == 1 or sum(part.max() for part in np.array_split(widths, count)) <= room
    )
    options: dict[str, Any] = {"loc": loc, "fontsize": 9.5 * text_scale(), "columnspacing": 1.2}
    legend = figure.legend(entries.values(), labels, ncols=columns, frameon=False, **options)
    for text in legend.get_texts():
        text.set(**LITERAL)


def new_figure(inches: Sequence[float], figure_kwargs: FigureKwargs) -> Figure:
    """A figure that pyplot manages, so that a notebook or ``show`` displays it."""
    from matplotlib import pyplot
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    engine = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06)
    defaults = {"figsize": text_scale() * np.array(inches), "layout": engine}
    return pyplot.figure(**{**defaults, **(figure_kwargs or {})})


def check_count(count: int) -> None:
    """Refuse more panels than ArviZ would draw, before the work of filling them."""
    from arviz_base import rcParams

    most = rcParams["plot.max_subplots"]
    if not count:
        raise ModelError("var_names and coords leave nothing to plot.")
    if most is not None and count > most:
        raise ModelError(
            f"This would draw {count:,} panels, and ArviZ's rcParams['plot.max_subplots'] is "
            f"{most}. Choose fewer with var_names= or coords=, or raise that limit."
        )


def grid(
    panels: Sequence[Panel],
    columns: int,
    figure_kwargs: FigureKwargs,
    inches: Sequence[float] = PANEL_INCHES,
    enlarge: bool = True,
) -> Figure:
    """A figure of panels of this size each, with one legend. ``enlarge`` is for a lone panel."""
    checked_count("col_wrap", columns)
    rows = ceil(len(panels) / columns)
    columns = min(columns, len(panels)) if rows > 2 else ceil(len(panels) / rows)
    alone = 1.4 if enlarge and len(panels) == 1 else 1.0
    size = (alone * columns * inches[0], alone * rows * inches[1] + 0.4)
    figure = new_figure(size, figure_kwargs)
    cells = figure.add_gridspec(rows, columns)
    for k, panel in enumerate(panels):
        ax = figure.add_subplot(cells[k])
        panel.draw(ax)
        tidy(ax)
    add_legend(figure, legend_entries(figure.axes))
    return figure


def collection(figure: Figure, data: xr.Dataset, layout: Layout | None = None) -> PlotCollection:
    """The figure as ArviZ returns one. With a layout, its axes go by variable and coords."""
    from ppmle.display.plots.collection import PlotCollection as Displayed

    axes = np.array(figure.axes, dtype=object)
    viz = xr.DataTree(xr.Dataset({"figure": np.array(figure, dtype=object)}))
    if layout is None:
        viz["plot"] = xr.DataArray(axes, {"panel": np.arange(axes.size)}, "panel")
    else:
        viz["plot"] = xr.DataTree(layout.dataset(axes))
    return Displayed(data, viz, backend="matplotlib")
