"""Puts fits on one approximation of their integrals, so that its error cancels between them."""

from collections.abc import Sequence

from ppmle.errors import ModelError
from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.optimize.solution import SearchFailed

_PURPOSE = "Comparing likelihoods"


def on_common_quadrature(fits: Sequence[Fit]) -> tuple[list[Fit], tuple[str, ...]]:
    """The fits, some of them refitted, and a note if any was.

    All get the finest rule among them, or Laplace's if one of them can have no other.
    """
    latents = [fit.engine(_PURPOSE)[0].latents for fit in fits]
    if len(counts := {each.n_points for each in latents if each.n_points}) < 2:
        return list(fits), ()
    points = 1 if any(each.n_points and each.most_points == 1 for each in latents) else max(counts)
    method = "the Laplace approximation" if points == 1 else f"quadrature of up to {points} points"
    note = f"The fits' integrals were approximated differently, so all now use {method}."
    return [_refitted(fit, points) for fit in fits], (note,)


def _refitted(fit: Fit, points: int) -> Fit:
    problem, solution = fit.engine(_PURPOSE)
    latents = problem.latents
    own = latents.n_points
    # No fit is asked for more points than it has or could have been given.
    if own is None or (points := min(points, max(latents.most_points, own))) == own:
        return fit
    try:
        again = assemble(*latents.solve_with(points, solution))
    except SearchFailed as failure:
        raise ModelError(
            f"The fits' integrals were approximated differently, and one has no maximum with "
            f"quadrature={points} ({failure}). Fit them all with the same quadrature=."
        ) from None
    return again if fit.cov_kind == "observed" else again.with_cov(fit.cov_kind, **fit.cov_options)
