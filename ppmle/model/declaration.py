"""What a model declares, as opposed to the rows of data that its likelihood sums over."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.stabilise import stabilise
from ppmle.model.data import snapshot
from ppmle.model.layout import Field
from ppmle.model.roles import Roles
from ppmle.model.space import Space


@dataclass(frozen=True, eq=False)
class Declaration:
    """A model's names, supports and Deterministics. ``ModelGraph`` adds its log densities."""

    model: pm.Model
    roles: Roles
    space: Space
    # PyMC's initial point on the natural scale. It need not be in the support.
    initial: Vector
    # What each random variable and large constant of the model becomes in our graphs.
    substitutes: Mapping[Variable, Variable]
    coords: Mapping[str, Any]
    deterministics: Mapping[str, Variable]
    shared_arrays: tuple[snapshot.SharedArray, ...] = ()

    def without_rows(self, deterministics: Collection[str]) -> "Declaration":
        """What holds for any other rows too, given the Deterministics that use none."""
        own = {field.name: getattr(self, field.name) for field in fields(Declaration)}
        own["deterministics"] = {name: self.deterministics[name] for name in deterministics}
        return Declaration(**own)

    def require_unchanged(self, purpose: str) -> None:
        """Refuse to go on if the user has edited an array that could not be copied."""
        for array in self.shared_arrays:
            if not array.is_intact:
                raise ModelError(
                    f"{purpose or 'This'} needs the data that were fitted, but "
                    f"{array.name or 'an array'} of shape {array.values.shape} has been changed "
                    "in place since. Fit again, or give the model a copy of an array that you "
                    "mean to change."
                )

    def express(self, variables: Sequence[Variable]) -> list[Variable]:
        """Expressions of the model's variables as graphs of the coordinates and the data."""
        graphs = stabilise(as_tensors(rebuild(variables, replace=self.substitutes)))
        return snapshot.with_own_constants(graphs)

    def field(self, name: str, shape: Sequence[int]) -> Field:
        """The labels of an array that has the dims of this variable of the model."""
        return Field.of(name, shape, self.model.named_vars_to_dims.get(name, ()), self.coords)

    def prior_name(self, name: str) -> str:
        """The family of a free variable's prior, as PyMC prints it. It is only for messages."""
        op = self.model[name].owner.op
        return getattr(op, "_print_name", [str(getattr(op, "name", "own"))])[0]
