"""The mean of each response at new data, as rows of a comparison."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppmle.fitting.quantities.delta import derived_estimates
from ppmle.fitting.quantities.selection import Selected
from ppmle.fitting.result import Fit
from ppmle.inference.prediction.scenario import Scenario, Target


def predicted(fit: Fit, data: Mapping[str, Any] | None) -> list[Selected]:
    if data is None:
        return []
    scenario = Scenario(fit, "A prediction", data)
    return [_mean(scenario, scenario.target(name)) for name in scenario.names(None)]


def _mean(scenario: Scenario, target: Target) -> Selected:
    problem, solution, field = scenario.problem, scenario.solution, target.field
    everything, (lower, upper) = np.arange(field.size), scenario.limits(target)
    if problem.space.size != problem.graph.space.size:
        found = scenario.vantage.estimates(target.summand)
        return Selected(field, everything, found, lower, upper, False, is_random=True)
    function = target.mean
    found = derived_estimates(function, problem, solution)
    return Selected(field, everything, found, lower, upper, False, function)
