"""Makes sure that fits share their data and approximation, so that their ratio has a meaning."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Vector
from ppmle.errors import ModelError
from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.model import families
from ppmle.model.response.declared import data_terms, declared_name
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.optimize.solution import SearchFailed
from ppmle.problem.latent.interface import common_rules
from ppmle.problem.latent.reml import require_comparable
from ppmle.problem.problem import Problem
from ppmle.problem.rows.blocks import Block
from ppmle.problem.rows.weights import term_weights
from ppmle.text.wording import listing

_ROUNDING = 1e-12  # Sums of the same numbers in another order differ by no more than this share.


def require_comparable_fits(fits: Mapping[str, Fit]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(
                f"{name} should be the result of ppmle.fit, not a {type(fit).__name__}."
            )
        if np.isnan(fit.loglik):
            raise ModelError(f"The log-likelihood of {name} is unknown, as its findings explain.")
        if not np.isfinite(fit.loglik):
            raise ModelError(f"The likelihood of {name} has no finite maximum, so it has no rank.")
    purpose = "Checking that the data are the same"
    require_comparable([fit.require_model(purpose)[0] for fit in fits.values() if fit.has_model])
    for first, second in pairwise(fits):
        try:
            require_same_data(*(fits[name].require_model(purpose)[0] for name in (first, second)))
        except ModelError as error:
            raise ModelError(f"{first} and {second}: {error}") from None


def require_same_data(first: Problem, second: Problem) -> None:
    """Observations may be in another order, or split among variables in another way."""
    ours, theirs = (problem.blocks.map(_responses) for problem in (first, second))
    names = listing(dict.fromkeys(name for block in ours + theirs for name in block.names))
    is_same, has_values = _compare_values(first, second)
    if not is_same:
        is_weighted = any(p.options.weights is not None for p in (first, second))
        what = "values or weights" if is_weighted else "values"
        sizes = f" ({first.nobs} and {second.nobs} observations)" * (first.nobs != second.nobs)
        raise ModelError(
            f"The two fits are of different data: the {what} of {names} differ{sizes}, so their "
            "likelihoods cannot be compared. Fit both to the same rows, on the same scale."
        )
    if None not in (first.nobs, second.nobs) and not has_values and first.nobs != second.nobs:
        raise ModelError(
            f"The two fits are of different data: {first.nobs} and {second.nobs} rows."
        )
    kinds = [set().union(*(block.kinds for block in blocks)) for blocks in (ours, theirs)]
    if kinds[0] != kinds[1] and has_values and all(block.is_observed for block in ours + theirs):
        raise ModelError(
            f"One fit gives {names} probabilities and the other densities, so their likelihoods "
            "cannot be compared."
        )


def _compare_values(first: Problem, second: Problem) -> tuple[bool, bool]:
    """Whether the observed values agree, and whether there are any. Partitions give only sums."""
    if not (first.has_rows and second.has_rows):
        a, b = (np.sum(p.blocks.map(_sums), axis=0) for p in (first, second))
        return bool((np.abs(a - b) <= _ROUNDING * a[[0, 1, 1, 0]]).all()), bool(a[0])
    (ours, our_counts), (theirs, their_counts) = _tally(first), _tally(second)
    is_same = np.array_equal(ours, theirs) and np.allclose(our_counts, their_counts, _ROUNDING)
    return is_same, bool(ours.size)


def _sums(block: Block) -> Vector:
    values, counts = _tally(block.problem)
    return np.array([(counts * v).sum() for v in (1.0, np.abs(values), values, np.cos(values))])


class _Responses(NamedTuple):
    names: list[str]
    # Whether each observed variable is discrete, which its dtype does not tell.
    kinds: set[bool]
    # False if there is a Potential among them.
    is_observed: bool


def _responses(block: Block) -> _Responses:
    graph = block.problem.graph
    terms = data_terms(graph)
    kinds = {
        UnivariateResponse(term, graph.space).is_discrete
        if is_univariate(term)
        else families.is_discrete(families.plain_distribution(term.distribution)[0])
        for term in terms
        if term.distribution is not None
    }
    names = [declared_name(graph, term) for term in terms]
    return _Responses(names, kinds, all(term.observed is not None for term in terms))


def _tally(problem: Problem) -> tuple[Array, Vector]:
    """The distinct observed values, and how much each counts."""
    graph, values, counts = problem.graph, [np.empty(0)], [np.empty(0)]
    for term, rows in zip(data_terms(graph), term_weights(graph, problem.options), strict=True):
        if term.observed is not None:
            seen = np.ravel(graph.data[term.observed]).astype(float)
            is_by_row = rows.size and seen.size % rows.size == 0
            values.append(seen)
            counts.append(
                np.repeat(rows, seen.size // rows.size) if is_by_row else np.ones(seen.size)
            )
    seen, count = np.concatenate(values), np.concatenate(counts)
    kept = (count > 0) & ~np.isnan(seen)
    distinct, index = np.unique(seen[kept], return_inverse=True)
    return distinct, np.bincount(index, count[kept], distinct.size)


def on_common_quadrature(fits: Sequence[Fit]) -> tuple[list[Fit], tuple[str, ...]]:
    """The fits on one rule for their integrals, so that its error cancels; and a note of refits."""
    solved, common = [fit.require_model("Comparing likelihoods") for fit in fits], list(fits)
    latents = [problem.latents for problem, _ in solved]
    if len({each.rule for each in latents if each.rule}) < 2:
        return common, ()
    for k, (fit, rule) in enumerate(zip(fits, common_rules(latents), strict=True)):
        if rule is None or rule == latents[k].rule:
            continue
        try:
            problem, solution = latents[k].solve_with(rule, solved[k][1])
        except SearchFailed as failure:
            raise ModelError(
                f"The fits' integrals were approximated differently, and one has no maximum with "
                f"quadrature={rule!r} ({failure}). Fit them all with the same quadrature=."
            ) from None
        common[k], latents[k] = assemble(problem, solution), problem.latents
        if fit.cov_kind != "observed":
            common[k] = common[k].with_cov(fit.cov_kind, **fit.cov_options)
    points = max(each.n_points or 1 for each in latents)
    method = "the Laplace approximation" if points == 1 else f"quadrature of up to {points} points"
    return common, (f"The fits' integrals were approximated differently, so all now use {method}.",)
