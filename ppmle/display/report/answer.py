"""The first screen: the leading estimates on the data alone and with the priors, and the priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ppmle.display.plots import canvas
from ppmle.display.plots.canvas import GUIDE, LITERAL, Figure
from ppmle.display.plots.forest import draw_intervals, span
from ppmle.display.report.blocks import Blocks, PageBlock, cut_note
from ppmle.display.report.contents import Contents
from ppmle.display.report.images import blank, svg_image
from ppmle.display.sources import DATA_ALONE, Results
from ppmle.display.tables import with_interval
from ppmle.fitting.result import Fit
from ppmle.inference.prediction.predictive_state import effect_names
from ppmle.model.labels import owner_of
from ppmle.model.priors import DeclaredPriors
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.posterior.verdict.figures import Located, with_priors, without_priors
from ppmle.text.numbers import Number, percent
from ppmle.text.table import Table, from_rows

_MOST_ROWS = 6
_MOST_BESIDE_CHOICES = 2  # With several priors each quantity takes a column, and few fit.
_MOST_STRIPS, _MOST_BARS = 4, 10  # The picture must fit on the first screen.
_MOST_PRIORS = 12
_MARK = "†"


@dataclass(frozen=True, eq=False)
class Estimate:
    """One quantity. Each series is an estimate and its two limits, on the data alone first.

    ``is_neutral`` says that the first is the neutral posterior's, as it then is in the verdict.
    """

    label: str
    null: float
    series: Mapping[str, Located]
    impacts: Sequence[str] = ()
    is_neutral: bool = False

    @property
    def cells(self) -> list[Number]:
        length = np.nanmin([np.inf, *(each.length or np.nan for each in self.series.values())])
        first, *rest = (with_interval(*each, length) for each in self.series.values())
        return [Number(first + _MARK * self.is_neutral), *rest]


def estimates_of(contents: Contents, positions: Sequence[int]) -> list[Estimate]:
    """These rows of the comparisons, or if there are none, these of the fit's elements."""
    results = contents.results
    if results.first is None:
        limits, nulls = contents.limits, contents.summary["null"].to_numpy()
        return [
            Estimate(e.label, nulls[k], {DATA_ALONE: Located(e.mle, *limits[k])})
            for k, e in ((k, contents.elements[k]) for k in positions)
        ]
    found = []
    for k in positions:
        rows = {results.plain_name(key): c.table.iloc[k] for key, c in results.comparisons.items()}
        own = contents.leader.table.iloc[k]
        alone, _ = without_priors(own)
        series = {DATA_ALONE: alone} | {name: with_priors(row) for name, row in rows.items()}
        impacts = [row["impact"] for row in rows.values()]
        is_neutral = bool(alone.centre == own["neutral_median"])
        found.append(Estimate(str(own.name), own["null"], series, impacts, is_neutral))
    return found


def footnotes(estimates: Sequence[Estimate]) -> list[str]:
    note = (
        f"{_MARK} The median and interval under neutral priors, which add nothing to the data. "
        "Here they differ from those of maximum likelihood."
    )
    return [note] * any(each.is_neutral for each in estimates)


def leading_estimates(contents: Contents) -> list[Estimate]:
    """Those that the verdict leads with; or of a fit alone, the most interesting in their order."""
    results = contents.results
    if results.first is None:
        return estimates_of(contents, contents.leading(_MOST_ROWS))
    most = _MOST_BESIDE_CHOICES if isinstance(results.compared, Comparisons) else _MOST_ROWS
    return estimates_of(contents, contents.chief_rows[:most])


