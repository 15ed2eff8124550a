"""The ``bounds=`` argument, which replaces the support that a prior gave."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.errors import ModelError
from ppmle.model.layout import Field, Layout
from ppmle.model.support import charts
from ppmle.text.wording import listing


class BoundsArgument:
    """``{name or label: (lower, upper)}``, where None means no bound."""

    def __init__(self, bounds: Mapping[Any, Any], fields: Sequence[Field]) -> None:
        if not isinstance(bounds, Mapping):
            raise ModelError(f"bounds takes a dict from names to (lower, upper), not {bounds!r}.")
        layout = Layout(tuple(fields))
        sides: tuple[dict, dict] = ({}, {})
        for key, pair in bounds.items():
            if not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
                raise ModelError(f"bounds: {key} needs a pair (lower, upper), not {pair!r}.")
            for side, value, absent in zip(sides, pair, (-np.inf, np.inf), strict=True):
                side[key] = absent if value is None else value
        lower, upper = (layout.fill(np.full(layout.size, np.nan), s, "bounds") for s in sides)
        if (empty := np.flatnonzero(lower >= upper)).size:
            raise ModelError(
                f"bounds: the lower bound of {listing(layout.labels[k] for k in empty)} is not "
                "below the upper. To hold a parameter at one value, use fixed=."
            )
        self._lower, self._upper = layout.split(lower), layout.split(upper)

    def apply(self, field: Field, chart: charts.Chart) -> charts.Chart:
        lower, upper = self._lower[field.name], self._upper[field.name]
        given = ~np.isnan(lower)
        if not given.any():
            return chart
        if isinstance(chart, charts.Interval):
            kind = charts.Integers if isinstance(chart, charts.Integers) else charts.Interval
            return kind(np.where(given, lower, chart.lower), np.where(given, upper, chart.upper))
        if isinstance(chart, charts.MovingInterval) and given.all():
            return charts.Interval(lower, upper)
        is_uniform = given.all() and np.unique(lower).size == np.unique(upper).size == 1
        if isinstance(chart, charts.Ordered) and is_uniform:
            return replace(chart, lower=float(lower.max()), upper=float(upper.max()))
        raise ModelError(
            f"bounds: the elements of {field.name} are tied to each other or to other parameters, "
            "so they cannot be bounded one by one. Use constraints= for that."
        )
