"""What a plot or a report shows: a fit, any posteriors, and the elements that were chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import critical_z
from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import select
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.kinds import IntervalKind
from ppmle.model.layout import Field, Layout
from ppmle.model.space import Space
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.draws.reading import draws_of, sample_dataset
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.problem.functions.quantity import Quantity
from ppmle.text.numbers import percent

type Source = Fit | Comparison | Comparisons

DATA_ALONE = "Data alone"
_SAME_ESTIMATE = 1e-6  # Two estimates this close, relative to their size, come from the same fit.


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

    @property
    def first(self) -> Comparison | None:
        """The first comparison. Several have the same rows, and the same likelihood intervals."""
        return next(iter(self.comparisons.values()), None)

    def known_limits(self, kind: IntervalKind) -> dict[str, Vector]:
        """By label, the intervals of this kind that a comparison has worked out already."""
        first = self.first
        if first is None or first.ci_kind != kind.name or not first.table.index.is_unique:
            return {}
        ends = first.table[["mle_lower", "mle_upper"]]
        return dict(zip(ends.index, ends.to_numpy(), strict=True))

    def series_name(self, posterior: str) -> str:
        """What a legend calls a posterior's medians and intervals."""
        is_alone = isinstance(self.compared, Comparison)
        return f"{posterior} median, {percent(self.ci_prob)}" if is_alone else posterior

    def plain_name(self, posterior: str) -> str:
        """What a report calls a posterior, beside ``DATA_ALONE``."""
        is_alone = isinstance(self.compared, Comparison)
        return "With your priors" if is_alone else posterior.removeprefix("posterior: ")

    def draws(self, elements: Sequence[Quantity]) -> dict[str, list[Vector]]:
        """For each posterior, the draws of each element, with the chains end to end."""
        variables: dict[Field, list[Quantity]] = {}
        for element in elements:
            variables.setdefault(element.variable, []).append(element)
        found = {}
        for key, comparison in self.comparisons.items():
            columns: dict[Quantity, Vector] = {}
            for some in variables.values():
                columns |= zip(some, _draws(comparison, some).reshape(-1, len(some)).T, strict=True)
            found[key] = [columns[element] for element in elements]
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
        critical_z(level)  # Refuses a level that is no probability.
        if idata is None:
            return Results(source, None, level)
        idata = compare_posterior(source, idata, ci_prob=level, **options)
    if not _is_same_fit(source, idata.fit):
        raise ModelError("This comparison was made from another fit. Pass it without the fit.")
    level = (idata if isinstance(idata, Comparison) else next(iter(idata.values()))).ci_prob
    if ci_prob not in (None, level):
        raise ModelError(
            f"This comparison was made with ci_prob={level:g}. Give ci_prob={ci_prob!r} to "
            "compare_posterior instead."
        )
    return Results(source, idata, level)


def _draws(comparison: Comparison, elements: Sequence[Quantity]) -> Array:
    """The draws of some elements of one variable, with axes (chain, draw, element).

    The comparison has those of all the parameters, and of whatever else it tabulates. Any other
    Deterministic may have been stored by the sampler.
    """
    variable, compared = elements[0].variable, comparison.draws
    name, labels = variable.name, [element.label for element in elements]
    positions = np.concatenate([element.positions for element in elements])
    if elements[0].is_parameter:
        return draws_of(compared, Layout((variable,)))[..., positions]

    def is_same(mle: ArrayLike) -> bool:
        """Something of the same name is another quantity if its estimate differs."""
        return np.allclose(mle, [e.mle for e in elements], _SAME_ESTIMATE, 0, equal_nan=True)

    tabulated = comparison.table["mle"].groupby(level=0).first()
    if name in compared and is_same(tabulated.reindex(labels)):
        field = Field.of_array(compared[name].isel(chain=0, draw=0))
        places = {label: k for k, label in enumerate(field.labels)}
        if set(labels) <= set(places):
            return draws_of(compared, Layout((field,)))[..., [places[label] for label in labels]]
    if name in (posterior := sample_dataset(comparison.idata)):
        own = select(comparison.fit, name)
        if own.size == variable.size and is_same(own.mle[positions]):
            return draws_of(posterior, own.layout)[..., positions]
    raise ModelError(f"There are no draws of {name}: name it in compare_posterior's var_names.")


def median_and_interval(draws: Array, ci_prob: float) -> Array:
    """Over the first axis. The median and the two limits lie along the last axis of the result."""
    return np.quantile(draws, [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0).T


def sampled_points(comparison: Comparison, space: Space, most: int) -> Matrix:
    """Evenly spaced draws as coordinates, with NaN for any variable that the posterior lacks."""
    posterior = sample_dataset(comparison.idata)
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    kept = np.unique(np.linspace(0, count - 1, most).astype(int))
    parts = [
        draws_of(posterior, Layout((field,))).reshape(count, -1)[kept]
        if field.name in posterior
        else np.full((kept.size, field.size), np.nan)
        for field in space.layout.fields
    ]
    natural, is_plain = np.hstack(parts), all(p.is_plain for p in space.parameters)
    return natural if is_plain else np.array(list(map(space.coordinates, natural)))


def _is_same_fit(fit: Fit, other: Fit) -> bool:
    ours, theirs = ([*f.estimates.value, *f.estimates.se, f.loglik] for f in (fit, other))
    has_same_labels = fit.layout.labels == other.layout.labels
    return has_same_labels and np.allclose(ours, theirs, _SAME_ESTIMATE, 0, equal_nan=True)
