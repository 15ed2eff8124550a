"""What a plot or a report shows: a fit, any posteriors, and the elements that were chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.inference.selection import Selected, select
from ppmle.inference.wald import critical_z
from ppmle.model.layout import Layout
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.draws import draws_of, sample_dataset
from ppmle.posterior.result import Comparison, Comparisons

type Source = Fit | Comparison | Comparisons


@dataclass(frozen=True)
class Element:
    """One number of a variable. ``lower`` and ``upper`` are the ends of its range."""

    label: str
    name: str
    position: int
    mle: float
    se: float
    lower: float
    upper: float
    is_parameter: bool

    @property
    def is_fixed(self) -> bool:
        return self.se == 0


@dataclass(frozen=True, eq=False)
class Sides:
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
        names = dict.fromkeys(element.name for element in elements)
        found = {}
        for key, comparison in self.comparisons.items():
            whole = {name: _draws(comparison, name) for name in names}
            found[key] = [whole[e.name][..., e.position].ravel() for e in elements]
        return found


def sides_of(
    source: Source, idata: Any = None, ci_prob: float | None = None, **options: Any
) -> Sides:
    """Nothing is sampled here: without ``idata``, a fit stands alone."""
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
            return Sides(source, None, level)
        idata = compare_posterior(source, idata, ci_prob=level, **options)
    if not _is_same(source, idata.fit):
        raise ModelError("This comparison was made from another fit. Pass it without the fit.")
    level = (idata if isinstance(idata, Comparison) else next(iter(idata.values()))).ci_prob
    if ci_prob not in (None, level):
        raise ModelError(
            f"This comparison was made with ci_prob={level:g}. Give ci_prob={ci_prob!r} to "
            "compare_posterior instead."
        )
    return Sides(source, idata, level)


def elements_of(chosen: Sequence[Selected]) -> list[Element]:
    return [
        Element(label, part.field.name, int(position), *map(float, numbers), part.is_parameter)  # type: ignore[call-arg, arg-type]
        for part in chosen
        for label, position, *numbers in zip(
            part.field.labels,
            part.positions,
            part.estimates.value,
            part.estimates.se,
            part.lower,
            part.upper,
            strict=True,
        )
    ]


def _draws(comparison: Comparison, name: str) -> np.ndarray:
    [whole] = select(comparison.fit, name)
    posterior = comparison.draws if name in comparison.draws else sample_dataset(comparison.idata)
    return draws_of(posterior, Layout((whole.field,)))


def _is_same(fit: Fit, other: Fit) -> bool:
    ours, theirs = ([*f.estimates.value, *f.estimates.se, f.loglik] for f in (fit, other))
    return fit.layout.labels == other.layout.labels and np.allclose(ours, theirs, 1e-6, 0, True)
