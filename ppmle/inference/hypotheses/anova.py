"""A test of each term, given all the terms that do not contain it (type II)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import linalg

from ppmle.arrays import Indices, Mask, Matrix, axes, axes_of, positions
from ppmle.errors import ModelError, warn
from ppmle.fitting.assembly import assemble
from ppmle.fitting.calibration.contrasts import Combination, f_test
from ppmle.fitting.calibration.quantities import dependence
from ppmle.fitting.result import Fit, require_fit
from ppmle.inference.hypotheses.null import null_of
from ppmle.inference.hypotheses.ratio import lr_test
from ppmle.inference.notes import noted
from ppmle.likelihood.vector_function import Coordinates
from ppmle.model.formula.formula import Formula, FormulaTerm
from ppmle.model.formula.rows import formula_of
from ppmle.model.labels import keys_of
from ppmle.model.var_names import chosen_names
from ppmle.problem.functions.lookup import natural_variable
from ppmle.problem.problem import Problem
from ppmle.problem.rows.weights import row_weights

# A column is a combination of earlier ones if they leave less than this share of its length.
_ALIASED = 1e-10
_ON_RIDGE = 1e-6  # In standard errors, a ridge's direction has no part smaller than this share.
_MEANINGS = {
    "F": "F is Wald's statistic over its degrees of freedom.",
    "LR": "LR is the likelihood ratio statistic.",
}


@dataclass(frozen=True, eq=False)
class _Term:
    """``contrasts`` gives the weights of the coordinates that are zero under its hypothesis."""

    name: str
    containing: list[str]
    contrasts: Callable[[], Matrix]


def anova(
    fit: Fit, terms: str | Sequence[str] | None = None, *, test: Literal["F", "LR"] | None = None
) -> pd.DataFrame:
    """A test of each term, given all the terms that do not contain it (type II).

    The terms of a PyMC model are its parameters that can take either sign. One contains another
    if it has all of that one's dims, and more.

    Args:
        fit: The fit.
        terms: Their names. By default all, but for a formula's intercepts.
        test: ``"F"``, from the estimates and their covariance, or ``"LR"``, from refits. The
            default is F for the coefficients of a linear normal model, mixed or not, and for a fit
            with another covariance. For the rest it is LR.

    Returns:
        A row for each term, with its ``statistic``, ``df``, ``df_resid``, ``p`` and ``test``.
    """
    require_fit(fit)
    if test not in (None, "F", "LR"):
        raise ModelError(f"test must be 'F' or 'LR', not {test!r}.")
    problem, _ = fit.require_model("A test by term")
    formula = formula_of(problem.declared)
    known = {term.name: term for term in (_of_formula(fit, formula) if formula else _vectors(fit))}
    intercepts = [term.name for term in formula.terms if not term.parts] if formula else []
    default = [name for name in known if name not in intercepts]
    unknown = "terms: the fit has no term {key} to test. {hint}"
    if not (names := chosen_names(keys_of(terms), list(known), unknown, default=default)):
        raise ModelError("The fit has no term to test. For other hypotheses, see ppmle.lr_test.")
    rows = []
    for term in (known[name] for name in names):
        is_f = _suits_f(fit, term) if test is None else test == "F"
        rows.append((_by_f if is_f else _by_ratio)(fit, term))
    columns = ["statistic", "df", "df_resid", "p", "test"]
    table = pd.DataFrame(rows, pd.Index(names, name="term"), columns)
    kinds = [words for kind, words in _MEANINGS.items() if kind in set(table["test"])]
    return noted(table, fit, "Each term is tested given all that do not contain it.", *kinds)


def _suits_f(fit: Fit, term: _Term) -> bool:
    """Whether F is exact or nearly so, or else a likelihood ratio would not be chi-squared."""
    problem, _ = fit.require_model("A test")
    if fit.cov_kind != "observed" or problem.options.reml:
        return True
    coordinates = Coordinates(np.flatnonzero(_free(problem, term.name)))
    return bool(fit.calibration.normal and dependence(fit, coordinates).is_linear.all())


def _by_f(fit: Fit, term: _Term) -> tuple:
    weights = term.contrasts()
    if not len(weights):
        return np.nan, 0, np.nan, np.nan, "F"
    found = f_test(fit, Combination(Coordinates(np.arange(weights.shape[1])), weights))
    if np.isnan(found.statistic):
        advice = (
            'See the fit\'s findings, or pass test="LR".'
            if fit.cov_kind == "observed"
            else f"To assume the model instead of the {fit.cov_kind} covariance, test "
            'fit.with_cov("observed").'
        )
        warn(
            f"{term.name} has no F test, as its estimates have no covariance of full rank. {advice}"
        )
        count = int(_free(fit.require_model("A test")[0], term.name).sum())
        return np.nan, count, np.nan, np.nan, "F"
    return *found, found.pvalue, "F"


def _by_ratio(fit: Fit, term: _Term) -> tuple:
    def without(whole: Fit, names: list[str]) -> Fit:
        null = null_of(whole, _zeros(whole, names))
        if null.solution is None:
            raise ModelError(
                f"The data are impossible without {names[0]}, so {term.name} has no test."
            )
        return assemble(null.problem, null.solution)

    larger = without(fit, term.containing) if term.containing else fit
    null: Any = _zeros(larger, [term.name])
    if larger.require_model("A test")[1].n_unidentified:
        # Only a count of what each fit identifies tells how many degrees of freedom it has.
        null = without(larger, [term.name])
        if null.n_params == larger.n_params:
            return np.nan, 0, np.nan, np.nan, "LR"
    found = lr_test(larger, null)
    return found.statistic, found.df, found.df_resid, found.pvalue, "LR"


def _zeros(fit: Fit, names: list[str]) -> dict[str, float]:
    """The hypothesis that these parameters are zero, but for any elements that were fixed."""
    keys: list[str] = []
    for name in names:
        is_free = ~fit.is_fixed[fit.layout.slices[name]]
        keys += [name] if is_free.all() else compress(fit.layout[name].labels, is_free)
    return dict.fromkeys(keys, 0.0)


def _free(problem: Problem, *names: str) -> Mask:
    return problem.space.mask(*names) & problem.box.free


def _of_formula(fit: Fit, formula: Formula) -> list[_Term]:
    problem, found = fit.require_model("A test")[0], []
    for predictor in formula.predictors:
        own = [t for t in predictor.terms if t.is_common and t.name in problem.space.slices]
        own = [term for term in own if _free(problem, term.name).any()]
        for term in own:
            containing = [other for other in own if other.contains(term)]
            others = [other for other in own if other is not term and other not in containing]
            names = [other.name for other in containing]
            # Rows of another response are not equally informative, so the design will not do.
            weights = partial(_adjusted, fit, term.name, names)
            if fit.calibration.normal:
                weights = partial(_in_order, problem, formula, others, term, containing)
            found.append(_Term(term.name, names, weights))
    return found


def _in_order(
    problem: Problem,
    formula: Formula,
    others: list[FormulaTerm],
    term: FormulaTerm,
    containing: list[FormulaTerm],
) -> Matrix:
    """The contrasts of the term's sequential sum of squares, as SAS and lmerTest choose them."""
    terms = [*others, term, *containing]
    orders = {own: _first_fastest(formula, own) for own in terms}
    places = np.concatenate([problem.space.slices[t.name].start + own for t, own in orders.items()])
    design = np.hstack([formula.design(t, formula.rows)[:, own] for t, own in orders.items()])
    design, places = design[:, problem.box.free[places]], places[problem.box.free[places]]
    design = design * np.sqrt(row_weights(problem))[:, None]
    rows, lengths = _doolittle(design), np.linalg.norm(design, axis=0)
    if not containing:
        # The same hypothesis in the term's own coefficients, but for any that are aliased.
        is_kept = rows.any(axis=1)
        rows[is_kept] = linalg.solve_triangular(rows[is_kept][:, is_kept], rows[is_kept])
    # The rounding of a zero, as the weight of an aliased column, would make a contrast inestimable.
    rows[np.abs(rows) * lengths[:, None] <= _ALIASED * lengths] = 0.0
    rows = rows[problem.space.mask(term.name)[places] & rows.any(axis=1)]
    return rows @ axes(problem.space.size, places).T


