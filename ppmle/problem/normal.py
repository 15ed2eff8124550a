"""Recognises a normal response, and tells the coordinates of its mean from those of its spread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import LogNormalRV, MvNormalRV, NormalRV

from ppmle.arrays import Mask, Vector, irregular, replaced
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.linearity import affine_dependents
from ppmle.model import families
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import evaluable
from ppmle.problem.problem import Problem

_RESPONSES = (NormalRV, LogNormalRV, MvNormalRV)
_EFFECTS = (*_RESPONSES, ZeroSumNormalRV)
_SAME_RATIO = 1e-10  # Deviations that were scaled alike differ by no more than this share.


@dataclass(frozen=True, eq=False)
class NormalResponse:
    """What the free coordinates do to a normal response. A spread includes any random effects'.

    Attributes:
        in_mean: Those that move the mean of a typical group.
        in_spread: The others, and any that move the residual deviation as well.
        is_linear: Whether the mean is linear in its coordinates.
        log_scale: If one coordinate multiplies every row's deviation alike, and nothing else
            moves any: the logarithm of that factor, given the coordinate.
    """

    in_mean: Mask
    in_spread: Mask
    is_linear: bool
    log_scale: Callable[[float], float] | None

    @property
    def is_separable(self) -> bool:
        return not (self.in_mean & self.in_spread).any()


class _Moments(NamedTuple):
    means: list[Variable]
    # Standard deviations, or the covariance matrices of multivariate rows.
    spreads: list[Variable]
    are_univariate: bool


def normal_response(problem: Problem, x: Vector) -> NormalResponse | None:
    """None unless all the data and any latents are normal. ``x`` is an ordinary point."""
    if problem.options.penalty or not (problem.has_rows and _has_normal_latents(problem)):
        return None
    graph, free = problem.latents.graph, problem.box.free
    if (moments := _moments(graph)) is None:
        return None
    # The effects of a typical group are zero.
    point = np.append(problem.box.interior(x), np.zeros(graph.space.size - x.size))
    in_mean, in_residual = (free & moved for moved in _roles(problem, moments, point))
    in_spread = in_residual | (free & ~in_mean & bool(problem.latents.names))
    sources = [symbol for symbol, where in problem.space.inputs.items() if in_mean[where].any()]
    is_lone = moments.are_univariate and in_spread.sum() == 1 and not problem.latents.names
    log_scale = _log_scale(problem, moments.spreads, point, in_spread) if is_lone else None
    found = NormalResponse(in_mean, in_spread, _is_affine(moments.means, sources), log_scale)
    return found if found.is_separable else replace(found, log_scale=None)


def _has_normal_latents(problem: Problem) -> bool:
    latents, model = problem.latents, problem.declared.model
    if latents.are_discrete or latents.is_gaussian:
        return not latents.are_discrete
    return all(families.family(model[name]) in _EFFECTS for name in latents.names)


def _moments(graph: ModelGraph) -> _Moments | None:
    means, spreads, kinds = [], [], set()
    for term in graph.terms:
        if term.distribution is None or term.observed is None:
            return None
        plain, _ = families.plain_distribution(term.distribution)
        if (kind := families.family(plain)) not in _RESPONSES:
            return None
        mean, spread = evaluable(term.name, families.parameters(plain))
        means.append(mean)
        spreads.append(spread)
        kinds.add(kind)
    return _Moments(means, spreads, MvNormalRV not in kinds)


def _is_affine(outputs: Sequence[Variable], sources: Sequence[Variable]) -> bool:
    return dependents(outputs, sources).intersection(outputs) <= affine_dependents(outputs, sources)


def _roles(problem: Problem, moments: _Moments, point: Vector) -> tuple[Mask, Mask]:
    """The coordinates that move the means, and those that move the residual spreads.

    The graphs say so for most variables. The rest are tried element by element: one vector may hold
    coefficients and a scale together, and the scale of an effect leaves a typical group's mean.
    """
    space, own = problem.latents.graph.space, problem.space.inputs
    latents = [symbol for symbol in space.inputs if symbol not in own]
    roles, doubtful = np.zeros((2, problem.space.size), dtype=bool), list[int]()
    for symbol, where in own.items():
        reaches = [depends_on(outputs, [symbol]) for outputs in (moments.means, moments.spreads)]
        may_scale = latents and reaches[0] and not _is_affine(moments.means, [symbol, *latents])
        roles[:, where] = np.c_[reaches]
        doubtful += range(where.start, where.stop) if all(reaches) or may_scale else []
    moved = _moved(problem, point)
    for role, outputs in zip(roles, (moments.means, moments.spreads), strict=True):
        if tried := [j for j in doubtful if role[j]]:
            values = partial(space.flat_values, space.program(outputs))
            here, others = values(point), (values(replaced(point, j, moved[j])) for j in tried)
            role[tried] = [not np.array_equal(here, there, equal_nan=True) for there in others]
    return roles[0], roles[1]


def _moved(problem: Problem, point: Vector) -> Vector:
    """Another value inside its range for each of the parameters' coordinates."""
    box = problem.box
    u = box.unconstrain(point[: box.lower.size])
    size = np.where(box.bounded, 1.0, np.abs(u) + 1)
    return box.constrain(u + size * (2 + irregular(u.size)) / 10)


def _log_scale(
    problem: Problem, deviations: list[Variable], point: Vector, which: Mask
) -> Callable[[float], float] | None:
    space = problem.space
    program = space.program(deviations)

    @np.errstate(all="ignore")
    def logs(value: float) -> Vector:
        return np.log(space.flat_values(program, replaced(point, which, value)))

    changes = logs(_moved(problem, point)[which].item()) - logs(point[which].item())
    return (lambda value: float(logs(value)[0])) if np.ptp(changes) < _SAME_RATIO else None
