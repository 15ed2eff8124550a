"""A model with discrete latents, split into the blocks within which they are summed out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices
from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import depends_on
from ppmle.model.discrete.ranges import discrete_latent
from ppmle.model.discrete.states import Blocks, States
from ppmle.model.discrete.tables import Table, summands, with_checks_by_row
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.space import Space
from ppmle.model.terms import Term
from ppmle.text.wording import listing

# Up to this many states, each gets a copy of the graph. The sum is then elementwise, as is needed
# to differentiate it by rows and to search a sample of them.
_MOST_WRITTEN_OUT = 8


class DiscreteJoint:
    """``graph`` has the densities of the named latents among its terms."""

    def __init__(self, graph: ModelGraph, names: Sequence[str]) -> None:
        self.graph, self.names = graph, names
        densities = [term for term in graph.terms if term.name in names]
        self.latents = [discrete_latent(graph, term) for term in densities]
        least = {latent.symbol: latent.lower for latent in self.latents}
        kept = tuple(p for p in graph.space.parameters if p.name not in names)
        if moving := [p.name for p in kept if depends_on([p.natural], least)]:
            raise ModelError(
                f"The range of {listing(moving)} is set by a variable that is summed out. Give it "
                "a fixed range with bounds=."
            )
        # A latent that lends only its shape to a graph needs some value there.
        self.space = space = Space(kept, {**graph.data, **least})
        self.anchor = graph.anchor[graph.space.mask(*space.slices)]
        self._involved = [term for term in data_terms(graph) if depends_on([term.logp], least)]
        self._rows = [
            (term, with_checks_by_row(rows, list(least), space.values(self.anchor)))
            for term in [*self._involved, *densities]
            for rows in ([term.logp] if term.shape else summands(term.logp))
        ]
        self.blocks = Blocks(self.latents, [rows for _, rows in self._rows], space, self.anchor)
        pairs = zip(self._rows, self.blocks.of_rows, strict=True)
        self._of_term = {term: blocks for (term, _), blocks in pairs if term in self._involved}
        # Those with no data come last, and their sums are 1.
        observed = self.blocks.of_rows[: sum(term in self._involved for term, _ in self._rows)]
        self.n_observed = 1 + max((int(own.max()) for own in observed), default=-1)

    @property
    def has_counts(self) -> bool:
        return any(latent.is_count for latent in self.latents)

    @property
    def are_all_tied(self) -> bool:
        """Whether several latent values share the only block that has both latents and data."""
        sizes = self.blocks.sizes[: self.n_observed]
        return bool(np.count_nonzero(sizes) == 1 and sizes.max() > 1)

    @cached_property
    def table(self) -> Table:
        graphs = (rows for _, rows in self._rows)
        return Table(self.blocks, list(zip(graphs, self.blocks.of_rows, strict=True)))

    def summed(self, states: States) -> ModelGraph:
        """The model of the parameters alone. One term has a row for each block with any data."""
        is_short = not self.has_counts and len(states.log_weights) <= _MOST_WRITTEN_OUT
        logp = self.table.written_out(states) if is_short else self.table.log_sum()
        if self.n_observed < self.blocks.count:
            logp = logp[: self.n_observed]
        total = Term(listing(t.name for t in self._involved), logp, (self.n_observed,), None)
        terms = [total if t in self._involved else t for t in data_terms(self.graph)]
        data = {**self.space.data, **({} if is_short else self.table.data(states))}
        initial = self.space.layout.join(self.graph.space.layout.split(self.graph.initial))
        space, given = replace(self.space, data=data), tuple(dict.fromkeys(terms))
        return replace(self.graph, space=space, initial=initial, given_terms=given)

    @cached_property
    def row_of_observation(self) -> Indices | None:
        """That of each observation among the rows of ``summed``. None if it has its own."""
        rows, taken, first = [], 0, None
        for term in data_terms(self.graph):
            if term not in self._involved:
                rows.append(taken + np.arange(term.n_rows))
                taken += term.n_rows
                continue
            if first is None:
                first, taken = taken, taken + self.n_observed
            rows.append(first + self._of_term[term].ravel()[: term.n_rows])
        found = np.concatenate(rows)
        return None if np.array_equal(found, np.arange(found.size)) else found
