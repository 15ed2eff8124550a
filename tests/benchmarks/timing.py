"""How ppmle and its Python peers are timed."""

import time

FEWEST_ROUNDS, MOST_ROUNDS, PATIENCE = 2, 5, 12.0


def timed(work):
    """The least wall-clock seconds of a few rounds, fewer if they are long, and the result.

    A first round can take several times as long, while the system maps fresh memory.
    """
    seconds = []
    while len(seconds) < (MOST_ROUNDS if sum(seconds) < PATIENCE else FEWEST_ROUNDS):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result
