"""Importance sampling against long runs of NUTS, whose quantiles are stored."""

import json
import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppmle
from tests.models.posteriors import CASES, PROBABILITIES, QUANTILES, model_of

REFERENCES = json.loads(QUANTILES.read_text())
# An exact sampler would fail somewhere in this file with one seed in a hundred.
LIMIT = stats.norm.isf(0.01 / 2 / sum(map(len, REFERENCES.values())) / len(PROBABILITIES))
# The errors allowed follow from the effective size that is claimed, so that must not be small.
LEAST_ESS = 1000


def errors(posterior, reference):
    """The shares of draws up to NUTS's quantiles, less NUTS's own, in Monte Carlo errors."""
    count, found = posterior.sizes["chain"] * posterior.sizes["draw"], {}
    for label, row in reference.items():
        name, position = label.split()
        draws = posterior[name].to_numpy().reshape(count, -1)[:, int(position)]
        shares, expected = (draws[:, None] <= row["quantiles"]).mean(0), np.array(row["shares"])
        # The chains, the weights and the resampling each add variance. On the arcsine scale it
        # is the same for any share, and the errors in the tails are closer to normal.
        variance = 1 / np.array(row["ess"]) + 1 / posterior.attrs["effective_draws"] + 1 / count
        gap = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(expected)))
        found[label] = np.where(np.isfinite(draws).all(), gap / np.sqrt(variance), np.inf)
    return found


def fitted(name):
    # Several of these likelihoods have no regular maximum, which the fit rightly warns of.
    with warnings.catch_warnings(action="ignore", category=ppmle.FitWarning):
        return ppmle.fit(model_of(CASES[name].declare), progressbar=False)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", CASES)
def test_quantiles_are_those_of_nuts(name):
    tree = ppmle.sample(fitted(name), CASES[name].priors(), random_seed=1, progressbar=False)
    posterior = tree["posterior"]
    assert posterior.attrs["sampling_method"] == "importance sampling"
    assert posterior.attrs["effective_draws"] > LEAST_ESS
    found = errors(posterior, REFERENCES[name])
    assert not {label: z.round(1) for label, z in found.items() if np.abs(z).max() > LIMIT}


def test_the_tolerance_tells_a_slightly_different_prior():
    priors = {"mu": pm.Normal.dist(0, 6.5)}
    posterior = ppmle.sample(fitted("eight_schools"), priors, random_seed=1)["posterior"]
    assert np.abs(errors(posterior, REFERENCES["eight_schools"])["mu 0"]).max() > LIMIT
