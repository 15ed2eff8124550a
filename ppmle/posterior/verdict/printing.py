"""The tables of a printed comparison."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ppmle.arrays import Indices
from ppmle.text.numbers import Number, formatted, rounded
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_columns, from_rows, largest

# Numbers are rounded as for an error this many times as large: two digits of the error are enough
# beside a mean that has Monte Carlo error.
_COARSER = 10


def tables_of_one(
    table: pd.DataFrame, groups: pd.DataFrame, worth: pd.DataFrame, intervals: str
) -> list[Table]:
    rows = table.iloc[most_shifted(table, MOST_PRINTED_ROWS)]
    tables = [_estimates(rows, f"Estimates, with {intervals}{_omitted(table)}"), _differences(rows)]
    if len(groups):
        tables.append(_groups(groups))
    if worth.size and worth["observations"].notna().any():
        tables.append(_worth(worth))
    return tables


def table_of_several(tables: Mapping[str, pd.DataFrame]) -> Table:
    first = next(iter(tables.values()))
    rows = first.iloc[:MOST_PRINTED_ROWS]
    header, columns = ["", "mle (se)"], [rows.index, _with_error(rows["mle"], rows["se"])]
    for name, table in tables.items():
        rows = table.iloc[:MOST_PRINTED_ROWS]
        header += [f"{name}: mean (sd)", "shift"]
        columns += [_with_error(rows["mean"], rows["sd"]), _formatted(rows["shift"], "+.2f")]
    title = "Estimates, and shifts in standard errors" + _omitted(first)
    return Table(from_rows(header, zip(*columns, strict=True)), title=title)


def most_shifted(table: pd.DataFrame, most: int) -> Indices:
    """A shift that is undefined counts as the largest, since there the prior matters most."""
    return largest(table["shift"].abs().fillna(np.inf).where(table["se"] != 0, 0.0), most)


def _omitted(table: pd.DataFrame) -> str:
    return f": {MOST_PRINTED_ROWS} of {len(table):,} rows" if len(table) > MOST_PRINTED_ROWS else ""


def _estimates(rows: pd.DataFrame, title: str) -> Table:
    errors = np.fmin(rows["se"].where(rows["se"] > 0), rows["sd"].where(rows["sd"] > 0))

    def cells(name: str) -> list[Number]:
        return list(map(rounded, rows[name], _COARSER * errors))

    def interval(prefix: str) -> list[Number]:
        ends = zip(cells(f"{prefix}lower"), cells(f"{prefix}upper"), strict=True)
        return [Number(f"({lower}, {upper})") for lower, upper in ends]

    columns = {
        "": rows.index,
        "mle": cells("mle"),
        "se": cells("se"),
        "likelihood": interval("mle_"),
        "map": cells("map"),
        "mean": cells("mean"),
        "sd": cells("sd"),
        "posterior": interval("post_"),
    }
    return Table(from_columns(columns), title=title)


def _differences(rows: pd.DataFrame) -> Table:
    columns = {
        "": rows.index,
        "shift": _formatted(rows["shift"], "+.2f"),
        "mcse": _formatted(rows["shift_mcse"], ".2f"),
        "pull": _formatted(rows["pull"], "+.2f"),
        "skew": _formatted(rows["skew"], "+.2f"),
        "sd_ratio": _formatted(rows["sd_ratio"], ".2f"),
        "overlap": _formatted(rows["overlap"], ".0%"),
        "main_prior": rows["main_prior"],
    }
    title = "Differences, in standard errors: shift = pull of the priors + skew"
    return Table(from_columns(columns), title=title)


def _groups(groups: pd.DataFrame) -> Table:
    rows = groups.iloc[:MOST_PRINTED_ROWS]
    columns = {
        "": rows.index,
        "mode (se)": _with_error(rows["mode"], rows["se"]),
        "mean (sd)": _with_error(rows["mean"], rows["sd"]),
    }
    title = "Conditional modes beside the posterior" + _omitted(groups)
    return Table(from_columns(columns), title=title)


def _worth(worth: pd.DataFrame) -> Table:
    rows = worth.nlargest(MOST_PRINTED_ROWS, "share", keep="first")
    counts = [formatted(n, ",.0f" if abs(n) >= 100 else "z.2g") for n in rows["observations"]]
    columns = {"": rows.index, "observations": counts, "share": _formatted(rows["share"], ".0%")}
    return Table(from_columns(columns), title="What each prior is worth" + _omitted(worth))


def _with_error(values: pd.Series, errors: pd.Series) -> list[Number]:
    return [
        Number(f"{rounded(value, _COARSER * error)} ({rounded(error, _COARSER * error)})")
        for value, error in zip(values, errors, strict=True)
    ]


def _formatted(values: pd.Series, spec: str) -> list[Number]:
    return [formatted(value, spec) for value in values]
