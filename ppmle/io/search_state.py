"""The group ``search``: a solution in its own coordinates, which spares a loaded fit any search.

The rest of a file does not depend on it. See ``schema.COORDINATES``.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import xarray as xr

from ppmle.arrays import Matrix, Vector, irregular
from ppmle.fitting.calibration.degrees import INFINITE, Constant
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.result import Fit
from ppmle.io.schema import COORDINATES, arrays_in
from ppmle.model.space import Space
from ppmle.optimize.solution import Peak, Solution
from ppmle.optimize.troubles import Trouble
from ppmle.problem.problem import Problem

# What a file calls each trouble.
TROUBLE_NAMES = {
    Trouble.BOUND: "bound",
    Trouble.SUPPORT_BOUNDARY: "wall",
    Trouble.RUNAWAY: "runaway",
    Trouble.UNBOUNDED: "unbounded",
    Trouble.LINE: "line",
    Trouble.RIDGE: "ridge",
    Trouble.IDLE: "idle",
    Trouble.SINGULAR: "singular",
    Trouble.KINK: "kink",
    Trouble.STEP: "step",
}
_TROUBLES = {name: trouble for trouble, name in TROUBLE_NAMES.items()}


def search_group(
    problem: Problem, solution: Solution, covariance: Covariance | None
) -> dict[str, object]:
    every, probes = range(solution.point.size), _probes(problem, solution)
    null, lost = (covariance and covariance.degeneracy) or (None, None)
    degrees = covariance and covariance.degrees
    return {
        "coordinates": COORDINATES,
        "objective": solution.loglik,
        "extrapolated": solution.extrapolated,
        "n_restrictions": solution.n_restrictions,
        "separated": solution.is_separated,
        "level_lines": solution.n_level_lines,
        "cov_df": degrees.df if isinstance(degrees, Constant) and degrees != INFINITE else None,
        "point": solution.point,
        "limit": solution.limit,
        "box": [problem.box.lower, problem.box.upper],
        "plateau": np.transpose([solution.plateaus.get(k, (np.nan, np.nan)) for k in every]),
        "cov_factor": (covariance or solution).cov_factor,
        "observed_factor": covariance and solution.cov_factor,
        "null_directions": null,
        "lost_directions": lost,
        "flat_directions": solution.flat,
        "nonsmooth_directions": solution.nonsmooth,
        "trail": solution.trail,
        "trouble": [TROUBLE_NAMES[trouble] for trouble in solution.troubles],
        "has_trouble": [np.isin(every, which) for which in solution.troubles.values()],
        "binding": solution.binding,
        "probe_point": probes,
        "probe_objective": [problem.likelihood.value(x) for x in probes],
        "constraint_values": constraint_values(problem, probes),
    }


def saved_solution(contents: xr.DataTree) -> Solution | None:
    """None unless the file has one in today's coordinates."""
    if "search" not in contents or contents["search"].attrs["coordinates"] != COORDINATES:
        return None
    attrs, saved = contents["search"].attrs, arrays_in(contents, "search")
    troubles = zip(saved["trouble"], saved["has_trouble"], strict=True)
    observed, ends = saved["observed_factor"], saved["plateau"].T
    return Solution(
        point=saved["point"],
        loglik=float(attrs["objective"]),
        cov_factor=observed if observed.size else saved["cov_factor"],
        limit=saved["limit"],
        flat=saved["flat_directions"],
        nonsmooth=saved["nonsmooth_directions"],
        troubles={_TROUBLES[name]: np.flatnonzero(mask) for name, mask in troubles},
        trail=tuple(saved["trail"]),
        plateaus={k: (low, high) for k, (low, high) in enumerate(ends) if not np.isnan(low)},
        n_restrictions=int(attrs["n_restrictions"]),
        is_separated=bool(attrs["separated"]),
        n_level_lines=int(attrs["level_lines"]) if "level_lines" in attrs else None,
        binding=tuple(saved["binding"].tolist()),
        extrapolated=float(attrs["extrapolated"]),
    )


def saved_covariance(contents: xr.DataTree) -> Covariance | None:
    saved = arrays_in(contents, "search")
    null, lost = saved["null_directions"], saved["lost_directions"]
    degeneracy = (null, lost) if null.size or lost.size else None
    attrs = contents["search"].attrs
    degrees = Constant(float(attrs["cov_df"])) if "cov_df" in attrs else INFINITE
    found = Covariance(saved["cov_factor"], degeneracy, degrees=degrees)
    return found if saved["observed_factor"].size else None


def with_history(solution: Solution, fit: Fit, contents: xr.DataTree, space: Space) -> Solution:
    """With the steps, maxima and findings of the search, which a file has on the natural scale."""

    def point(natural: Vector) -> Vector:
        # A singular matrix has no coordinates. These points serve only as starts.
        return np.where(np.isfinite(x := space.coordinates(natural)), x, solution.point)

    path, maxima = arrays_in(contents, "path"), arrays_in(contents, "maxima")
    points, counts = map(point, maxima["value"]), maxima["starts"].tolist()
    is_own = arrays_in(contents, "findings")["from_search"]
    return replace(
        solution,
        path=tuple(zip(map(point, path["value"]), path["loglik"], strict=True)),
        peaks=tuple(map(Peak, points, maxima["loglik"], counts, maxima["remark"])),
        findings=tuple(fit.findings[k] for k in np.flatnonzero(is_own)),
    )


def constraint_values(problem: Problem, points: Iterable[Vector]) -> Matrix:
    """What tells these constraints from others: their bounds, and their values at the points."""
    if not (conditions := problem.conditions):
        return np.zeros((0, 0))
    return np.array([conditions.lower, conditions.upper, *map(conditions.function.value, points)])


def _probes(problem: Problem, solution: Solution) -> list[Vector]:
    """The estimate and a point beside it, since a coefficient of zero hides its predictor."""
    box, x = problem.box, solution.point
    wobble = irregular(x.size) * solution.units / np.sqrt(x.size)
    beside = box.interior(x + np.where(problem.space.discrete, 0, wobble))
    # On an unbounded spike, the last digits of the data decide the value.
    return [x, beside] if np.isfinite(solution.loglik) else [box.interior(solution.path[0][0])]
