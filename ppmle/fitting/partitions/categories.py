"""One list of categories for each categorical column. Dask lets every partition have its own."""

from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from ppmle.errors import ModelError
from ppmle.fitting.partitions.partition import Partition

type Dtypes = Mapping[Hashable, pd.CategoricalDtype]


def categorical_dtypes(partition: Partition) -> Dtypes:
    return dict(partition.rows.select_dtypes("category").dtypes)


def common_dtypes(partitions: Sequence[Dtypes]) -> Dtypes:
    """For each column whose categories differ, those that the whole column would have."""
    common = {}
    for name in dict.fromkeys(name for dtypes in partitions for name in dtypes):
        own = [dtypes[name] for dtypes in partitions if name in dtypes]
        if all(dtype.categories.equals(own[0].categories) for dtype in own):
            continue
        lists = sorted((d.categories for d in own if len(d.categories)), key=len, reverse=True)
        levels = lists[0].append(lists[1:]).unique()
        if len(levels) > len(lists[0]) and all(each.is_monotonic_increasing for each in lists):
            levels = levels.sort_values()
        is_order_known = all(levels[levels.isin(each)].equals(each) for each in lists)
        if own[0].ordered and not (is_order_known and len(levels) == len(lists[0])):
            raise ModelError(
                f"The partitions have different ordered categories for {name}, so their order is "
                "not known. Give the whole DataFrame one, with astype(pd.CategoricalDtype(...))."
            )
        common[name] = pd.CategoricalDtype(levels, own[0].ordered)
    return common


def recoded(dtypes: Dtypes, partition: Partition) -> Partition:
    """``astype`` would not do: it takes the same categories in another order for the same type."""
    rows = partition.rows.copy(deep=False)
    for name, to in dtypes.items():
        rows[name] = rows[name].astype("category").cat.set_categories(to.categories, to.ordered)
    return Partition(partition.builder, partition.number, rows)
