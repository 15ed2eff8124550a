"""The p-values of small samples. That of a likelihood ratio agrees with the default interval."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.fitting.calibration.contrasts import f_test
from ppmle.fitting.calibration.degrees import INFINITE
from ppmle.fitting.calibration.elements import Pivot
from ppmle.fitting.calibration.quantities import dependence
from ppmle.fitting.calibration.reml import Reml
from ppmle.fitting.calibration.residual_scale import ResidualScale
from ppmle.fitting.quantities.selection import Selection, estimated
from ppmle.inference.hypotheses.null import Null
from ppmle.inference.hypotheses.result import Adjusted, Reference
from ppmle.inference.intervals.likelihood_ratio import Cutoff, Profiling
from ppmle.inference.intervals.modified_root import ModifiedRoot
from ppmle.inference.intervals.wald import calibrated_rows, t_statistics
from ppmle.inference.modified_ratio import DoesNotApply, modified_ratio
from ppmle.model.layout import Field
from ppmle.optimize.refit import refit_restricted
from ppmle.optimize.solution import HigherPoint, SearchFailed, Solution
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.problem import Solved

_TOO_FEW = "There are too few clusters to test so many restrictions at once."


def adjusted(
    null: Null, restricted: Solution, statistic: float, reference: Reference
) -> Adjusted | None:
    """None where the plain ratio's distribution is the best that is known."""
    method = null.fit.calibration.method
    if not reference.mixture or not np.isfinite(statistic):
        return None
    try:
        if isinstance(method, Reml):
            return _by_reml(null, method, reference)
        if not reference.is_chi2:
            return None
        if isinstance(method, ResidualScale) and (
            exact := _exact(null, method, statistic, reference)
        ):
            return exact
        return _modified(null, restricted, reference)
    except (DoesNotApply, SearchFailed, HigherPoint):
        return None


def for_clusters(null: Null, statistic: float, reference: Reference) -> Adjusted | None:
    """A Wald or score statistic as an F, if its covariance has degrees of freedom."""
    covariance, slopes = (
        null.fit.covariance,
        partial(null.stated.function.jacobian, null.fitted.point),
    )
    if covariance is None or covariance.degrees == INFINITE or np.isnan(statistic):
        return None
    factor, df_resid = covariance.degrees.joint(slopes, reference.df)
    if np.isnan(df_resid):
        return Adjusted(np.nan, Reference(reference.df, {}, (_TOO_FEW,)), "")
    return _as_f(statistic * factor * reference.df, reference, df_resid)


def f_of_ratio(scale: ResidualScale, statistic: float, reference: Reference) -> Adjusted:
    """With a lone residual scale, the ratio is a function of the F of the sums of squares."""
    return _as_f(float(scale.df * np.expm1(statistic / scale.count)), reference, scale.df)


def _as_f(wald: float, reference: Reference, df_resid: float, words: str = "") -> Adjusted:
    reference = replace(reference, df_resid=df_resid)
    return Adjusted(wald, reference, f"F = {wald / reference.df:.6g}{words}")


def _exact(
    null: Null, scale: ResidualScale, statistic: float, reference: Reference
) -> Adjusted | None:
    if not dependence(null.fit, null.stated.function).on_spread.any():
        return f_of_ratio(scale, statistic, reference)
    if len(null.stated) > 1 or calibrated_rows(row := _row(null)).pivot[0] < Pivot.POWER:
        return None
    [t], _ = t_statistics(row, null.stated.lower)
    words = f"the exact chi2({scale.df:g}) of the residuals, as a t of {t:.6g}"
    return Adjusted(t**2, replace(reference, df_resid=scale.df), words)


def _modified(null: Null, restricted: Solution, reference: Reference) -> Adjusted | None:
    ratio = modified_ratio(null.fit)
    if reference.df != null.df or restricted.n_unidentified or not restricted.is_smooth:
        return None
    if null.df == len(null.stated) == 1:
        [target] = Profiling(_row(null)).targets
        root = ModifiedRoot(ratio, target).at(null.stated.lower[0], restricted.point)
        return Adjusted(root**2, reference, f"r* = {root:.6g}")
    deviance = ratio.deviance(null.stated.function, restricted.point)
    return Adjusted(deviance, reference, f"Skovgaard's corrected ratio, {deviance:.6g}")


def _by_reml(null: Null, reml: Reml, reference: Reference) -> Adjusted | None:
    fit, stated = null.fit, null.stated
    uses, whole = dependence(fit, stated.function), (reml.problem, reml.solution)
    if not uses.on_mean.any():
        deviance = _deviance(null, whole)
        return Adjusted(deviance, reference, f"the REML ratio, {deviance:.6g}")
    if not reference.is_chi2:
        return None
    words = ", with the REML variances"
    if uses.is_linear.all() and fit.calibration.t_is_best:
        test = f_test(fit, stated.function, stated.lower)
        is_known = np.isfinite(test.statistic) and test.df == reference.df
        return (
            _as_f(test.statistic * test.df, reference, test.df_resid, words) if is_known else None
        )
    _, df = reml.degrees.joint(partial(stated.function.jacobian, reml.solution.point), reference.df)
    if not uses.on_spread.any() and (given := reml.given_spread):
        return _as_f(_deviance(null, given), reference, df, words)
    t = Cutoff(df, df).t(np.sqrt([_deviance(null, whole)]))
    return _as_f(t.item() ** 2, reference, df, words)


def _deviance(null: Null, of: Solved) -> float:
    """The likelihood ratio statistic of the same hypothesis under another likelihood."""
    (problem, solution), held = of, null.problem.box
    is_tested = null.alternative.box.free & ~held.free
    box = problem.box.holding(is_tested, held.lower)
    under = replace(problem, box=box, conditions=null.problem.conditions)
    guess = box.clip(np.where(null.fitted.cov_factor.any(axis=1), null.nearest, solution.point))
    found = refit_restricted(under.objective, problem.objective, solution, guess)
    return max(2 * (solution.loglik - found.loglik), 0.0) if found else np.inf


def _row(null: Null) -> Selection:
    """What a single restriction holds at a value."""
    bare = Quantity.of(Field.of(null.words, ()), (-np.inf, np.inf), null.stated.function)
    return Selection(null.fit, [estimated(bare, null.alternative, null.fitted, None)])
