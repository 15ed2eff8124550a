"""The one place where replicates are run."""

from collections.abc import Callable

import numpy as np

from ppmle.arrays import Seed
from ppmle.problem.replication import generator
from ppmle.progress import progress
from ppmle.workers import Workers, mapping


def map_replicates[T](
    task: Callable[[np.random.Generator], T],
    draws: int,
    random_seed: Seed,
    *,
    workers: Workers = None,
    title: str = "Refitting",
    progressbar: bool = True,
) -> list[T]:
    """The results of a pure task, each from a generator of its own.

    Replicate k is therefore the same however many there are, and wherever or whenever it runs.
    """
    results = []
    with progress(title, draws, show=progressbar) as advance, mapping(task, workers) as run:
        for result in run(generator(random_seed).spawn(draws)):
            results.append(result)
            advance("")
    return results
