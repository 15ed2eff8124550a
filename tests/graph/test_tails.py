"""Links stay exact in the tails, however they are spelled."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.reader import read_model

ROOT_TWO = np.sqrt(2)
SPELLINGS = [
    (stats.logistic, pm.math.sigmoid),
    (stats.logistic, lambda t: 1 / (1 + pt.exp(-t))),
    (stats.logistic, lambda t: pt.exp(t) / (1 + pt.exp(t))),
    (stats.logistic, lambda t: 1 - (pt.exp(t) + 1) ** -1),
    (stats.logistic, lambda t: 0.5 + 0.5 * pt.tanh(t / 2)),
    (stats.logistic, lambda t: pm.math.sigmoid(t * np.ones(3))[1]),
    (stats.norm, pm.math.invprobit),
    (stats.norm, lambda t: 0.5 * (1 + pt.erf(t / ROOT_TWO))),
    (stats.norm, lambda t: 0.5 + pt.erf(t / pt.sqrt(2)) / 2),
    (stats.norm, lambda t: 1 - pt.erfc(t / ROOT_TWO) / 2),
    (stats.norm, lambda t: 1 - pm.math.invprobit(-t)),
    (stats.norm, lambda t: pt.exp(pm.logcdf(pm.Normal.dist(), t))),
    (stats.gumbel_l, lambda t: 1 - pt.exp(-pt.exp(t))),
    (stats.gumbel_l, lambda t: -pt.expm1(-pt.exp(t))),
    (stats.gumbel_r, lambda t: pt.exp(-pt.exp(-t))),
]


def likelihood_of(declare):
    with pm.Model() as model:
        declare(pm.Flat("t"))
    return ModelLikelihood(read_model(model))


@pytest.mark.parametrize(
    "family", [pm.Bernoulli, lambda name, p, **k: pm.Binomial(name, 1, p, **k)]
)
@pytest.mark.parametrize(("peer", "link"), SPELLINGS)
def test_a_binary_row_has_the_log_of_its_distribution_function(peer, link, family):
    likelihood = likelihood_of(lambda t: family("y", link(t), observed=[0, 1]))
    for t in (-45.0, -9, -0.3, 8, 9, 45):
        expected = np.array([peer.logsf(t), peer.logcdf(t)])
        assert_allclose(likelihood.pointwise(np.array([t])), expected, rtol=1e-11, atol=1e-15)
        if abs(t) < 10:
            slopes = np.array([-1, 1]) * np.exp(peer.logpdf(t) - expected)
            assert_allclose(likelihood.scores(np.array([t]))[:, 0], slopes, rtol=1e-9, atol=1e-14)
        assert likelihood.expand(np.array([t])).information[0, 0] > -1e-12


@pytest.mark.parametrize(
    ("family", "peer"), [(pm.OrderedLogistic, stats.logistic), (pm.OrderedProbit, stats.norm)]
)
@pytest.mark.parametrize("t", [-50.0, 50.0])
def test_ordinal_cells_do_not_cancel(family, peer, t):
    likelihood = likelihood_of(lambda t: family("y", t, [0.0, 1.0], observed=[0, 1, 2]))
    low, high = peer.logcdf([-t, 1 - t]) if t > 0 else peer.logsf([1 - t, -t])
    expected = [peer.logcdf(-t), high + np.log1p(-np.exp(low - high)), peer.logsf(1 - t)]
    assert_allclose(likelihood.pointwise(np.array([t])), expected, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("alpha", [50.0, 101.0, 1e4, 1e9])
def test_a_negative_binomial_keeps_its_digits_as_it_nears_the_poisson(alpha):
    likelihood = likelihood_of(lambda t: pm.NegativeBinomial("y", mu=3, alpha=t, observed=[4]))
    k = np.arange(4)
    value = (
        np.log1p(k / alpha).sum()
        - (alpha + 4) * np.log1p(3 / alpha)
        + np.log(3**4 / special.gamma(5))
    )
    assert likelihood.value(np.array([alpha])) == pytest.approx(value, abs=1e-12)
    slope = np.sum(1 / (alpha + k)) - np.log1p(3 / alpha) - 1 / (alpha + 3)
    bend = -np.sum((alpha + k) ** -2.0) + 3 / (alpha * (alpha + 3)) + (alpha + 3) ** -2
    _, score, information = likelihood.expand(np.array([alpha]))
    assert_allclose([score[0], -information[0, 0]], [slope, bend], rtol=1e-4)
