"""Fits over partitions on Dask's local scheduler. Those on a cluster are in test_cluster.py."""

import copy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm

import ppmle
from tests.fitting.partitions.models import assert_same_fit, mixture, normal, poisson, table

dd = pytest.importorskip("dask.dataframe")

ROWS = table()


def split(rows=ROWS, count=3):
    return dd.from_pandas(rows, npartitions=count)


def both(build, rows=ROWS, **options):
    return ppmle.fit_partitions(build, split(rows), **options), ppmle.fit(build(rows), **options)


@pytest.fixture(scope="module")
def fits():
    return both(poisson)


def test_the_fit_and_its_clustered_errors_are_those_of_statsmodels(fits):
    peer = sm.GLM(ROWS["count"], sm.add_constant(ROWS[["x", "z"]]), sm.families.Poisson())
    firms = {"groups": pd.factorize(ROWS["firm"])[0]}
    expected = peer.fit(tol=1e-13, cov_type="cluster", cov_kwds=firms)
    found = fits[0].with_cov("cluster", groups="firm", correction="HC1")
    assert found.loglik == pytest.approx(expected.llf, abs=1e-8)
    np.testing.assert_allclose(found.estimates.value, expected.params, atol=1e-8)
    np.testing.assert_allclose(found.estimates.se, expected.bse, rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("observed", {}),
        ("expected", {}),
        ("opg", {}),
        ("sandwich", {}),
        ("sandwich", {"correction": "HC1"}),
        ("cluster", {"groups": ["firm", "year"]}),
    ],
)
def test_covariances_and_score_tests_are_those_in_memory(fits, kind, options):
    in_memory = {k: ROWS[v] if k == "groups" else v for k, v in options.items()}
    found, expected = fits[0].with_cov(kind, **options), fits[1].with_cov(kind, **in_memory)
    assert_same_fit(found, expected)
    assert found.cov_notes == expected.cov_notes
    a, b = (ppmle.score_test(fit, {"beta[z]": 0}).statistic for fit in (found, expected))
    assert a == pytest.approx(b, rel=1e-8)


def test_a_deterministic_is_offered_only_if_it_uses_no_rows(fits):
    found, expected = (ppmle.confint(fit, ["ratio"])["ratio"] for fit in fits)
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    assert "stay on the workers: rate" in str(fits[0])
    with pytest.raises(ppmle.ModelError, match="rate"):
        ppmle.summary(fits[0], ["rate"])


def test_a_deterministic_may_hold_a_large_array_that_is_no_column():
    grid = np.linspace(0, 1, 3000)

    def with_curve(rows):
        pm.Deterministic("curve", (a := pm.Flat("a")) * grid)
        return a

    found = ppmle.summary(ppmle.fit_partitions(with_mean(with_curve), split()), "curve")
    np.testing.assert_allclose(found["mle"], ROWS["y"].mean() * grid, atol=1e-8)


def test_fits_are_compared_only_on_the_same_data(fits):
    smaller = ppmle.fit_partitions(poisson, split(count=2), fixed={"beta[z]": 0})
    expected = ppmle.lr_test(fits[1], {"beta[z]": 0}).statistic
    assert ppmle.lr_test(fits[0], smaller).statistic == pytest.approx(expected, abs=1e-8)
    assert ppmle.lr_test(fits[1], smaller).statistic == pytest.approx(expected, abs=1e-8)
    other = ppmle.fit_partitions(poisson, split(table(seed=1), 2), fixed={"beta[z]": 0})
    with pytest.raises(ppmle.ModelError, match="different data"):
        ppmle.compare_models({"one": fits[0], "other": other})


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: ppmle.residuals(fit),
        lambda fit: ppmle.predict(fit),
        lambda fit: ppmle.bootstrap(fit, 5),
        lambda fit: ppmle.bootstrap(fit, 5, kind="parametric"),
        lambda fit: ppmle.simulation_study(fit, draws=5),
        lambda fit: ppmle.lr_test(fit, {"a": 0}, bootstrap=19),
        lambda fit: ppmle.information_matrix_test(fit),
        lambda fit: ppmle.likelihood_at(fit).scores,
        lambda fit: ppmle.compare_posterior(fit),
        lambda fit: ppmle.confint(fit, workers=2),
        lambda fit: fit.with_cov("hac"),
    ],
)
def test_what_needs_the_rows_says_so(fits, use):
    with pytest.raises(ppmle.ModelError, match="partitions"):
        use(fits[0])


