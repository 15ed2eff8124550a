"""The estimates and intervals that a report's verdict, tables and plots share."""

from dataclasses import dataclass

import pandas as pd

from ppmle.arrays import Matrix
from ppmle.display import tables
from ppmle.display.report.blocks import Block, Clock
from ppmle.display.report.numbers import MOST_ROWS
from ppmle.display.sources import Element, Sides, elements_of
from ppmle.display.summary import summary
from ppmle.inference.selection import VarNames, select


@dataclass(frozen=True, eq=False)
class Contents:
    sides: Sides
    elements: list[Element]
    wald: pd.DataFrame
    seed: int
    clock: Clock

    @classmethod
    def of(cls, sides: Sides, var_names: VarNames, seed: int, clock: Clock) -> "Contents":
        elements = elements_of(select(sides.fit, var_names))
        return cls(
            sides, elements, summary(sides.fit, var_names, ci_prob=sides.ci_prob), seed, clock
        )

    @property
    def limits(self) -> Matrix:
        return self.wald.iloc[:, 2:4].to_numpy()

    def estimates_block(self) -> Block:
        table = tables.estimates_table(self.wald.iloc[:MOST_ROWS], self.sides.ci_prob, "wald")
        cut = len(self.wald) - MOST_ROWS
        omissions = [f"{cut:,} more rows are not shown."] if cut > 0 else []
        return Block("Estimates", table=table, omissions=omissions)
