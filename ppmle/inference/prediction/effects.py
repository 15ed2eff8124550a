"""Average marginal effects and contrasts, with delta-method errors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ppmle.arrays import Array, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.fitting.weights import observation_weights
from ppmle.inference.prediction.scenario import Names, Scenario, Target
from ppmle.inference.wald import critical_z
from ppmle.model.layout import Field, Layout
from ppmle.model.response.declared import observed_rows
from ppmle.model.response.new_data import container, containers, is_index, predictors_of

# The step of a slope, as a share of the predictor's spread.
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class _Change:
    """Two sets of values for one ``pm.Data``, and the distance between them in each row."""

    label: str
    kind: str
    name: str
    before: Array
    after: Array
    distance: float = 1.0


class _AverageDifference:
    """The weighted mean over the first axis of the difference between two targets."""

    def __init__(self, before: Target, after: Target, shares: Vector, distance: float) -> None:
        self._before, self._after = before.mean, after.mean
        self._shares, self._used = shares[shares > 0] / distance, shares > 0

    def value(self, x: Vector) -> Vector:
        return self._averaged((self._after.value(x) - self._before.value(x))[:, None])[:, 0]

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self._averaged(
            self._after.jacobian(x, directions) - self._before.jacobian(x, directions)
        )

    def _averaged(self, cells: Matrix) -> Matrix:
        rows = cells.reshape(self._used.size, len(cells) // self._used.size, cells.shape[1])
        return np.tensordot(self._shares, rows[self._used], 1)


def marginal_effects(
    fit: Fit,
    var_names: Names = None,
    *,
    contrasts: Mapping[str, tuple[float, float]] | None = None,
    of: str | None = None,
    data: Any = None,
    new_groups: bool | Names = False,
    ci_prob: float = 0.95,
    censored: bool | None = None,
) -> pd.DataFrame:
    """How the mean response changes with each predictor, averaged over the rows.

    A predictor of zeros and ones gets the contrast of 1 with 0, codes that index a parameter get
    the contrast of each with the first, and any other predictor gets the slope.

    Args:
        fit: The fit. Its covariance and its weights are used.
        var_names: Names of ``pm.Data``, or columns of one such as ``"X[age]"``. By default, all
            that have a value for each row, unless there are ``contrasts``.
        contrasts: ``{name: (a, b)}`` for the change when every row goes from a to b.
        of: The observed variable or Deterministic that responds, if there is more than one.
        data: New values of ``pm.Data`` to average over, as for ``predict``.
        new_groups: True averages over the distribution of the random effects, as for ``predict``.
        ci_prob: The level of the Wald intervals.
        censored: Whether a ``pm.Censored`` response keeps its limits, as for ``predict``.

    Returns:
        A row for each effect, and for each category of a categorical response.
    """
    z = critical_z(ci_prob)
    scenario = partial(Scenario, fit, "Marginal effects", censored=censored, new_groups=new_groups)
    base = scenario(data)
    name, *others = base.names(of)
    if others:
        raise ModelError("The model has several observed variables: choose one with of=.")
    field = base.target(name).field
    shares = _shares(base, name, field)
    held = {key: base.graph.data[variable] for key, variable in containers(base.graph).items()}
    held = {
        key: v
        for key, v in held.items()
        if v is not base.fitted.data[container(base.fitted, key, "")]
    }
    cells = Field("", field.dims[1:], field.coords[1:]).labels
    tables = []
    idle = _codes_of_new_groups(base, name, scenario, held) if new_groups else set()
    for change in _changes(base, name, field, var_names, contrasts, idle):
        ends = [
            scenario(held | {change.name: values}).target(name)
            for values in (change.before, change.after)
        ]
        found = base.vantage.estimates(
            _AverageDifference(ends[0], ends[1], shares, change.distance)
        )
        index = [change.label + (f" on {name}{cell}" if cell else "") for cell in cells]
        tables.append(
            pd.DataFrame({"effect": found.value, "se": found.se, "kind": change.kind}, index)
        )
    table = pd.concat(tables)
    level, ratio = f"wald{100 * ci_prob:g}", table["effect"] / table["se"].where(table["se"] > 0)
    limits = {
        f"{level}_{end}": table["effect"] + s * z * table["se"]
        for end, s in (("lb", -1), ("ub", 1))
    }
    return table[["effect", "se"]].assign(
        **limits, z=ratio, p=2 * ndtr(-ratio.abs()), kind=table["kind"]
    )


def _codes_of_new_groups(
    base: Scenario, name: str, scenario: Callable[[dict], Scenario], held: dict[str, Array]
) -> set[str]:
    """The codes that no longer matter once the effects that they pick are averaged over."""
    x, idle = base.vantage.point, set()
    mean = base.target(name).mean.value(x)
    for key, variable in containers(base.fitted).items():
        if is_index(base.fitted, variable):
            unseen = base.graph.data[variable] + np.max(base.fitted.data[variable]) + 1
            with suppress(ModelError):
                moved = scenario(held | {key: unseen}).target(name).mean.value(x)
                idle |= {key} if np.allclose(moved, mean, rtol=1e-6, atol=0) else set()
    return idle


def _shares(base: Scenario, name: str, field: Field) -> Vector:
    """Each row's share of the average. At the fitted data, rows count as they did in the fit."""
    graph, count = base.fitted, field.shape[0] if field.shape else 1
    terms = [base.terms[name]] if name in base.terms else list(base.terms.values())
    rows = observed_rows(graph, terms[0])
    is_as_fitted = len(terms) == 1 and rows.shape[:1] == (count,) and not _is_resampled(base, count)
    if not is_as_fitted:
        return np.full(count, 1 / count)
    counts = 1.0 * rows
    if (weights := base.problem.options.get("weights")) is not None:
        start = sum(
            t.n_rows for t in list(base.terms.values())[: list(base.terms.values()).index(terms[0])]
        )
        counts[rows] = observation_weights(graph, weights)[start : start + terms[0].n_rows]
    return counts.reshape(count, -1).sum(axis=1) / counts.sum()


