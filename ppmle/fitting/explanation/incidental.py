"""The bias that a fixed effect for each of many units leaves in the parameters that they share.

It is the shift that the modified profile likelihood would make (Severini 1998; Sartori 2003). That
adds ½ log J - log Σ s ŝ for each unit, with J the unit's information, s its rows' scores in its own
effect, and ŝ those at the estimate.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ppmle.arrays import Mask, Sparse, Vector
from ppmle.findings import Finding
from ppmle.fitting.explanation.diagnosis import Diagnosis
from ppmle.graph.analysis.sparsity import TooDense, colouring
from ppmle.likelihood.protocol import Likelihood
from ppmle.model.latent.units import MANY_UNITS, has_many_units, reach
from ppmle.model.space import Parameter
from ppmle.text.wording import listing

_BIASED = 1.0  # In standard errors. At this bias, a 95% interval covers 83% of the time.
# The bias in standard errors is of the order of the units over the root of the rows.
_WORTH_CHECKING = 0.5
_MOST_IN_A_ROW = 4  # With more, as in a running sum, the elements are no separate units.
_STEP = 0.01  # In standard errors.
_MOST_CHECKED = 20  # Each shared parameter costs three passes over the rows.


def incidental_parameters(diagnosis: Diagnosis) -> Iterator[Finding]:
    problem = diagnosis.problem
    if not problem.has_rows or problem.latents.names or problem.options.penalty:
        return
    least = max(MANY_UNITS, _WORTH_CHECKING * np.sqrt(problem.nobs or np.inf))
    for vector in (p for p in problem.space.parameters if p.field.size >= least):
        graph = problem.graph
        if not (all(t.is_divisible for t in graph.terms) and has_many_units(graph, vector)):
            continue
        biases = _biases(diagnosis, vector)
        if (biased := np.flatnonzero(np.abs(biases) >= _BIASED)).size:
            names = diagnosis.labels(diagnosis.moved_by(biased))
            yield Finding(
                "incidental",
                names,
                f"{vector.name} has {vector.field.size:,} values that are estimated from a few "
                f"rows each, which biases {listing(names)} by up to about "
                f"{np.abs(biases).max():.2g} standard errors. More units would not mend that. Give "
                f"{vector.name} a distribution whose mean and scale are estimated, and let it be "
                "integrated out.",
            )


@np.errstate(all="ignore")
def _biases(diagnosis: Diagnosis, vector: Parameter) -> Vector:
    """For each coordinate, in standard errors."""
    problem, solution = diagnosis.problem, diagnosis.solution
    x, factor, own = solution.point, solution.cov_factor, problem.space.mask(vector.name)
    is_usable, biases = (solution.se > 0) & np.isfinite(solution.se), np.zeros(x.size)
    is_usable &= ~np.isinf(solution.limit) & (problem.box.interior(x) == x)
    try:
        patterns = reach(problem.graph, vector, [term.logp for term in problem.graph.terms])
    except TooDense:
        return biases
    rows = sparse.vstack(patterns, "csr")
    if np.diff(rows.indptr).max(initial=0) > _MOST_IN_A_ROW:
        return biases
    shared = np.flatnonzero(is_usable & ~own & np.isfinite(solution.limit))[:_MOST_CHECKED]
    colours = colouring(rows)
    for colour in range(colours.max(initial=-1) + 1):
        moving = own & is_usable
        moving[own] &= colours == colour
        step = np.where(moving, _STEP * solution.se, 0.0)
        by_unit = sparse.csr_array(rows[:, np.flatnonzero(moving[own])].T, dtype=float)
        scores, information = _derivatives(problem.likelihood, x, step, by_unit)
        is_informed: Mask = information > 0
        # Σ ŝ² is too noisy to divide by, so a common multiple of the information stands in for it.
        ratio = np.sum((by_unit @ scores**2 / information)[is_informed]) / is_informed.sum()
        for j in shared:
            moved = x + _STEP * factor @ factor[j] / solution.se[j]
            other_scores, other = _derivatives(problem.likelihood, moved, step, by_unit)
            change = (other - information) / 2 - by_unit @ (
                (other_scores - scores) * scores
            ) / ratio
            biases[j] -= (change / information)[is_informed].sum() / _STEP
    return np.where(np.isfinite(biases), biases, 0.0)


def _derivatives(
    likelihood: Likelihood, x: Vector, step: Vector, by_unit: Sparse
) -> tuple[Vector, Vector]:
    """Each row's score and each unit's information, in units of the step."""
    below, here, above = (likelihood.pointwise(x + k * step) for k in (-1, 0, 1))
    return (above - below) / 2, by_unit @ (2 * here - above - below)
