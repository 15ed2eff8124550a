"""Work that is shared among threads gives what one thread would."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from ppmle import threads


@pytest.mark.parametrize("count", [1, 4])
def test_blocks_are_added_in_order(count):
    with threadpool_limits(count):
        starts = threads.fold(lambda rows: [rows.start], list.__add__, threads.cut(500, 1))
    assert starts == list(range(500))


def test_an_error_in_one_block_reaches_the_caller():
    with threadpool_limits(4), pytest.raises(ZeroDivisionError):
        threads.fold(lambda rows: 1 / (rows.start - 37), float.__add__, threads.cut(100, 1))


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (300_000, 8), (3, 800_000)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_pieces_hold_each_number_once(shape, order):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape, order=order)
    pieces = threads.of_pieces(np.ravel, values)
    assert np.array_equal(np.sort(np.concatenate(pieces)), np.arange(values.size))