def _is_resampled(base: Scenario, count: int) -> bool:
    """Whether the new data are other rows, rather than the fitted ones with some values set."""
    changed = (a for v, a in base.graph.data.items() if a is not base.fitted.data[v])
    return any(np.shape(a)[:1] == (count,) and (a != a[0]).any() for a in changed)


def _changes(
    base: Scenario,
    name: str,
    field: Field,
    var_names: Names,
    contrasts: Mapping | None,
    idle: set[str],
) -> Iterator[_Change]:
    graph = base.graph
    reaching = predictors_of(base.fitted, base.terms.get(name) or name)
    keys = [var_names] if isinstance(var_names, str) else list(var_names or ())
    if is_default := not keys and not contrasts:
        keys = [
            k
            for k in reaching
            if k not in idle
            and np.shape(graph.data[container(graph, k, "")])[:1] == field.shape[:1]
        ]
        if not keys:
            raise ModelError(
                f"No pm.Data has a value for each row of {name}. A predictor that was given as a "
                "plain array cannot be changed: declare it with pm.Data."
            )
    for key, pair in [*((key, None) for key in keys), *(contrasts or {}).items()]:
        owner, columns = _columns(base, getattr(key, "name", key))
        if owner not in reaching:
            raise ModelError(f"{name} does not depend on the pm.Data {owner}.")
        values = np.asarray(graph.data[container(graph, owner, "")], dtype=float)
        for label, column in columns.items():
            seen = _column(base.fitted.data[container(graph, owner, "")], column)
            if is_default and not (np.isfinite(seen).all() and np.ptp(seen) > 0):
                continue
            pairs = _pairs(base, owner, seen) if pair is None else [_checked(label, pair)]
            for a, b in pairs:
                kind = f"{b:g} - {a:g}"
                shown = f"{label}: {kind}" if len(pairs) > 1 or (pair and keys) else label
                yield _Change(shown, kind, owner, _set(values, column, a), _set(values, column, b))
            if not pairs:
                step, here = _step(seen), _column(values, column)
                moved = (_set(values, column, here + sense * step) for sense in (-1, 1))
                yield _Change(label, "slope", owner, next(moved), next(moved), 2 * step)


def _columns(base: Scenario, key: str) -> tuple[str, dict[str, int]]:
    """The ``pm.Data`` that a name or label belongs to, and the columns that it picks."""
    known = containers(base.fitted)
    owner = key if key in known else next((n for n in known if str(key).startswith(f"{n}[")), key)
    whole = base.fitted.field(
        owner, np.shape(base.fitted.data[container(base.fitted, owner, "var_names")])
    )
    layout = Layout((Field(owner, whole.dims[1:], whole.coords[1:]),))
    try:
        return owner, {layout.labels[k]: int(k) for k in layout.locate(key)}
    except ModelError as error:
        raise ModelError(str(error).replace("parameter", "predictor")) from None


def _pairs(base: Scenario, owner: str, seen: Array) -> Sequence[tuple[float, float]]:
    """The contrasts that suit a predictor; none where a slope does."""
    levels = np.unique(seen)
    if is_index(base.fitted, container(base.fitted, owner, "")) or np.array_equal(levels, [0, 1]):
        return [(levels[0], level) for level in levels[1:] if levels.size > 1] or [(levels[0],) * 2]
    return []


def _step(seen: Array) -> float:
    """Small beside the spread, and never across zero, where a logarithm may be taken."""
    step = _STEP * float(np.std(seen) or np.abs(seen).max() or 1.0)
    return min(step, 1e-3 * float(seen.min())) if seen.min() > 1e-3 * step else step


def _checked(label: str, pair: Any) -> tuple[float, float]:
    try:
        a, b = map(float, pair)
    except (TypeError, ValueError):
        raise ModelError(
            f"contrasts: {label} needs two numbers, from and to, not {pair!r}."
        ) from None
    return a, b


def _column(values: Array, column: int) -> Array:
    return np.reshape(values, (len(np.atleast_1d(values)), -1))[:, column].astype(float)


def _set(values: Array, column: int, new: Array | float) -> Array:
    changed = np.array(values, order="C").reshape(len(np.atleast_1d(values)), -1)
    changed[:, column] = new
    return changed.reshape(values.shape)
