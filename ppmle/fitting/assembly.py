"""Puts a ``Fit`` together from a problem and its solution."""

import numpy as np
import pandas as pd

from ppmle.arrays import axes_of
from ppmle.findings import Status, unused_labels
from ppmle.fitting.explanation.explain import explain
from ppmle.fitting.quantities.estimates import parameter_estimates
from ppmle.fitting.quantities.latents import latent_datasets
from ppmle.fitting.result import Fit
from ppmle.optimize.constrained.held import held_elements
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.problem import Problem


def assemble(problem: Problem, solution: Solution) -> Fit:
    space, box = problem.space, problem.box
    estimates = parameter_estimates(problem, solution, None)
    status, findings = explain(problem, solution, estimates)
    n_unused = len(set(unused_labels(findings)).intersection(space.layout.labels))
    n_unidentified = n_unused if status is Status.boundary else solution.n_unidentified
    natural, plain = NaturalValues(space), space.coordinate_of >= 0
    is_fixed = plain & ~box.free[space.coordinate_of]
    if not (plain.all() or box.free.all()):
        is_fixed |= ~plain & ~natural.jacobian(box.centre, axes_of(box.free)).any(axis=1)
    is_fixed |= held_elements(natural, solution.point, problem.conditions, box)
    latent, latent_se, latent_outcomes = latent_datasets(problem, solution)
    labels = ["loglik", *space.layout.labels]
    steps = [[value, *space.natural(point)] for point, value in solution.path]
    peaks = [[peak.count, peak.loglik, *space.natural(peak.point)] for peak in solution.peaks]
    return Fit(
        status=status,
        findings=findings,
        loglik=float(solution.loglik - problem.likelihood.penalty(solution.point)),
        nobs=problem.nobs,
        n_params=int(box.free.sum()) - solution.n_restrictions - n_unidentified,
        method=problem.settings.method,
        derivatives="; ".join(way.value for way in problem.likelihood.derivatives),
        path=pd.DataFrame(np.array(steps), columns=labels).rename_axis("step"),
        maxima=pd.DataFrame(peaks, columns=["starts", *labels]),
        layout=space.layout,
        estimates=estimates,
        limits=space.limits,
        is_fixed=is_fixed,
        angles=space.angles,
        latent=latent,
        latent_se=latent_se,
        latent_outcomes=latent_outcomes,
        notes=(*problem.latents.notes, *problem.declared.notes, *problem.notes),
        problem=problem,
        solution=solution,
    )
