"""Quantile residuals (Dunn and Smyth 1996): standard normal when the model is right."""

from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy.special import ndtri_exp

from ppmle.arguments import generator
from ppmle.arrays import Array, Indices, Matrix, Seed, Vector
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.evaluation.program import evaluate
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.model import families
from ppmle.model.discrete.tables import with_checks_by_row
from ppmle.model.layout import Layout
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import observed_cells
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate
from ppmle.model.terms import Term, evaluable


def residuals(fit: Fit, var_names: Names = None, *, random_seed: Seed = 0) -> xr.Dataset:
    """Quantile residuals, Φ⁻¹(F(y)), which are standard normal if the model is right.

    F is the fitted distribution function, with any random effects at their conditional modes
    and any discrete latents averaged over.
    A discrete or censored observation covers a range of F, from which a point is drawn at random.

    Args:
        fit: The fit.
        var_names: The observed variables. By default, all.
        random_seed: Seeds the draws for discrete and censored observations.

    Returns:
        The residuals of each variable, in its own shape. A missing observation has NaN.

    Raises:
        ModelError: A response is multivariate, a time series or a Potential.
    """
    logs, rng = _log_probabilities(fit, var_names), generator(random_seed)
    return logs.map(lambda own: own[0].copy(data=_normal_quantiles(own.to_numpy(), rng)))


def repeated_residuals(fit: Fit, name: str, elements: Indices, random_seed: Seed) -> Vector:
    """The residuals of these elements of a response. Each repeat of one is randomised afresh."""
    logs = _log_probabilities(fit, [name])[name].to_numpy()
    return _normal_quantiles(logs.reshape(3, -1)[:, elements], generator(random_seed))


def _log_probabilities(fit: Fit, var_names: Names) -> xr.Dataset:
    """The logarithms of P(Y ≤ y), P(Y > y) and P(Y = y), along a first axis."""
    scenario, fields, values = Scenario(fit, "Residuals", censored=True), [], []
    for name in scenario.names(var_names, deterministics=False):
        graph, term = scenario.response(name)
        if not is_univariate(term):
            raise ModelError(
                f"{name} has a joint density for several values, so it has no quantile residuals."
            )
        try:
            found = _of_term(scenario, graph, term)
        except NotExact:
            raise ModelError(
                f"{name} has no distribution function, and its density could not be integrated "
                "to one. Give its CustomDist a logcdf=."
            ) from None
        is_seen = observed_cells(scenario.fitted, scenario.terms[name]).ravel()
        fields.append(scenario.field(graph, term))
        values.append(np.where(is_seen, found, np.nan))
    return scenario.as_declared(Layout(tuple(fields)).dataset(np.hstack(values), ["probability"]))


def _of_term(scenario: Scenario, graph: ModelGraph, term: Term) -> Matrix:
    """Raises ``NotExact`` if there is no distribution function."""
    x, population = scenario.state.point, scenario.state.population
    distributions = UnivariateResponse(term, graph.space).at(x)
    if not (population and depends_on([term.logp], population.symbols)):
        y = np.ravel(graph.data[term.observed])
        return np.stack([*distributions.log_tails(y), distributions.log_mass(y)])
    try:
        tails = [f(term.distribution, term.observed, False) for f in (pm.logcdf, pm.logccdf)]
    except NotImplementedError:
        raise NotExact from None
    is_atom = [pt.eq(term.observed, atom) for atom in families.atoms(term.distribution)]
    has_mass = reduce(pt.or_, is_atom, pt.constant(distributions.is_discrete))
    logs = evaluable(term.name, [*tails, pt.switch(has_mass, term.logp, -np.inf)])
    values = graph.space.values(x)
    by_row = (with_checks_by_row(log, population.symbols, values) for log in logs)
    means = [pt.log(scenario.over_discrete(term.name, pt.exp(log), graph)) for log in by_row]
    return np.stack([np.broadcast_to(own, term.shape).ravel() for own in evaluate(means, values)])


def _normal_quantiles(logs: Array, rng: np.random.Generator) -> Array:
    """Each tail is worked in its own logarithm, so that outliers keep their digits."""
    below, above, mass = logs
    with np.errstate(all="ignore"):
        moved_above = mass + np.log(rng.random(mass.shape))
        share = np.exp(np.fmin(moved_above - below, 0)) * (moved_above > -np.inf)
        below = below + np.log1p(-share)
        above = np.logaddexp(above, moved_above)
    return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))
