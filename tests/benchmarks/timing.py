"""How ppmle and its Python peers are timed."""

import statistics
import time

ROUNDS, PATIENCE = 5, 6.0


def timed(work):
    """The median wall-clock seconds of a few rounds, fewer if they are long, and the result."""
    seconds = []
    while len(seconds) < ROUNDS and sum(seconds) < PATIENCE:
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), result