def test_the_fit_can_be_saved_and_drawn_from(fits, tmp_path):
    ppmle.save(fits[0], tmp_path / "fit.nc")
    assert_same_fit(ppmle.load(tmp_path / "fit.nc"), fits[1])
    assert list(fits[0].to_datatree(10).children) == ["posterior"]


def test_a_saved_fit_says_why_it_cannot_be_joined_to_a_model(fits, tmp_path):
    ppmle.save(fits[0], tmp_path / "fit.nc")
    with pytest.raises(ppmle.ModelError, match="fit_partitions keeps none: load it without"):
        ppmle.load(tmp_path / "fit.nc", model=poisson(ROWS))


def test_empty_partitions_single_rows_and_missing_responses_change_nothing():
    rows = ROWS.assign(y=ROWS["y"].mask(ROWS.index.isin([300, 450])))
    pieces = [rows[:0], rows[:1], rows[1:250], rows[:0], rows[250:]]
    with pytest.warns(pm.exceptions.ImputationWarning):
        found = ppmle.fit_partitions(
            normal, dd.from_map(pieces.__getitem__, range(5), meta=rows[:0])
        )
    expected = ppmle.fit(normal(kept := rows.dropna()))
    assert_same_fit(found, expected)
    assert_same_fit(
        found.with_cov("cluster", groups="year"), expected.with_cov("cluster", groups=kept["year"])
    )


def test_a_column_of_weights_counts_as_repeated_rows():
    found = ppmle.fit_partitions(normal, split(), weights="w", method="bhhh")
    expected = ppmle.fit(normal(ROWS.loc[ROWS.index.repeat(ROWS["w"])]))
    assert_same_fit(found.with_cov("sandwich"), expected.with_cov("sandwich"))


def test_a_partition_that_is_rebuilt_with_other_rows_is_an_error():
    shift = [0.0]
    found = ppmle.fit_partitions(lambda rows: normal(rows.assign(y=rows["y"] + shift[0])), split())
    parts = found.problem.likelihood.partitions.items
    # A copy, like a part that Dask has moved, has the rows but not the model.
    shift[0], parts[1] = 0.1, copy.copy(parts[1])
    with pytest.raises(ppmle.ModelError, match=r"partition 1.*changed when it was built again"):
        found.with_cov("sandwich")


def test_large_partitions_start_from_a_sample_and_reach_the_same_fit():
    rows = table(104_000).drop(columns="firm")
    found = ppmle.fit_partitions(poisson, split(rows, 2))
    assert found.problem.likelihood.thinned(16) is not None
    assert_same_fit(found, ppmle.fit(poisson(rows)))


def test_constraints_hold_over_partitions():
    assert_same_fit(*both(normal, constraints=ppmle.Equal(lambda a, b: a + b, 1.0)))


def test_a_mixture_reaches_the_maximum_in_memory():
    found, expected = both(mixture, starts=5)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-8)


def separated(rows):
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.Flat("b") * (rows["z"] > 0.9).to_numpy()
        pm.Bernoulli("y", logit_p=eta, observed=(rows["y"] > 0) | (rows["z"] > 0.9))
    return model


def collinear(rows):
    with pm.Model() as model:
        mean = (pm.Flat("a") + pm.Flat("b")) * rows["x"].to_numpy()
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=rows["y"])
    return model


def exact(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=0 * rows["y"] + 2)
    return model


def uniform(rows):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("top"), observed=5 * rows["z"])
    return model


def step(rows):
    with pm.Model() as model:
        after = rows["year"].to_numpy() > pm.Uniform("change", 1989, 2025)
        mean = pm.math.switch(after, pm.Flat("late"), pm.Flat("early"))
        pm.Normal("y", mean, 1.0, observed=rows["y"] + 3 * (rows["year"] > 2004))
    return model


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
@pytest.mark.parametrize("build", [separated, collinear, exact, uniform, step])
def test_irregular_fits_get_the_diagnosis_that_they_get_in_memory(build):
    found, expected = both(build, starts=1)
    assert expected.findings
    assert_same_fit(found, expected, 1e-6)
    assert [f.message for f in found.findings] == [f.message for f in expected.findings]


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_a_wall_and_a_kink_are_found_among_more_rows_than_reach_the_client():
    def laplace(rows):
        with pm.Model() as model:
            pm.Laplace("y", pm.Flat("mu"), pm.HalfFlat("b"), observed=rows["y"])
        return model

    rows = table(6001)
    top = ppmle.fit_partitions(uniform, split(rows, 2)).estimate["top"]
    assert top == pytest.approx(5 * rows["z"].max(), abs=1e-8)
    middle = ppmle.fit_partitions(laplace, split(rows, 2)).estimate["mu"]
    assert middle == pytest.approx(rows["y"].median(), abs=1e-8)