def picture(estimates: Sequence[Estimate]) -> PageBlock:
    """A strip for each quantity, with an axis of its own."""
    bars = len(estimates[0].series)
    shown = estimates[: int(np.clip(_MOST_BARS // bars, 1, _MOST_STRIPS))]
    figure = blank((4.0, len(shown) * (0.66 + 0.19 * bars)))
    figure.set_layout_engine("constrained", h_pad=0.07)
    _draw_strips(figure, shown)
    words = "; ".join(
        f"{each.label}: " + ", ".join(map(" ".join, zip(each.series, each.cells, strict=True)))
        for each in shown
    )
    return PageBlock(images=[svg_image(figure, f"Estimates and intervals. {words}.")])


def numbers(contents: Contents, estimates: Sequence[Estimate]) -> Blocks:
    results = contents.results
    total = len(contents.elements if results.first is None else results.first.table)
    rest = f"{len(estimates)} of {total:,} quantities are here, and the rest under Details."
    table = (
        _choices_table(results.compared, estimates)
        if isinstance(results.compared, Comparisons)
        else estimates_table(results, estimates)
    )
    block = PageBlock(
        _meaning(contents),
        table,
        omissions=footnotes(estimates) + [rest] * (len(estimates) < total),
    )
    title = f"Estimates, with {percent(results.ci_prob)} intervals"
    return {title: block, **_priors(results)}


def estimates_table(results: Results, estimates: Sequence[Estimate]) -> Table:
    """A row for each quantity; and with several priors, for each of those."""
    if results.compared is None:
        return Table(from_rows(["Quantity", "Estimate"], ([e.label, *e.cells] for e in estimates)))
    if isinstance(results.compared, Comparison):
        header = ["Quantity", *estimates[0].series, "Impact"]
        return Table(from_rows(header, ([e.label, *e.cells, *e.impacts] for e in estimates)))
    rows = [
        [each.label, *cells]
        for each in estimates
        for cells in zip(each.series, each.cells, ["", *each.impacts], strict=True)
    ]
    return Table(from_rows(["Quantity", "Priors", "Estimate", "Impact"], rows))


def _meaning(contents: Contents) -> str:
    if contents.results.first is None:
        return f"Maximum likelihood estimates, with {contents.interval_name} intervals."
    return "Maximum likelihood on the data alone, the posterior median, and the priors' impact."


def _choices_table(several: Comparisons, estimates: Sequence[Estimate]) -> Table:
    """A row for each choice of priors, with those of its priors that the others do not all have."""
    shared = _shared_priors(list(several.values()))
    own = [
        "\n".join(f"{key} ~ {text}" for key, text in _written(each).items() if key not in shared)
        or ("as below" if each.prior_texts else "not known")
        for each in several.values()
    ]
    columns = [
        [DATA_ALONE, *several],
        ["", *own],
        *(each.cells for each in estimates),
        ["", *(each.impact for each in several.values())],
    ]
    header = ["Choice", "Priors", *(each.label for each in estimates), "Impact"]
    return Table(from_rows(header, zip(*columns, strict=True)))


def _written(comparison: Comparison) -> dict[str, str]:
    """The priors of whole variables, whose texts cover those of their elements."""
    texts, layout = comparison.prior_texts, comparison.fit.layout
    labels = {label for field in layout.fields if field.name in texts for label in field.labels}
    return {key: text for key, text in texts.items() if key in layout.slices or key not in labels}


def _shared_priors(comparisons: Sequence[Comparison]) -> dict[str, str]:
    """Those that are the same in every comparison whose priors are known."""
    first, *others = [_written(each) for each in comparisons if each.prior_texts] or [{}]
    return {k: text for k, text in first.items() if all(o.get(k) == text for o in others)}


def _priors(results: Results) -> Blocks:
    comparisons = list(results.comparisons.values())
    if not comparisons:
        return {}
    if not any(each.prior_texts for each in comparisons):
        return {"Priors": PageBlock(omissions=["The priors behind these draws are not known."])}
    shared = _shared_priors(comparisons)
    disputed = {label for each in comparisons for label in each.conflicts}
    leading = disputed | {name for each in comparisons for name in each.table["main_prior"]}

    def is_among(key: str, labels: set[str]) -> bool:
        return any(owner_of(label, [key]) for label in labels if isinstance(label, str))

    kept = set(sorted(shared, key=lambda key: not is_among(key, leading))[:_MOST_PRIORS])
    lines = [
        f"{key} ~ {text}" + " (the data conflict with it)" * is_among(key, disputed)
        for key, text in shared.items()
        if key in kept
    ]
    lines += _distributions_of_effects(results.fit)[:_MOST_PRIORS]
    block = PageBlock(bullets=lines, omissions=cut_note(len(kept), len(shared), "priors"))
    return {"Priors" if len(comparisons) == 1 else "Priors in every choice": block} if lines else {}


def _distributions_of_effects(fit: Fit) -> list[str]:
    if not (fit.latent and fit.has_model):
        return []
    problem, _ = fit.require_model("Printing it")
    declared, remark = DeclaredPriors(problem.graph, problem.space), "(used on the data alone too)"
    return [f"{name} ~ {declared.text(name)} {remark}" for name in effect_names(problem)]


def _draw_strips(figure: Figure, estimates: Sequence[Estimate]) -> None:
    for ax, each in zip(
        figure.subplots(len(estimates), squeeze=False)[:, 0], estimates, strict=True
    ):
        rows = np.array(list(each.series.values()), dtype=float)
        left, right = span(rows)
        # The null value is shown unless that would leave the intervals too small to see.
        if left - (right - left) < each.null < right + (right - left):
            left, right = span(np.append(rows, each.null))
            ax.axvline(each.null, color=GUIDE, linewidth=0.8, zorder=1)
        ax.set(xlim=(left, right), ylim=(len(rows) - 0.4, -0.6))
        for k in range(len(rows)):
            draw_intervals(ax, np.array([k], dtype=float), rows[[k]], k, explain=True)
        names = [canvas.wrapped(name, 18, 1) for name in each.series] * (len(rows) > 1)
        ax.set_yticks(range(len(names)), names, **LITERAL)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        title = canvas.wrapped(each.label, 28, 1)
        ax.set_title(title, loc="left", size=10.5, pad=3, **LITERAL)
        canvas.tidy(ax)
