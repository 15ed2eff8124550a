"""A model whose data lie elsewhere: its names and supports, but nothing of its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from ppmle.errors import ModelError
from ppmle.model.reader import ModelGraph

ROWS_ELSEWHERE = (
    "This needs the rows themselves, but those of a fit from fit_partitions stay on the workers. "
    "Such a fit has summaries, covariances, profiles and tests. For the rest, use ppmle.fit on "
    "as many rows as one machine holds."
)


@dataclass(frozen=True)
class TermOutline:
    """Stands in for a ``Term``. Asking for its graph or its data is an error."""

    name: str
    n_rows: int
    nobs: int | None
    is_mixture: bool

    def _refuse(self) -> NoReturn:
        raise ModelError(ROWS_ELSEWHERE)

    logp = shape = distribution = observed = observed_shape = is_divisible = property(_refuse)


class Outline(ModelGraph):
    """Read from a few rows, which it withholds so that nothing can take them for all the data."""

    has_black_box = False

    @classmethod
    def of(
        cls, sample: ModelGraph, terms: Sequence[TermOutline], deterministics: Collection[str]
    ) -> "Outline":
        given: dict[str, Any] = {f.name: getattr(sample, f.name) for f in fields(sample)}
        given["deterministics"] = {name: sample.deterministics[name] for name in deterministics}
        given["given_terms"] = tuple(terms)
        return cls(**given)

    @property
    def data(self) -> NoReturn:
        raise ModelError(ROWS_ELSEWHERE)

    def term(self, variable: Any) -> NoReturn:
        raise ModelError(ROWS_ELSEWHERE)