def with_mean(mean):
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", mean(rows), 1.0, observed=rows["y"])
        return model

    return build


def own_levels(rows):
    codes, levels = pd.factorize(rows["firm"])
    pm.modelcontext(None).add_coord("firm", list(levels))
    return pm.Flat("effect", dims="firm")[codes]


def random_effects(rows):
    return pm.Normal("effect", 0, pm.HalfNormal("tau"), shape=35)[rows["year"].to_numpy() - 1990]


def scaled_among_own_levels(rows):
    level = rows.index % 200 // 100
    codes, levels = pd.factorize(level)
    return pm.Flat("effect", shape=len(levels))[codes] * (rows["x"] / rows["x"].std()).to_numpy()


def with_side_data(rows):
    pm.Normal("side", a := pm.Flat("a"), 1.0, observed=[0.1, 0.2])
    return a


def with_total(rows):
    with pm.Model() as model:
        pm.Potential("total", -((pm.Flat("a") - rows["y"].to_numpy()) ** 2).sum())
    return model


def series(rows):
    with pm.Model() as model:
        pm.AR("y", pm.Flat("rho", shape=1), init_dist=pm.Normal.dist(), observed=rows["y"])
    return model


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (with_mean(lambda r: pm.Flat(f"a{r.index[0]}")), "only one has a0 and a200"),
        (with_mean(own_levels), "along firm, effect has"),
        (with_mean(lambda r: pm.Uniform("a", r["y"].min(), 9)), "a has different supports"),
        (with_mean(lambda r: pm.Flat("b") * (r["x"] - r["x"].mean()).to_numpy()), "not centre"),
        (with_mean(lambda r: pm.Flat("b") * r["y"].shift(fill_value=0).to_numpy()), "or lag"),
        (with_mean(scaled_among_own_levels), "not centre, scale"),
        (with_mean(random_effects), "effect would be integrated out"),
        (with_mean(with_side_data), "side does not depend on the partition's rows"),
        (with_total, "The Potential total is one number"),
        (series, "one log density for the whole of y"),
        (lambda rows: None, "build returned None"),
    ],
)
def test_a_model_that_is_no_sum_over_partitions_is_refused(build, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit_partitions(build, split())


def test_rows_that_belong_together_can_be_vouched_for():
    within = with_mean(
        lambda r: (
            pm.Flat("b") * (r["x"] - r["x"].groupby(r.index // 8).transform("mean")).to_numpy()
        )
    )
    assert_same_fit(
        ppmle.fit_partitions(within, split(), check_rows=False), ppmle.fit(within(ROWS))
    )


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", np.nan, "partition 2.*NaN in row 50"),
        ("count", -1, "partition 2.*impossible in row 50"),
    ],
)
def test_bad_data_are_traced_to_their_partition_and_row(column, value, message):
    rows = ROWS.copy()
    rows.loc[450, column] = value
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit_partitions(poisson, split(rows))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (ROWS, {}, "takes a Dask DataFrame"),
        (split(ROWS[:0]), {}, "no rows"),
        (split(), {"penalty": "firth"}, "does not add"),
        (split(), {"weights": np.ones(600)}, "name of a column"),
        (split(), {"weights": "ww"}, "no column 'ww'"),
        (split(), {"start": 3}, "Did you mean 'starts'"),
        (split(), {"workers": 2}, "Client"),
    ],
)
def test_unusable_arguments_are_named(frame, options, message):
    with pytest.raises(ppmle.ModelError, match=message):
        ppmle.fit_partitions(normal, frame, **options)


def groups_in_partitions(*levels, size=30):
    """Partitions in which these levels first appear in this order. Each level has its own mean."""
    rng = np.random.default_rng(0)
    pieces = [pd.DataFrame({"g": np.resize(list(own), size)}) for own in levels]
    return [p.assign(y=p["g"].map(ord) - 97 + rng.normal(size=size)) for p in pieces]


def joined(pieces):
    return dd.from_map(pieces.__getitem__, range(len(pieces)), meta=pieces[0][:0])


@pytest.mark.parametrize("order", [sorted, list])
def test_partitions_with_categories_of_their_own_get_common_ones(order):
    def own_categories(rows):
        pm.modelcontext(None).add_coord("g", list(rows["g"].cat.categories))
        return pm.Flat("m", dims="g")[rows["g"].cat.codes.to_numpy()]

    pieces = groups_in_partitions("cb", "bac", "db", "cab")
    coded = [p.astype({"g": pd.CategoricalDtype(order(p["g"].unique()))}) for p in pieces]
    found = ppmle.fit_partitions(with_mean(own_categories), joined(coded)).estimate["m"].to_series()
    means = pd.concat(pieces).groupby("g")["y"].mean()
    np.testing.assert_allclose(found if order is sorted else found[means.index], means)


