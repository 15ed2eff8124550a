"""What is in a table, before any markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral, Real

import numpy as np
import pandas as pd

from ppmle.arrays import Indices
from ppmle.text.numbers import Number, number

MOST_PRINTED_ROWS = 30  # The most rows that a result prints. Its attributes hold them all.


@dataclass(frozen=True, eq=False)
class Table:
    """A cell is text, a ``Number`` that is already rounded, or a number.

    Attributes:
        frame: The cells. The index labels the rows.
        number_format: How to write the floats among them.
        title: What a terminal or a notebook shows above the table.
        footer: Rows, each with its label first, that a paper sets apart at the end.
        notes: Sentences to show below.
    """

    frame: pd.DataFrame
    number_format: str = ".6g"
    _: KW_ONLY
    title: str = ""
    footer: Sequence[Sequence[object]] = ()
    notes: Sequence[str] = ()

    @cached_property
    def values(self) -> list[list[object]]:
        """The header and then the rows, unrounded, with a column for each level of the index."""
        columns, index = self.frame.columns, self.frame.index
        names = [" ".join(map(str, x)).strip() if isinstance(x, tuple) else x for x in columns]
        corner = ["" if name is None else name for name in index.names]
        labels = index.to_frame(index=False).itertuples(index=False, name=None)
        rows = zip(labels, self.frame.astype(object).to_numpy(), strict=True)
        return [[*corner, *names], *([*label, *cells] for label, cells in rows)]

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.values[0]]

    @cached_property
    def body_rows(self) -> list[list[str]]:
        return [list(map(self._written, row)) for row in self.values[1:]]

    @cached_property
    def footer_rows(self) -> list[list[str]]:
        return [list(map(self._written, row)) for row in self.footer]

    @cached_property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it holds numbers and so is aligned to the right."""
        columns = zip(self.header, *self.body_rows, *self.footer_rows, strict=True)
        return [any(isinstance(cell, Number) for cell in column) for column in columns]

    def _written(self, cell: object) -> str:
        if cell is None or cell is pd.NA:
            return ""
        if isinstance(cell, bool) or not isinstance(cell, Real):
            return cell if isinstance(cell, Number) else str(cell)
        if isinstance(cell, Integral):
            return Number(cell)
        return number(float(cell), self.number_format)


def from_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> pd.DataFrame:
    """The cells of a table. Each row begins with its label, and names may repeat."""
    # As objects, or pandas would turn each Number into plain text.
    cells = pd.DataFrame(list(rows), columns=header, dtype=object)
    return cells.iloc[:, 1:].set_axis(cells.iloc[:, 0]).rename_axis(header[0] or None)


def from_columns(columns: Mapping[str, Iterable[object]]) -> pd.DataFrame:
    """The cells of a table. The first column holds the labels."""
    return from_rows(list(columns), zip(*columns.values(), strict=True))


def largest(sizes: pd.Series, most: int) -> Indices:
    """The positions of the ``most`` largest sizes, in the table's own order."""
    return np.sort(np.argsort(-sizes.to_numpy(float), kind="stable")[:most])