def _first_fastest(formula: Formula, term: FormulaTerm) -> Indices:
    """R's order of an interaction's columns, on which Satterthwaite's F depends a little."""
    widths = tuple(formula.values(part, formula.rows).shape[1] for part in term.parts)
    return positions(widths).T.ravel()


def _doolittle(design: Matrix) -> Matrix:
    """Row j regresses each column on what the earlier ones leave of column j; 0 if nothing."""
    left = np.linalg.qr(design, mode="r")
    lengths, found = np.linalg.norm(left, axis=0), np.zeros((design.shape[1],) * 2)
    for j, length in enumerate(lengths):
        own = left[:, j].copy()
        if np.linalg.norm(own) > _ALIASED * length:
            found[j, j:] = own @ left[:, j:] / (own @ own)
            left[:, j:] -= np.outer(own, found[j, j:])
    return found


def _vectors(fit: Fit) -> list[_Term]:
    problem, _ = fit.require_model("A test")
    space, dims = problem.space, {}
    for field in space.layout.fields:
        own, zero = space.mask(field.name), np.zeros(space.size)
        is_unbounded = not (problem.box.bounded & problem.box.free)[own].any()
        is_testable = is_unbounded and _free(problem, field.name).any()
        if is_testable and not natural_variable(space, field.name).value(zero).any():
            dims[field.name] = set(field.dims)
    containing = {a: [b for b in dims if dims[a] and dims[b] > dims[a]] for a in dims}
    return [_Term(k, own, partial(_adjusted, fit, k, own)) for k, own in containing.items()]


def _adjusted(fit: Fit, name: str, containing: list[str]) -> Matrix:
    """What is estimable of these parameters, and uncorrelated with what is of the containing."""
    problem, solution = fit.require_model("A test")
    units = solution.units[:, None]
    ridges = solution.flat / units if solution.n_unidentified else np.zeros((len(units), 0))
    ridges = ridges / np.linalg.norm(ridges, axis=0)

    def estimable(*names: str) -> Matrix:
        own = axes_of(_free(problem, *names))
        left, sizes, _ = np.linalg.svd(own.T @ ridges)
        return own @ left[:, (sizes > _ON_RIDGE).sum() :] / units

    both = (
        estimable(name, *containing) if ridges.size else axes_of(_free(problem, name, *containing))
    )
    if not containing or not (higher := estimable(*containing)).size:
        return both.T
    spread = [basis.T @ solution.cov_factor for basis in (higher, both)]
    return (both @ linalg.null_space(spread[0] @ spread[1].T)).T