def test_ordered_categories_whose_whole_order_is_not_known_are_refused():
    pieces = groups_in_partitions("ab", "ac")
    coded = [p.assign(g=pd.Categorical(p["g"], ordered=True)) for p in pieces]
    with pytest.raises(ppmle.ModelError, match="different ordered categories for g"):
        ppmle.fit_partitions(normal, joined(coded))


def by_appearance(rows):
    return pm.Flat("m", shape=4)[pd.factorize(rows["g"])[0]]


def by_rank(rows):
    return pm.Flat("m", shape=4)[np.unique(rows["g"], return_inverse=True)[1]]


def by_dummies(rows):
    dummies = pd.get_dummies(rows["g"]).to_numpy(float)
    return dummies @ pm.Flat("m", shape=dummies.shape[1])


@pytest.mark.parametrize(
    ("mean", "levels"),
    [
        (by_appearance, ["abcd", "abcd", "abcd", "abdc"]),
        (by_rank, ["abcd", "abcd", "abcd", "bcd"]),
        (by_rank, ["ab", "abc", "abd"]),
        (by_dummies, ["ab", "bc"]),
        (lambda rows: pm.Flat("m") * (rows["g"] != rows["g"].min()).to_numpy(), ["ab", "bc"]),
    ],
)
def test_levels_that_each_partition_numbers_for_itself_are_refused(mean, levels):
    with pytest.raises(ppmle.ModelError, match="code or lag by its own partition"):
        ppmle.fit_partitions(with_mean(mean), joined(groups_in_partitions(*levels)))


@pytest.mark.parametrize("mean", [by_rank, by_dummies])
def test_a_coding_that_is_the_same_in_every_partition_is_accepted(mean):
    pieces = groups_in_partitions("abcd", "dcba", "bdac")
    found = ppmle.fit_partitions(with_mean(mean), joined(pieces))
    np.testing.assert_allclose(found.estimate["m"], pd.concat(pieces).groupby("g")["y"].mean())


def test_one_rare_level_in_a_large_partition_is_noticed():
    pieces = groups_in_partitions("ab", "ab", size=5000)
    pieces[0].loc[1234, "g"], pieces[1].loc[4321, "g"] = "c", "d"
    with pytest.raises(ppmle.ModelError, match="does not add over rows"):
        ppmle.fit_partitions(with_mean(by_rank), joined(pieces))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e8), (1, 1e12), (1e-12, 1), (1e-12, 1e-12)])
def test_centring_by_the_partition_is_noticed_in_any_units(x_unit, y_unit):
    def build(rows, centre=None):
        x = rows["x"] - (rows["x"].mean() if centre is None else centre)
        with pm.Model() as model:
            mean = pm.Flat("a") + pm.Flat("b") * x.to_numpy()
            pm.Normal("y", mean, pm.HalfFlat("s"), observed=rows["y"])
        return model

    rows = ROWS.assign(x=ROWS["x"] * x_unit, y=ROWS["y"] * y_unit)
    with pytest.raises(ppmle.ModelError, match="does not add over rows"):
        ppmle.fit_partitions(build, split(rows))
    found = ppmle.fit_partitions(lambda own: build(own, 0.0), split(rows))
    np.testing.assert_allclose(found.estimate["b"], np.polyfit(rows["x"], rows["y"], 1)[0], 1e-6)


def complete_cases(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a"), 1.0, observed=pm.Data("seen", rows["y"].dropna()))
    return model


def two_responses(rows):
    with pm.Model() as model:
        pm.Normal("y", a := pm.Flat("a"), 1.0, observed=rows["y"])
        pm.Normal("z", a, 1.0, observed=rows["z"])
    return model


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("build", [normal, complete_cases, two_responses])
def test_a_partition_whose_responses_are_all_missing_adds_nothing(build):
    found, expected = both(build, ROWS.assign(y=ROWS["y"].mask(ROWS.index < 200)))
    assert_same_fit(found, expected)


@pytest.mark.parametrize(
    "prepared",
    [lambda rows: rows[["x"]].join(rows["y"]), lambda rows: rows.assign(x=rows.index / 600)],
)
def test_build_may_join_on_the_index_or_use_it_as_data(prepared):
    assert_same_fit(*both(lambda rows: normal(prepared(rows))))
