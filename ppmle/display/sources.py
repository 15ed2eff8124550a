"""What a plot or a report shows: a fit, any posteriors, and the elements that were chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, Selected, VarNames, layout_of, select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.wald import critical_z
from ppmle.model.layout import Field, Layout
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.draws.reading import draws_of, sample_dataset
from ppmle.posterior.result import Comparison, Comparisons

type Source = Fit | Comparison | Comparisons

# Two estimates this close, relative to their size, come from the same fit.
_SAME_ESTIMATE = 1e-6


@dataclass(frozen=True, eq=False)
class Element:
    """One number of a chosen variable: the one at ``index`` in ``part``.

    ``query`` holds the arguments that pick it alone in ``profile`` or ``confint``.
    """

    label: str
    mle: float
    se: float
    part: Selected
    index: int
    query: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.part.field.name

    @property
    def bounds(self) -> tuple[float, float]:
        return self.part.lower[self.index], self.part.upper[self.index]

    @property
    def covariance_factor(self) -> Vector:
        """The product of two elements' factors is their covariance."""
        return self.part.estimates.root[self.index]

    @property
    def is_fixed(self) -> bool:
        return self.se == 0


@dataclass(frozen=True, eq=False)
class Results:
    """A fit, and the result of ``compare_posterior`` if there is a posterior."""

    fit: Fit
    compared: Comparison | Comparisons | None
    ci_prob: float

    @property
    def comparisons(self) -> Mapping[str, Comparison]:
        """Each comparison under the name that a legend gives it."""
        if isinstance(self.compared, Comparisons):
            return {f"posterior: {name}": member for name, member in self.compared.items()}
        return {} if self.compared is None else {"posterior": self.compared}

    def draws(self, elements: Sequence[Element]) -> dict[str, list[Vector]]:
        """For each posterior, the draws of each element, with the chains end to end."""
        parts = dict.fromkeys(element.part for element in elements)
        found = {}
        for key, comparison in self.comparisons.items():
            blocks = {part: _draws(comparison, part) for part in parts}
            found[key] = [blocks[e.part][..., e.index].ravel() for e in elements]
        return found


def results_of(
    source: Source, idata: Any = None, ci_prob: float | None = None, **options: Any
) -> Results:
    """Without ``idata``, a fit stands alone. The options are those of ``compare_posterior``."""
    if isinstance(source, Comparison | Comparisons) and idata is None:
        source, idata = source.fit, source
    if not isinstance(source, Fit):
        raise ModelError(
            "The first argument must be the result of ppmle.fit, or that of compare_posterior "
            f"alone, not {type(source).__name__}."
        )
    if not isinstance(idata, Comparison | Comparisons):
        level = 0.95 if ci_prob is None else ci_prob
        critical_z(level)
        if idata is None:
            return Results(source, None, level)
        idata = compare_posterior(source, idata, ci_prob=level, **options)
    if not _is_same(source, idata.fit):
        raise ModelError("This comparison was made from another fit. Pass it without the fit.")
    level = (idata if isinstance(idata, Comparison) else next(iter(idata.values()))).ci_prob
    if ci_prob not in (None, level):
        raise ModelError(
            f"This comparison was made with ci_prob={level:g}. Give ci_prob={ci_prob!r} to "
            "compare_posterior instead."
        )
    return Results(source, idata, level)


def choose(
    fit: Fit,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
) -> list[Element]:
    elements = []
    for part in select(fit, var_names, filter_vars=filter_vars, coords=coords):
        field, found = part.field, part.estimates
        function = _function_called(field.name, var_names)
        rows = zip(field.labels, found.value, found.se, product(*field.coords), strict=True)
        for index, (label, mle, se, cell) in enumerate(rows):
            query: dict[str, Any] = {"var_names": label}
            if function is not None:
                at = {dim: [value] for dim, value in zip(field.dims, cell, strict=True)}
                query = {"var_names": {field.name: function}, "coords": at}
            elements.append(Element(label, mle, se, part, index, query))
    return elements


def layout_for(elements: Sequence[Element]) -> Layout:
    return layout_of(list(dict.fromkeys(element.part for element in elements)))


def _function_called(name: str, var_names: VarNames) -> Any:
    for item in var_names if isinstance(var_names, list | tuple) else [var_names]:
        if isinstance(item, Mapping) and name in item:
            return item[name]
        if callable(item) and not hasattr(item, "name"):
            raise ModelError('var_names: give each function a name, as in {"ratio": function}.')
    return None


def _draws(comparison: Comparison, part: Selected) -> Array:
    """The comparison has all the parameters, and whatever else it was asked to tabulate."""
    name, held = part.field.name, comparison.draws
    # A row of the same name is another quantity if its estimate differs.
    mle = comparison.table["mle"].groupby(level=0).first().reindex(part.field.labels)
    is_tabulated = np.allclose(mle, part.estimates.value, _SAME_ESTIMATE, 0, equal_nan=True)
    if name in held and is_tabulated and not part.is_parameter:
        field = Field.of_array(held[name].isel(chain=0, draw=0))
        places = {label: k for k, label in enumerate(field.labels)}
        if set(part.field.labels) <= set(places):
            return draws_of(held, Layout((field,)))[..., [places[x] for x in part.field.labels]]
    posterior = held if part.is_parameter else sample_dataset(comparison.idata)
    if name not in posterior:
        raise ModelError(f"There are no draws of {name}: name it in compare_posterior's var_names.")
    return draws_of(posterior, layout_of(select(comparison.fit, name)))[..., part.positions]


def latent_errors(fit: Fit, name: str) -> Vector:
    return np.ravel(fit.latent_se.get(name, np.nan * fit.latent[name]))


def _is_same(fit: Fit, other: Fit) -> bool:
    ours, theirs = ([*f.estimates.value, *f.estimates.se, f.loglik] for f in (fit, other))
    has_same_labels = fit.layout.labels == other.layout.labels
    return has_same_labels and np.allclose(ours, theirs, _SAME_ESTIMATE, 0, equal_nan=True)
