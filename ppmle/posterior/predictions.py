"""The mean of each response at new data, as rows of a comparison."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmle.fitting.functions import units_of
from ppmle.fitting.result import Fit
from ppmle.fitting.smooth import smooth
from ppmle.inference.prediction.scenario import Scenario
from ppmle.inference.selection import Selected, derived_estimates


def predicted(fit: Fit, data: Mapping[str, Any] | None) -> list[Selected]:
    if data is None:
        return []
    scenario = Scenario(fit, "A prediction", data)
    problem, solution = scenario.problem, scenario.solution
    chosen = []
    for target in map(scenario.target, scenario.names(None)):
        field = target.field
        function = smooth(target.mean, field.shape, units_of(solution))
        found = derived_estimates(function, problem, solution)
        everything = np.arange(field.size)
        chosen.append(
            Selected(field, everything, found, target.lower, target.upper, False, function)
        )
    return chosen
