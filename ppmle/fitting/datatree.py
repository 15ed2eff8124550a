"""The groups of an ArviZ DataTree, for a fit's draws and data."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import compress

import numpy as np
import xarray as xr

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.fitting.normal_draws import Drawn
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.data.original import constant_data, observed_data
from ppmle.model.layout import Layout
from ppmle.model.reader import ModelGraph
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# The attribute that marks draws as coming from a fit.
APPROXIMATION = "ppmle_approximation"
SAMPLE_DIMS = ("chain", "draw")

_MARK = "normal approximation at the MLE, not a posterior"


def as_datatree(
    drawn: list[Drawn], chains: int, cov_kind: str, data: Mapping[str, xr.Dataset]
) -> xr.DataTree:
    marks = {APPROXIMATION: _MARK, "inference_library": "ppmle", "cov_kind": cov_kind}
    groups = {"posterior": _posterior(drawn, chains, marks), **data}
    if slashed := {str(n) for group in groups.values() for n in group.variables if "/" in str(n)}:
        raise ModelError(f"A DataTree cannot hold a name with a slash: rename {listing(slashed)}.")
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def data_groups(problem: Problem, solution: Solution) -> dict[str, xr.Dataset]:
    """The groups that need the rows, if this process has them."""
    if not problem.has_rows:
        return {}
    graph = problem.graph
    return {
        "log_likelihood": _log_likelihood(problem, solution),
        "observed_data": _labelled(graph, observed_data(graph)),
        "constant_data": _labelled(graph, constant_data(graph)),
    }


def _posterior(drawn: list[Drawn], chains: int, marks: Mapping[str, str]) -> xr.Dataset:
    """An element that has no standard error gets no draws, and is named in the attributes."""
    lacking = [label for field, _, mask in drawn for label in compress(field.labels, mask)]
    kept = [(field, np.where(mask, np.nan, x)) for field, x, mask in drawn if not mask.all()]
    if not kept:
        raise ModelError(
            f"There is no normal approximation, because {listing(lacking)} has no standard error. "
            "See fit.findings, and ppmle.confint(fit) for intervals."
        )
    values = np.hstack([x for _, x in kept])
    values = values.reshape(chains, -1, values.shape[1])
    dataset = Layout(tuple(field for field, _ in kept)).dataset(values, SAMPLE_DIMS)
    for variable in dataset.data_vars.values():
        variable.attrs[APPROXIMATION] = _MARK
    numbers = dict(zip(SAMPLE_DIMS, map(np.arange, values.shape[:2]), strict=True))
    omitted = {"without_draws": "; ".join(lacking)} if lacking else {}
    return dataset.assign_coords(numbers).assign_attrs({**marks, **omitted})


def _log_likelihood(problem: Problem, solution: Solution) -> xr.Dataset:
    """One draw, at the MLE. Where latents were integrated out, the rows are their clusters."""
    graph, x = problem.graph, solution.point
    if not problem.latents.names:
        rows = evaluate([term.logp for term in graph.terms], graph.space.values(x))
        pairs = zip(graph.terms, rows, strict=True)
        dataset = _labelled(graph, {term.name: np.asarray(logp) for term, logp in pairs})
    else:
        dataset = xr.Dataset({"marginal": problem.likelihood.value(x)})
        with suppress(ModelError):
            dataset = xr.Dataset({"marginal": ("cluster", problem.likelihood.pointwise(x))})
    attrs = {"evaluated_at": "the MLE, before any weights"}
    return dataset.expand_dims(chain=[0], draw=[0]).assign_attrs(attrs)


def _labelled(graph: ModelGraph, arrays: Mapping[str, Array]) -> xr.Dataset:
    return xr.Dataset({n: graph.field(n, a.shape).labelled(a.copy()) for n, a in arrays.items()})
