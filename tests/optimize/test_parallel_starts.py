import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import ppmle


@pytest.mark.parametrize("seed", [1, 3])
def test_one_observed_variable_leads_the_search_past_the_false_maxima_of_another(seed):
    rng, beacons = np.random.default_rng(seed), np.array([[-3.0, 2.0], [11.0, 3.0]])
    angle = np.linspace(0, 1.7 * np.pi, 26)
    truth = np.column_stack([angle + 6 * np.sin(angle), 4 - 4 * np.cos(angle)])
    moves = rng.normal(np.diff(truth, axis=0), 0.4)
    ranges = rng.normal(np.linalg.norm(truth[1:, None] - beacons, axis=-1), 0.25)
    with pm.Model() as model:
        position = pm.Flat("position", shape=(25, 2))
        path = pt.concatenate([np.zeros((1, 2)), position])
        pm.Normal("moves", path[1:] - path[:-1], 0.4, observed=moves)
        distance = pt.sqrt(((position[:, None] - beacons) ** 2).sum(axis=-1))
        pm.Normal("ranges", distance, 0.25, observed=ranges)
    from_the_truth = ppmle.fit(model, initvals={"position": truth[1:]}, starts=1)
    assert ppmle.fit(model).loglik > from_the_truth.loglik - 1e-6
