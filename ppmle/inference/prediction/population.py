"""Averages over the distribution of discrete latents, as for a unit that has not been observed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as
from ppmle.graph.rebuilding import new_input, rebuild
from ppmle.model.discrete.ranges import discrete_latent
from ppmle.model.discrete.states import Blocks, Discrete
from ppmle.model.discrete.tables import BoundTable, Table, with_checks_by_row
from ppmle.model.discrete.windows import first_windows, settled
from ppmle.model.new_data.independence import for_new_data
from ppmle.model.new_data.summaries import DataChange
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.space import Space
from ppmle.model.terms import Term, log_density
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# Probabilities that miss 1 by more than this have left out values, as other data can make them.
_ROUNDING = 1e-8


class Population:
    """``graph`` has the problem's parameters, and holds its discrete latents as if they were data.

    They can therefore have other rows than those that were fitted.
    """

    def __init__(self, problem: Problem) -> None:
        joint, model = problem.graph, problem.graph.model
        substitutes, data, self._latents = dict(joint.substitutes), dict(joint.data), []
        for density in problem.latents.distributions:
            found, rv = discrete_latent(joint, density), model[density.name]
            shape = [1 if n == 1 else None for n in found.lower.shape]
            symbol = new_input(found.name, "int64", shape)
            substitutes[rv] = typed_as(rv, symbol) if has_named_dims(rv) else symbol
            data[symbol] = found.lower.astype(np.int64)
            self._latents.append(Discrete(found.name, symbol, found.lower.min(), found.upper.max()))
        space = Space(problem.space.parameters, data)
        graph = replace(joint, space=space, substitutes=substitutes, initial=problem.initial)
        self.graph = graph.with_terms_of(model[term.name] for term in data_terms(joint))
        self.symbols = [latent.symbol for latent in self._latents]
        self._densities = [graph.term(model[latent.name]) for latent in self._latents]

    def resized(self, change: DataChange) -> ModelGraph:
        """The new graph, in which a latent with a value for each row has one for each new row."""
        old, new = change.fitted.data, change.new.data
        pairs = ((np.shape(old[v]), np.shape(new[v])) for v in change.moved)
        lengths = {n: m for pair in pairs for n, m in zip(*pair, strict=True) if 1 < n != m}
        shapes = {v: [lengths.get(n, n) for n in old[v].shape] for v in self.symbols}
        return change.new.with_data({v: np.resize(old[v], shape) for v, shape in shapes.items()})

    def distributions(self, change: DataChange, *, is_series: bool) -> list[Term]:
        """Those of the latents at the new data, as terms that are drawn as responses are."""
        for term in self.graph.terms:
            if term.distribution is None and depends_on([term.logp], self.symbols):
                raise ModelError(
                    f"The Potential {term.name} involves the discrete latents, so the model does "
                    "not show their distribution in a new unit. See ppmle.latent_summary."
                )
        found = []
        for term, symbol in zip(self._densities, self.symbols, strict=True):
            old, shape = (np.shape(graph.data[symbol]) for graph in (change.fitted, change.new))
            [distribution], logp = as_tensors([term.distribution]), term.logp
            if shape != old or depends_on([distribution], change.moved):
                distribution = for_new_data(
                    change, term.name, distribution, old, is_series=is_series
                )
                distribution = change_dist_size(distribution, shape)
                logp = log_density(term.name, distribution, [symbol])
            found.append(Term(term.name, logp, shape, distribution, symbol, shape))
        return found

    def averaged(
        self, name: str, output: Variable, densities: Sequence[Term], space: Space, x: Vector
    ) -> Variable:
        """The mean of each element over the latents, as a graph of the parameters and the data."""
        if not (densities := _behind(output, densities)):
            return output
        latents = [
            replace(v, lower=np.full(term.shape, v.lower), upper=np.full(term.shape, v.upper))
            for term in densities
            for v in self._latents
            if v.name == term.name
        ]
        rows = [with_checks_by_row(t.logp, self.symbols, space.values(x)) for t in densities]
        blocks = Blocks(latents, [output, *rows], space, x)
        own, *others = blocks.of_rows
        table, found = Table(blocks, list(zip(rows, others, strict=True))), None
        if blocks.can_hold([latent.fewest_nodes for latent in latents]):
            bound = BoundTable(table, space)
            found = settled(blocks, lambda states: bound(x, states), first_windows(blocks))
        if found is None:
            raise ModelError(
                f"{name} depends on too many values of {listing(v.name for v in latents)} at once "
                "to be averaged over them. Use simulate(fit), or summary(fit) for a Deterministic."
            )
        weights = pt.exp(table.graph)[:, own]
        mean = (weights * table.stacked(output)).sum(axis=0)
        mean = pt.switch(pt.abs(weights.sum(axis=0) - 1) < _ROUNDING, mean, np.nan)
        states = {v: pt.constant(values) for v, values in table.data(found.states).items()}
        return rebuild([mean], replace=states)[0]


def _behind(output: Variable, densities: Sequence[Term]) -> list[Term]:
    """The latents in the output, and those that their own distributions depend on."""
    graphs, found = [output], list[Term]()
    for term in reversed(densities):
        if depends_on(graphs, [term.observed]):
            graphs, found = [*graphs, term.logp], [term, *found]
    return found
