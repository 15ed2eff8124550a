"""The finding of unidentified parameters, with the functions of them that the data determine."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from ppmle.arrays import Mask, Matrix, Vector, irregular
from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.fitting.explanation.runaways import runaway
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

_MOST_ELEMENTS = 300  # With more elements than this, the formulas would be too long to read.
# The error of a weight or a power, as a share, since the ridge's points come from searches.
_WEIGHT_ERROR = 1e-4
# A change along a line beside the ridge that counts as none, as a share of the fall to that line.
_LEVEL = 1e-5
_NULL = 1e-7  # With directions scaled to 1, a singular value below this is the rounding of zero.
_NO_WEIGHT = 1e-6  # The same for a weight.


def undetermined(diagnosis: Diagnosis) -> Iterator[Finding]:
    """Lines and ridges, and what is idle with no runaway to explain it."""
    idle = () if any(runaway(diagnosis)) else (Trouble.IDLE,)
    flat = diagnosis.elements(Trouble.LINE, Trouble.RIDGE, *idle)
    flat &= np.isnan(diagnosis.estimates.value)
    if not flat.any():
        return
    names = diagnosis.labels(flat)
    functions, is_collinear = _estimable_functions(diagnosis.problem, diagnosis.solution, flat)
    if (np.count_nonzero(diagnosis.solution.flat, axis=0) > 1).any():
        cause = "a change in one can be made up by the others"
        cause += " (collinearity)" if is_collinear else ""
    else:
        cause = f"the likelihood does not change with {'it' if len(names) == 1 else 'them'}"
    known = f" They do determine {listing(functions, 4)}." if functions else ""
    yield Finding(
        "collinearity" if is_collinear else "flat",
        names,
        f"The data cannot determine {listing(names)}: {cause}.{known} Any other estimates "
        "stand. Drop a parameter, or hold one with fixed=; in the posterior, only the prior "
        "decides this.",
    )


def _estimable_functions(
    problem: Problem, solution: Solution, elements: Mask
) -> tuple[list[str], bool]:
    """Products of powers, or sums, that are the same all along the ridge; and whether sums."""
    if not 1 < elements.sum() <= _MOST_ELEMENTS:
        return [], False
    natural = NaturalValues(problem.space)
    labels = np.array(problem.space.layout.labels)[elements]
    here = natural.value(solution.point)[elements]
    flat = natural.jacobian(solution.point, solution.flat)[elements]
    cov_factor = natural.jacobian(solution.point, solution.cov_factor)[elements]
    # Beside a runaway, the trail follows that and says nothing of this ridge.
    trail = () if solution.runs_away else solution.trail
    others = [natural.value(point)[elements] for point in trail]
    products = []
    is_scaling = others and all(point.all() for point in [here, *others])
    if is_scaling and not _is_parallel(problem, solution):
        logs = np.log(np.abs([here, *others]))
        for powers in _complement(flat / here[:, None]):
            whole = np.allclose(powers, np.round(powers), atol=_WEIGHT_ERROR)
            if _is_constant(powers, logs) and (whole or (here > 0).all()):
                value = np.prod(here ** (np.round(powers) if whole else powers))
                se = abs(value) * np.linalg.norm((powers / here) @ cov_factor)
                products.append(_with_estimate(_product(powers, labels), value, se))
    sums = [
        _with_estimate(_sum(weights, labels), weights @ here, se)
        for weights in _complement(flat)
        if _is_constant(weights, np.array([here, *others]))
        and (se := np.linalg.norm(weights @ cov_factor)) > 0
    ]
    return (products, False) if len(products) >= max(len(sums), 1) else (sums, bool(sums))


def _is_parallel(problem: Problem, solution: Solution) -> bool:
    """Whether the same move is level beside the ridge too, as it is for sums and not for ratios."""
    x, value = solution.point, problem.likelihood.value
    aside = solution.cov_factor @ irregular(solution.cov_factor.shape[1])
    change = value(solution.trail[-1] + aside) - value(x + aside)
    return solution.has_level_line and abs(change) < _LEVEL * (value(x) - value(x + aside))


def _is_constant(weights: Vector, points: Matrix) -> bool:
    moves = points[1:] - points[0]
    return bool((np.abs(moves @ weights) <= _WEIGHT_ERROR * np.abs(moves) @ np.abs(weights)).all())


def _complement(directions: Matrix) -> Matrix:
    """Weights that cancel every direction, in echelon form with the earliest elements leading."""
    unit = np.abs(directions).max(axis=1)
    unit[unit == 0] = 1.0
    rows = linalg.null_space((directions / unit[:, None]).T, rcond=_NULL).T
    pivots: list[int] = []
    for column in range(rows.shape[1]):
        if len(pivots) == len(rows):
            break
        if np.linalg.matrix_rank(rows[:, [*pivots, column]], _NO_WEIGHT) > len(pivots):
            pivots.append(column)
    echelon = np.linalg.solve(rows[:, pivots], rows)
    echelon[np.abs(echelon) < _NO_WEIGHT] = 0.0
    return echelon / unit * unit[pivots, None]


def _with_estimate(formula: str, value: float, se: float | np.floating) -> str:
    return f"{formula} = {value:.6g} (se {se:.3g})"


def _sum(weights: Vector, labels: np.ndarray) -> str:
    terms = [
        ("- " if weight < 0 else "+ ") + f"{abs(weight):.5g} {label}".removeprefix("1 ")
        for weight, label in zip(weights, labels, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")


def _product(powers: Vector, labels: np.ndarray) -> str:
    factors = [
        ("/ " if power < 0 else "* ") + f"{label}^{abs(power):.4g}".removesuffix("^1")
        for power, label in zip(powers, labels, strict=True)
        if power
    ]
    return " ".join(factors).removeprefix("* ")
