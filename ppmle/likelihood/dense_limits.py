"""The sizes past which a likelihood's dense matrices are refused before they are made."""

from ppmle.errors import ModelError
from ppmle.model.space import Space

# A fit holds about six matrices of the information's size at once.
MOST_PARAMETERS = 15_000
MOST_SCORES = 1_000_000_000
_COPIES = 6


def require_dense_information(space: Space) -> None:
    if space.size <= MOST_PARAMETERS:
        return
    name, where = max(space.slices.items(), key=lambda item: item[1].stop - item[1].start)
    raise ModelError(
        f"The model has {space.size:,} parameters, {where.stop - where.start:,} of them in "
        f"{name}, and the limit is {MOST_PARAMETERS:,}: their information matrix is dense, and "
        f"working with it would take {_gigabytes(_COPIES * space.size**2)}. Merge levels, or "
        f"give {name} a prior whose scale is estimated, so that it is integrated out."
    )


def require_dense_scores(n_rows: int, n_parameters: int) -> None:
    if (count := n_rows * n_parameters) > MOST_SCORES:
        raise ModelError(
            f"This needs the score of each of {n_rows:,} rows in each of {n_parameters:,} "
            f"parameters, which would take {_gigabytes(count)}; the limit is "
            f"{_gigabytes(MOST_SCORES)}. The model-based errors and the bootstrap need none."
        )


def _gigabytes(numbers: int) -> str:
    return f"{8 * numbers / 1e9:,.0f} GB"
