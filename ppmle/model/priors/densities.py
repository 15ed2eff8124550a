"""The log density of a variable whose prior is replaced, wholly or in part."""

from collections.abc import Callable, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import new_input, rebuild, with_inputs_replaced
from ppmle.model.bambi import centring
from ppmle.model.families import is_random
from ppmle.model.priors.replacements import Replacement, keeps_own_prior
from ppmle.model.reader import ModelGraph
from ppmle.model.terms import Term, evaluable, log_density
from ppmle.text.wording import listing

type Logp = Callable[[Variable, Variable], Variable]


def replaced_term(graph: ModelGraph, new: list[Replacement]) -> Term:
    """The density of the variable on its natural scale, as a graph of the coordinates."""
    name, keys = new[0].parameter.name, listing(each.key for each in new)

    def logp(distribution: Variable, value: Variable) -> Variable:
        return log_density(f"the prior on {keys}", distribution, [value])

    try:
        [density] = evaluable(name, [_density(graph, new, graph.substitutes, logp)])
        shape = shape_of(density, graph.at_anchor)
    except ModelError as error:
        raise ModelError(f"priors: {error}") from None
    except (TypeError, *IMPOSSIBLE) as error:
        raise ModelError(f"priors: the prior on {keys} cannot be evaluated: {error}") from None
    is_plain = new[0].is_whole and is_random(new[0].prior) and centring(graph.model[name]) is None
    distribution = _expressed(new[0].prior, graph.substitutes) if is_plain else None
    return Term(name, density, shape, distribution)


def replaced_potential(graph: ModelGraph, new: list[Replacement]) -> Variable:
    """The same density as PyMC derives it, as an expression of the model's variables."""
    symbols = {rv: new_input(rv.name, rv.type.dtype, rv.type.shape) for rv in graph.model.free_RVs}
    substitutes = {rv: typed_as(rv, symbol) for rv, symbol in symbols.items()}
    density = _density(graph, new, substitutes, lambda *pair: pm.logp(*pair, warn_rvs=False))
    variables = {v: rv.values if has_named_dims(rv) else rv for rv, v in symbols.items()}
    constants = {symbol: v for v, symbol in graph.substitutes.items() if v.owner is None}
    return rebuild([density], replace=variables | constants)[0]


def _density(
    graph: ModelGraph, new: list[Replacement], substitutes: Mapping[Variable, Variable], logp: Logp
) -> Variable:
    parameter = new[0].parameter
    rv, shape = graph.model[parameter.name], parameter.field.shape
    value = pt.specify_shape(_expressed(rv, substitutes), shape)
    shift = centring(rv)
    stated = value if shift is None else value + _expressed(shift, substitutes)
    if new[0].is_whole:
        return logp(_expressed(new[0].prior, substitutes), stated)
    total = pt.zeros(shape)
    if keeps_own_prior(new):
        # The replaced elements are held where the old density is finite, to keep NaN out of slopes.
        is_new = np.zeros(shape, dtype=bool)
        is_new.flat[np.concatenate([each.positions for each in new])] = True
        held = graph.space.named(graph.some_point)[parameter.name].astype(value.dtype)
        kept = typed_as(rv, pt.where(is_new, held, value))
        [total] = as_tensors([logp(with_inputs_replaced(rv, substitutes), kept)])
    for each in new:
        prior = _expressed(each.prior, substitutes)
        if each.scale is None:
            density = logp(prior, stated.ravel()[each.positions[0]])
        else:
            image, jacobian = each.scale.at(value)
            density = logp(prior, image)
            if density.ndim < image.ndim:  # A joint prior, which the caller has seen is for all.
                return density.sum() + jacobian.sum()
            density += jacobian
        if not shape:
            return density.sum()
        total = total.ravel()[each.positions].set(density.ravel()).reshape(shape)
    return total


def _expressed(variable: Variable, substitutes: Mapping[Variable, Variable]) -> Variable:
    return as_tensors(rebuild([variable], replace=substitutes))[0]
