"""The terms of a model that are not in its likelihood, and what each depends on."""

from collections.abc import Mapping

import numpy as np
from pytensor.graph import Variable, ancestors

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import Program
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import rebuild
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.terms import Term


def prior_terms(graph: ModelGraph, space: Space) -> list[Term]:
    """The priors of the space's variables, then whatever ``likelihood=`` left out."""
    model = graph.model
    observed = [rv for rv in model.observed_RVs if rv in graph.substitutes]
    left_out = [graph.term(v) for v in [*observed, *model.potentials] if v not in graph.roles.terms]
    return [
        *(graph.term(model[name]) for name in space.slices),
        *(term for term in left_out if variables_in(term, graph.space)),
    ]


def variables_in(term: Term, space: Space) -> list[str]:
    """The variables of the space whose values enter the term."""
    return [p.name for p in space.parameters_in([term.logp])]


def hyperparameters(graph: ModelGraph, terms: list[Term]) -> Mapping[str, Variable]:
    """The input that stands for each variable that these terms need and the likelihood does not."""
    used = set(ancestors([term.logp for term in terms]))
    return {
        rv.name: root
        for rv in graph.roles.uninformed
        for root in ancestors([graph.substitutes[rv]])
        if root in graph.data and root in used
    }


def prior_draws(graph: ModelGraph, name: str, count: int) -> Array:
    """Seeded draws of a free variable from its prior, with its parents drawn too."""
    lifted = {old: new for old, new in graph.substitutes.items() if old.owner is None}
    [variable] = as_tensors(rebuild([graph.model[name]], replace=lifted))
    rngs = generators([variable])
    program = Program(rngs, [variable]).bind(graph.data)
    rng = np.random.default_rng(0)
    try:
        with np.errstate(all="ignore"):
            draws = [program(*rng.spawn(len(rngs)))[0] for _ in range(count)]
    except (NotImplementedError, ValueError, np.linalg.LinAlgError) as error:
        raise ModelError(f"The prior of {name} cannot be drawn from: {error}") from None
    return np.array(draws, dtype=float)
