"""The rows' scores, from which the variance of the total score is estimated."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block
from ppmle.text.wording import listing


def scores_along(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """Each row's score along the basis, and how many times the row counts."""
    # A coordinate that is held, or a row that is absent, may have no finite score.
    moving = basis.any(axis=1)
    scores, weights = problem.likelihood.scores(x), problem.likelihood.weights
    scores = (scores if moving.all() else scores[:, moving]) @ basis[moving]
    counts = np.ones(len(scores)) if weights is None else weights
    scores[counts == 0] = 0.0
    return scores, counts


def row_scores(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """The same, where there are enough rows to show a spread."""
    scores, counts = scores_along(problem, x, basis)
    if np.count_nonzero(counts) < 2 and counts.sum() < 2:
        raise ModelError(
            "This likelihood has a single independent term, as when random effects are crossed, "
            "so the spread of the rows' scores cannot be estimated."
        )
    return scores, counts


def block_scores(block: Block, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """The same for a block. One of several may have a single row."""
    return (row_scores if block.is_whole else scores_along)(block.problem, x, basis)


def residual_df(n: float, basis: Matrix) -> float:
    if n <= basis.shape[1]:
        raise ModelError("The correction HC1 needs more observations than parameters.")
    return n - basis.shape[1]


def checked_correction(correction: object, choices: tuple[str, ...] = ("HC0", "HC1")) -> str:
    if not isinstance(correction, str) or correction.upper() not in choices:
        raise ModelError(f"correction must be one of {listing(choices)}, not {correction!r}.")
    return correction.upper()
