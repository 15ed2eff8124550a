"""A fit is its own: later edits to the user's arrays, and other threads, do not reach it."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.sparse import dot
from scipy import sparse

import ppmle
from ppmle.model.data import snapshot
from ppmle.model.data.original import original_data
from tests.support import fit


def arrays(n):
    rng = np.random.default_rng(5)
    x = rng.normal(size=n)
    return x, x + rng.normal(size=n)


def plain(x, y):
    pm.Normal("y", pm.Normal("b") * x, 1, observed=y)
    return [x, y]


def masked(x, y):
    is_treated = x > 0
    pm.Normal("y", pm.Normal("b") * is_treated, 1, observed=y)
    return [is_treated]


def closed_over(x, y):
    pm.CustomDist("y", pm.Normal("b"), logp=lambda v, b: -((v - b * x) ** 2) / 2, observed=y)
    return [x]


def sparse_design(x, y):
    design = sparse.csr_matrix(x[:, None])
    pm.Normal("y", dot(design, pm.Normal("b")[None]), 1, observed=y)
    return [design.data]


def in_a_potential(x, y):
    pm.Potential("y", -((y - pm.Normal("b") * x) ** 2) / 2)
    return [x, y]


@pytest.mark.parametrize("n", [6, 60])
@pytest.mark.parametrize("declare", [plain, masked, closed_over, sparse_design, in_a_potential])
def test_edits_to_small_arrays_change_nothing(declare, n):
    with pm.Model() as model:
        given = declare(*arrays(n))
    expected, result = ppmle.lr_test(fit(model), {"b": 0.2}).statistic, fit(model)
    for array in given:
        array[:] = ~array if array.dtype == bool else array[::-1] * 3
    assert ppmle.lr_test(result, {"b": 0.2}).statistic == expected


def test_edits_to_the_arrays_of_restrictions_change_nothing():
    x, y = arrays(20)
    contrast, total, top = np.array([1.0, 1.0, 0.0]), np.array(0.5), np.full(3, 9.0)
    with pm.Model() as model:
        pm.Normal("y", np.c_[x, x**2, x**3] @ pm.Normal("b", shape=3), 1, observed=y)
    options = {
        "constraints": ppmle.Equal(lambda b: contrast @ b, total),
        "bounds": {"b": (-9, top)},
    }
    expected, result = ppmle.confint(fit(model, **options)), fit(model, **options)
    for array in (contrast, total, top):
        array.flat[0] = 0.01
    assert np.allclose(ppmle.confint(result)["b"], expected["b"])


def test_pymc_is_lent_the_data_that_were_fitted():
    x, y = arrays(6)
    with pm.Model() as model:
        plain(x, y)
    graph = fit(model).problem.graph

    def logp():
        return model.datalogp.eval({model.rvs_to_values[model["b"]]: 1.0}, mode="FAST_COMPILE")

    before = logp()
    x *= 2
    with original_data(graph):
        assert logp() == before
    assert logp() != before


def test_a_density_whose_closure_has_changed_is_not_run_again():
    with pm.Model() as model:
        [x] = closed_over(*arrays(6))
    result = fit(model)
    before = ppmle.sample(result, random_seed=1)["posterior"]
    x *= 2
    assert ppmle.sample(result, random_seed=1)["posterior"].equals(before)
    with pytest.raises(ppmle.ModelError, match="has changed since the fit"):
        ppmle.compare_posterior(result, sample_kwargs={}, progressbar=False)
    with pytest.raises(ppmle.ModelError, match="has changed since the fit"):
        ppmle.residuals(result)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1]])
def test_an_edit_to_an_array_too_large_to_copy_is_noticed(layout, monkeypatch):
    monkeypatch.setattr(snapshot, "_COPIED_UP_TO", 800)
    x, y = arrays(100)
    design = layout(np.c_[x, x**2])
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", shape=2), 1, observed=y)
    result = fit(model)
    copied, expected = pickle.loads(pickle.dumps(result)), ppmle.confint(result)
    design[[3, 4]] = design[[4, 3]]
    for changed in (result, copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        with pytest.raises(ppmle.ModelError, match=r"shape \(100, 2\) has been changed in place"):
            ppmle.confint(changed, ci_kind="profile")
        # A linear coefficient's default interval reads no data.
        assert ppmle.confint(changed).equals(expected)
    assert np.allclose(ppmle.confint(copied)["b"], expected["b"])
    assert len(ppmle.summary(result)) == 2


def test_an_edit_to_an_array_inside_a_loop_is_noticed():
    x, y = arrays(6)
    with pm.Model() as model:
        b = pm.Normal("b")
        means = pytensor.scan(
            lambda k, b: (b * x)[k], np.arange(6), non_sequences=[b], return_updates=False
        )
        pm.Normal("y", means, 1, observed=y)
    expected, result = ppmle.lr_test(fit(model), {"b": 0.2}).statistic, fit(model)
    x *= 2
    try:
        assert ppmle.lr_test(result, {"b": 0.2}).statistic == expected
    except ppmle.ModelError as error:
        assert "changed in place" in str(error)


def test_a_fit_never_touches_the_warning_filters_so_threads_cannot_tangle_them():
    models = []
    for n in range(20, 28):
        with pm.Model() as model:
            plain(*arrays(n))
        models.append(model)
    fit(models[0])
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: ppmle.confint(fit(model)), models))
    assert warnings.filters == before


class ReadsItsOwnData(pytensor.graph.Op):
    def __init__(self, data):
        self.data = data

    def make_node(self, mean):
        return pytensor.graph.Apply(self, [mean], [mean.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(-np.sum((self.data - inputs[0]) ** 2) / 2)


def of_an_op(y):
    with pm.Model() as model:
        pm.Potential("y", ReadsItsOwnData(y)(pm.Normal("mean")))
    return fit(model)


def of_a_density(y):
    density = ppmle.Density(logpdf=lambda x, mean: -((x + y - mean) ** 2).mean() / 2 + 0 * x)
    return ppmle.fit_distribution(density, np.zeros(y.size), initvals={"mean": 0})


@pytest.mark.parametrize("fitted", [of_an_op, of_a_density])
def test_an_edit_to_what_a_black_box_reads_is_refused(fitted):
    y = arrays(30)[1]
    result = fitted(y)
    assert ppmle.lr_test(result, {"mean": 0}).statistic == pytest.approx(30 * y.mean() ** 2)
    y += 1
    with pytest.raises(ppmle.ModelError, match="has changed since"):
        ppmle.lr_test(result, {"mean": 0})
