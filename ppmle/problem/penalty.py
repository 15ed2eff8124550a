"""The ``penalty=`` argument."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, irregular, masked_names, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.firth import FirthLikelihood
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.response.quadrature import NotExact
from ppmle.problem.problem import Problem
from ppmle.problem.starts import usable_start
from ppmle.text.wording import listing

NO_EXACT_INFORMATION = (
    'penalty="firth" cannot be used with random effects or discrete parameters, because their '
    "expected information has no exact form."
)
_NOTE = "Penalised by Firth's ½ log det I, which the log-likelihood shown leaves out."
_NOT_CANONICAL = (
    "These are not the canonical parameters of an exponential family, so the penalty does not "
    "remove the first-order bias."
)
# Moves from the start on the unconstrained scale, of which the largest that is usable is taken.
_TRIAL_MOVES = (1e-5, 1e-3, 0.1)
# On a unit diagonal, two informations that differ by less are equal but for rounding.
_SAME_INFORMATION = 1e-8
_NO_PART = 1e-4  # A parameter with a smaller entry in a unit null vector takes no part in it.


def with_firth_penalty(problem: Problem, plain: ModelLikelihood) -> Problem:
    """``plain`` is the problem's likelihood."""
    if problem.space.discrete[problem.box.free].any():
        raise ModelError(NO_EXACT_INFORMATION)
    points = _trial_points(problem)
    try:
        firth = FirthLikelihood(plain, problem.box.free)
        usable = [x for x in points if np.isfinite(firth.value(x))]
        if not usable:
            raise _singular_error(problem, firth, points[-1])
    except NotExact:
        raise ModelError(
            'penalty="firth" needs the exact expected information, and that of '
            f"{listing(term.name for term in problem.graph.terms)} cannot be summed or integrated "
            "row by row. Potentials and time series have none."
        ) from None
    notes = [_NOTE] if _is_canonical(problem, firth, usable[-1]) else [_NOTE, _NOT_CANONICAL]
    return replace(problem, likelihood=firth, notes=(*problem.notes, *notes))


def _trial_points(problem: Problem) -> list[Vector]:
    """The default start and points beside it, since a start is often a point of symmetry."""
    start, box = usable_start(problem, None), problem.box
    shift = irregular(start.size)
    nearby = (box.constrain(box.unconstrain(start) + size * shift) for size in _TRIAL_MOVES)
    # A move that loses far more than the whole log-likelihood has gone into the tails.
    floor = 2 * min(problem.likelihood.value(start), 0) - 100
    return [start, *(x for x in nearby if problem.likelihood.value(x) > floor)]


def _is_canonical(problem: Problem, firth: FirthLikelihood, x: Vector) -> bool:
    """There, and only there, the observed information is the expected one whatever the data."""
    free = np.ix_(problem.box.free, problem.box.free)
    expected, observed = firth.expected_information(x), firth.plain.expand(x).information[free]
    scale = np.sqrt(expected.diagonal())
    return bool((np.abs(observed - expected) <= _SAME_INFORMATION * np.outer(scale, scale)).all())


def _singular_error(problem: Problem, firth: FirthLikelihood, x: Vector) -> ModelError:
    information = np.nan_to_num(firth.expected_information(x))
    scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1.0))
    null = np.linalg.eigh(information / np.outer(scale, scale))[1][:, 0]
    parts = replaced(np.zeros(x.size), problem.box.free, np.abs(null))
    names = masked_names(problem.space.slices, parts > _NO_PART)
    return ModelError(
        f"Firth's penalty is undefined, because the information about {listing(names)} is "
        "singular. Fit without penalty= to see what the data leave open, and fix or drop that."
    )
