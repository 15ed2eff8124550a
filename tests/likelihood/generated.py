"""Random PyMC models, each made from its seed alone, with PyMC's own density to hold them to."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.exceptions import ImputationWarning
from pytensor.gradient import disconnected_grad
from pytensor.graph.replace import graph_replace

N_GROUPS = 3
DTYPES = ["float64", "float64", "float32", "int64", "int32", "int16", "uint8", "bool"]

POSITIVE = {
    "exp": pt.exp,
    "softplus": pt.softplus,
    "log1p(exp)": lambda t: pt.log(1 + pt.exp(t)),
    "square": lambda t: 0.3 + t**2,
    "power of ten": lambda t: 10 ** (t / 3),
    "root": lambda t: pt.sqrt(1 + pt.sqr(t)),
    "odds": lambda t: pt.sigmoid(t) / (1 - pt.sigmoid(t)),
    "product": lambda t: 2 * pt.exp(t / 2) * pt.sigmoid(-t),
    "quotient": lambda t: pt.exp(t) / (2 + pt.sin(t)),
    "sum of exps": lambda t: pt.exp(t) + 0.5 * pt.exp(-t),
    "expm1": lambda t: pt.exp(pt.softplus(t)) - 1,
    "power of exp": lambda t: pt.exp(t) ** -0.5,
}
UNIT = {
    "sigmoid": pt.sigmoid,
    "1 / (1 + exp)": lambda t: 1 / (1 + pt.exp(-t)),
    "exp / (1 + exp)": lambda t: pt.exp(t) / (1 + pt.exp(t)),
    "inverse power": lambda t: (1 + pt.exp(t)) ** -1,
    "probit": pm.math.invprobit,
    "erf": lambda t: 0.5 + 0.5 * pt.erf(t / 2),
    "erfc": lambda t: pt.erfc(t / 2) / 2,
    "normal cdf": lambda t: pt.exp(pm.logcdf(pm.Normal.dist(), t)),
    "cloglog": lambda t: 1 - pt.exp(-pt.exp(t / 2)),
    "expm1 cloglog": lambda t: -pt.expm1(-pt.exp(t / 2)),
    "loglog": lambda t: pt.exp(-pt.exp(t / 2)),
    "tanh": lambda t: (1 + pt.tanh(t / 2)) / 2,
    "arctan": lambda t: 0.5 + pt.arctan(t) / np.pi,
    "lapse": lambda t: 0.1 + 0.8 * pt.sigmoid(t),
    "half": lambda t: 0.5 * pt.sigmoid(t),
    "both": lambda t: pt.sigmoid(t) * pt.sigmoid(1 - t),
    "band": lambda t: pt.sigmoid(t + 1) - pt.sigmoid(t - 1),
    "normal band": lambda t: pm.math.invprobit(t + 1) - pm.math.invprobit(t - 1),
    "share": lambda t: pt.exp(t) / (pt.exp(t) + 2),
}
REAL = {"itself": lambda t: t, "sinh": lambda t: pt.sinh(t / 2), "negated": lambda t: 1 - t}
LINKS = {"real": REAL, "positive": POSITIVE, "unit": UNIT}

# The range of each argument, and that of the data.
FAMILIES = {
    pm.Normal: ({"mu": "real", "sigma": "positive"}, "real"),
    pm.StudentT: ({"nu": "positive", "mu": "real", "sigma": "positive"}, "real"),
    pm.Cauchy: ({"alpha": "real", "beta": "positive"}, "real"),
    pm.Logistic: ({"mu": "real", "s": "positive"}, "real"),
    pm.Laplace: ({"mu": "real", "b": "positive"}, "real"),
    pm.Gumbel: ({"mu": "real", "beta": "positive"}, "real"),
    pm.SkewNormal: ({"mu": "real", "sigma": "positive", "alpha": "real"}, "real"),
    pm.ExGaussian: ({"mu": "real", "sigma": "positive", "nu": "positive"}, "real"),
    pm.VonMises: ({"mu": "real", "kappa": "positive"}, "unit"),
    pm.Exponential: ({"lam": "positive"}, "positive"),
    pm.HalfNormal: ({"sigma": "positive"}, "positive"),
    pm.Gamma: ({"alpha": "positive", "beta": "positive"}, "positive"),
    pm.InverseGamma: ({"alpha": "positive", "beta": "positive"}, "positive"),
    pm.Weibull: ({"alpha": "positive", "beta": "positive"}, "positive"),
    pm.LogNormal: ({"mu": "real", "sigma": "positive"}, "positive"),
    pm.Wald: ({"mu": "positive", "lam": "positive"}, "positive"),
    pm.HalfStudentT: ({"nu": "positive", "sigma": "positive"}, "positive"),
    pm.HurdleGamma: ({"psi": "unit", "alpha": "positive", "beta": "positive"}, "positive or 0"),
    pm.HurdleLogNormal: ({"psi": "unit", "mu": "real", "sigma": "positive"}, "positive or 0"),
    pm.Beta: ({"mu": "unit", "nu": "positive"}, "unit"),
    pm.Kumaraswamy: ({"a": "positive", "b": "positive"}, "unit"),
    pm.LogitNormal: ({"mu": "real", "sigma": "positive"}, "unit"),
    pm.Bernoulli: ({"p": "unit"}, "binary"),
    pm.Binomial: ({"n": "trials", "p": "unit"}, "count"),
    pm.BetaBinomial: ({"n": "trials", "alpha": "positive", "beta": "positive"}, "count"),
    pm.Poisson: ({"mu": "positive"}, "count"),
    pm.NegativeBinomial: ({"mu": "positive", "alpha": "positive"}, "count"),
    pm.Geometric: ({"p": "unit"}, "count from 1"),
    pm.DiscreteWeibull: ({"q": "unit", "beta": "positive"}, "count"),
    pm.ZeroInflatedPoisson: ({"psi": "unit", "mu": "positive"}, "count"),
    pm.ZeroInflatedBinomial: ({"psi": "unit", "n": "trials", "p": "unit"}, "count"),
    pm.HurdlePoisson: ({"psi": "unit", "mu": "positive"}, "count"),
}
WITH_CDF = [
    *(pm.Normal, pm.Cauchy, pm.Logistic, pm.Laplace, pm.Gumbel, pm.Exponential, pm.HalfNormal),
    *(pm.Weibull, pm.LogNormal, pm.Gamma, pm.Poisson, pm.Geometric),
]
SIMPLE = [pm.Normal, pm.Logistic, pm.Gamma, pm.Weibull, pm.Poisson, pm.NegativeBinomial]


@dataclass
class Generated:
    """A model, its twin without missing values, and a description of the choices made."""

    model: pm.Model
    complete: pm.Model
    is_seen: np.ndarray | None
    choices: list[str] = field(default_factory=list)

    def __post_init__(self):
        model = self.complete
        self._inputs = {rv.name: rv.type() for rv in model.free_RVs}
        [rv] = model.observed_RVs
        replaced = {model[name]: symbol for name, symbol in self._inputs.items()}
        given = graph_replace(rv, replaced, strict=False)
        self._logp = pytensor.function(
            list(self._inputs.values()),
            pm.logp(given, model.rvs_to_values[rv], warn_rvs=False),
            # That rewrite turns 0 + True + True into True.
            mode=pytensor.compile.mode.get_mode("FAST_COMPILE").excluding("local_add_canonizer"),
            on_unused_input="ignore",
        )

    def rows(self, values):
        """PyMC's log density of each observed row, by PyTensor's own Python code."""
        with np.errstate(all="ignore"):
            logp = self._logp(*(values[name] for name in self._inputs))
        return np.ravel(logp if self.is_seen is None else logp[self.is_seen])


def generate(seed, *, with_effects=False):
    builders = [_Builder(seed, with_effects, has_gaps) for has_gaps in (True, False)]
    with warnings.catch_warnings(action="ignore", category=ImputationWarning):
        model, complete = (builder.build() for builder in builders)
    return Generated(model, complete, builders[0].is_seen, builders[0].choices)


class _Builder:
    def __init__(self, seed, with_effects, has_gaps):
        self.rng, self.choices = np.random.default_rng([seed, with_effects]), []
        self.with_effects, self.has_gaps, self.is_seen = with_effects, has_gaps, None
        self.n = int(self.rng.choice([9, 36] if with_effects else [1, 2, 9, 36, 36, 36]))
        self.names = (f"v{k}" for k in range(1000))
        self.needs_effect = with_effects

    def pick(self, options):
        chosen = list(options)[self.rng.integers(len(options))]
        self.choices.append(getattr(chosen, "__name__", str(chosen)))
        return options[chosen] if isinstance(options, dict) else chosen

    def build(self):
        with pm.Model() as model:
            by_row = [self.plain] * 4 + [self.censored, self.truncated, self.mixture, self.written]
            by_row += [self.transformed, self.ordinal, self.categorical]
            whole = [self.matrix, self.multivariate, self.total, self.columns, self.series]
            self.pick(by_row if self.with_effects else by_row + whole)()
        return model

    # Data and parameters.

    def held(self, values):
        """An array as users give it: bare, or in a container."""
        is_bare = self.pick(["bare", "Data"]) == "bare"
        return pt.as_tensor(values) if is_bare else pm.Data(next(self.names), values)

    def column(self, *more):
        dtype, shape = self.pick(DTYPES), (self.n, *more)
        is_real = dtype.startswith("float")
        values = self.rng.integers(1, 12, shape) / 8 if is_real else self.rng.integers(0, 3, shape)
        return self.held(values.astype(dtype))

    def parameter(self, *shape):
        return pm.Normal(next(self.names), shape=shape)

    def index(self, size):
        dtype = self.pick(["int64", "int32", "int8"])
        return self.held(self.rng.integers(-size, size, self.n).astype(dtype))

    # Predictors.

    def predictor(self):
        terms = [self.summand() for _ in range(self.rng.integers(1, 3))]
        if self.needs_effect:
            self.needs_effect = False
            terms.append(self.effect())
        total = terms[0]
        for term in terms[1:]:
            total = total + term if self.rng.random() < 0.7 else total - term
        return total + np.zeros(self.n)

    def effect(self):
        group = np.arange(self.n) % N_GROUPS
        effect = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=N_GROUPS)[group]
        return effect * self.pick({"intercept": 1, "slope": self.rng.uniform(0.5, 1, self.n)})

    def summand(self):
        p, column, n = self.parameter, self.column, self.n
        dose, large = self.rng.integers(0, 3, n) * 0.7, self.rng.integers(50_000, 90_000, n)
        gappy = np.where(dose > 0, dose, np.nan)
        return self.pick(
            {
                "intercept": p,
                "slope": lambda: p() * column() / 2,
                "offset": lambda: p() + pt.log(column() + np.float64(1)),
                "matrix": lambda: column(2) @ p(2) / 3,
                "transposed": lambda: pt.dot(p(2), column(2).T) / 3,
                "summed": lambda: (column(3) * p(3)).mean(axis=1),
                "stacked": lambda: pt.stack([column(), column()], axis=1) @ p(2) / 3,
                "indexed": lambda: p(3)[self.index(3)],
                "indexed twice": lambda: p(2, 3)[self.index(2), self.index(3)],
                "rows of a matrix": lambda: (p(2, 2)[self.index(2)] * column(2)).sum(-1) / 3,
                "reference level": lambda: pt.concatenate([[0], p(2)])[self.index(3)],
                "set": lambda: pt.zeros(3)[1:].set(p(2))[self.index(3)],
                "incremented": lambda: pt.zeros(2)[[0, 0, 1]].inc(p(3))[self.index(2)],
                "cumulative": lambda: p(3).cumsum()[::-1][self.index(3)] / 2,
                "centred": lambda: (lambda v: v - v.mean())(p(3))[self.index(3)],
                "repeated": lambda: pt.repeat(p(2), n)[n // 2 : n // 2 + n],
                "zero sum": lambda: pm.ZeroSumNormal(next(self.names), shape=3)[self.index(3)],
                "simplex": lambda: pm.Dirichlet(next(self.names), np.ones(3))[self.index(3)],
                "product": lambda: p() * p() * column(),
                "decay": lambda: p() * pt.exp(-p() * column()),
                "saturation": lambda: (lambda x: x / (x + pt.exp(p())))(column()),
                "power": lambda: (column() + np.float64(1)) ** p() / 2,
                "power of zero": lambda: self.held(dose) ** pt.exp(p()),
                "large square": lambda: p() * self.held(large.astype("int32")) ** 2.0 / 8e9,
                "whole square": lambda: p() * column() ** 2 / 4,
                "halved": lambda: p() * ((column() + 3) // 2) / 2,
                "remainder": lambda: p() * ((column() + 1) % 2),
                "compared": lambda: p() * (column() > 0.5),
                "conditions counted": lambda: p() * sum(column() > c for c in (0.2, 0.7)) / 2,
                "conditions added": lambda: p() * (1 * (column() > 0) + 1 * (column() > 0)) / 2,
                "gradient stopped": lambda: (lambda b: b * disconnected_grad(b))(p()),
                "standardised": lambda: (lambda x: p() * (x - x.mean()))(column() * np.float64(1)),
                "chosen": lambda: pt.switch(column() > 0, p(), p() * column()),
                "guarded log": lambda: (
                    lambda d: pt.switch(d > 0, pt.tanh(p() + p() * pt.log(d)), p())
                )(self.held(dose)),
                "guarded gap": lambda: (
                    lambda x: pt.switch(pt.isnan(x), p(), pt.sin(p() + p() * x))
                )(pt.as_tensor(gappy)),
                "guarded matrix": lambda: pt.switch(
                    dose > 0, pt.tanh(np.c_[gappy, np.ones(n)] @ p(2)), 0.0
                ),
                "guarded ratio": lambda: (
                    lambda d: pt.switch(pt.eq(d, 0), 0.0, pt.tanh(p() + p() / d))
                )(self.held(dose)),
                "softmax": lambda: pt.special.softmax(p(3), axis=-1)[self.index(3)],
                "logsumexp": lambda: pt.logsumexp(column(2) * p(2), axis=1) / 2,
                "gamma ratio": lambda: (lambda a: pt.gammaln(a + column()) - pt.gammaln(a))(
                    pt.exp(p())
                ),
            }
        )()

    def argument(self, kind, *, varies):
        if kind == "trials":
            return self.held(self.rng.integers(5, 9, self.n))
        return self.pick(LINKS[kind])(self.predictor() if varies else self.parameter())

    def arguments(self, family):
        kinds = FAMILIES[family][0]
        main = self.pick([name for name, kind in kinds.items() if kind != "trials"])
        return {
            name: self.argument(kind, varies=name == main or self.rng.random() < 0.2)
            for name, kind in kinds.items()
        }

    # Responses.

    def data(self, kind, *more):
        rng, shape = self.rng, (self.n, *more)
        return {
            "real": rng.normal(size=shape),
            "positive": rng.uniform(0.1, 3, shape),
            "positive or 0": rng.uniform(0.1, 3, shape) * rng.integers(2, size=shape),
            "unit": rng.uniform(0.05, 0.95, shape),
            "binary": rng.integers(2, size=shape),
            "count": rng.integers(5, size=shape),
            "count from 1": rng.integers(1, 6, shape),
        }[kind]

    def observed(self, values):
        form = self.pick(["array", "Data", "gaps"] if self.n > 2 else ["array", "Data"])
        if form == "gaps":
            self.is_seen = np.arange(self.n) % 4 != 1
            is_seen = self.is_seen.reshape(-1, *[1] * (values.ndim - 1))
            return np.where(is_seen, values, np.nan) if self.has_gaps else values
        return pm.Data("seen", values) if form == "Data" else values

    def plain(self):
        family = self.pick(list(FAMILIES))
        family(
            "y", **self.arguments(family), observed=self.observed(self.data(FAMILIES[family][1]))
        )

    def limits(self, values):
        low, high = np.quantile(values, [0.2, 0.8], method="nearest")
        some = np.where(np.arange(self.n) % 2, high, np.inf)
        return self.pick(
            {
                "lower": (low, None),
                "upper": (None, high + 1),
                "both": (low, high + 1),
                "some rows": (None, some + (0 if values.dtype.kind == "f" else 1)),
            }
        )

    def censored(self):
        self._limited(pm.Censored)

    def truncated(self):
        self._limited(pm.Truncated)

    def _limited(self, wrapper):
        family = self.pick(WITH_CDF)
        values = self.data(FAMILIES[family][1])
        lower, upper = self.limits(values)
        values = np.clip(values, lower, upper).astype(values.dtype)
        inner = family.dist(**self.arguments(family))
        wrapper("y", inner, lower=lower, upper=upper, observed=self.observed(values))

    def mixture(self):
        family = self.pick(SIMPLE)
        share = self.argument("unit", varies=self.rng.random() < 0.5)
        parts = [family.dist(**self.arguments(family)) for _ in range(2)]
        values = self.observed(self.data(FAMILIES[family][1]))
        pm.Mixture("y", pt.stack([share, 1 - share], axis=-1), parts, observed=values)

    def written(self):
        def logp(t, rate, shape):
            hazard = pt.log(rate) + shape * t
            return pt.switch(t >= 0, hazard - rate / shape * (pt.exp(shape * t) - 1), -np.inf)

        rate, shape = (self.argument("positive", varies=varies) for varies in (True, False))
        pm.CustomDist("y", rate, shape, logp=logp, observed=self.observed(self.data("unit")))

    def transformed(self):
        form = self.pick({"exp": pt.exp, "shifted": lambda z: 2 * z - 1, "abs": pt.abs})

        def dist(mu, sigma, size):
            return form(pm.Normal.dist(mu, sigma, size=size))

        arguments = self.arguments(pm.Normal).values()
        pm.CustomDist("y", *arguments, dist=dist, observed=self.observed(self.data("positive")))

    def ordinal(self):
        family = self.pick([pm.OrderedLogistic, pm.OrderedProbit])
        cuts = pt.exp(self.parameter(4) / 2).cumsum() - 2.5
        values = self.observed(self.data("count"))
        family("y", eta=self.predictor(), cutpoints=cuts, observed=values, compute_p=False)

    def categorical(self):
        scores = pt.stack([pt.zeros(self.n), self.predictor(), self.predictor()], axis=1)
        given = self.pick(
            {
                "logits": {"logit_p": scores},
                "softmax": {"p": pm.math.softmax(scores, axis=1)},
                "by hand": {"p": pt.exp(scores) / pt.exp(scores).sum(axis=1, keepdims=True)},
            }
        )
        pm.Categorical("y", **given, observed=self.observed(self.data("count") % 3))

    def matrix(self):
        family, width = self.pick(SIMPLE), self.pick([1, 3])
        arguments = {
            name: self.pick(LINKS[kind])(self.predictor()[:, None] + self.parameter(width) / 2)
            for name, kind in FAMILIES[family][0].items()
        }
        family("y", **arguments, observed=self.observed(self.data(FAMILIES[family][1], width)))

    def multivariate(self):
        means = pt.stack([self.predictor(), self.predictor(), pt.zeros(self.n)], axis=1)
        kind = self.pick(["normal", "multinomial", "compound", "dirichlet"])
        counts = self.rng.multinomial(7, [0.3, 0.3, 0.4], self.n)
        if kind == "normal":
            cov = pt.eye(3) * pt.exp(self.parameter(3)) + pt.exp(self.parameter())
            pm.MvNormal("y", means, cov, observed=self.observed(self.data("real", 3)))
        elif kind == "multinomial":
            pm.Multinomial("y", 7, pm.math.softmax(means, axis=1), observed=self.observed(counts))
        elif kind == "compound":
            pm.DirichletMultinomial("y", 7, pt.exp(means), observed=self.observed(counts))
        else:
            pm.Dirichlet("y", pt.exp(means), observed=self.observed((counts + 3) / 16))

    def total(self):
        family, keepdims = self.pick(SIMPLE), self.pick([False, True])
        arguments, values = self.arguments(family), self.data(FAMILIES[family][1])

        def logp(value, *given):
            inner = family.dist(**dict(zip(arguments, given, strict=True)))
            return pm.logp(inner, value).sum(keepdims=keepdims)

        values = self.pick({"array": lambda: values, "Data": lambda: pm.Data("seen", values)})()
        pm.CustomDist("y", *arguments.values(), logp=logp, observed=values)

    def columns(self):
        """Times and events in one array, which has another shape than its density."""
        axis, rate = self.pick([0, 1]), self.argument("positive", varies=False)
        weights = self.pick({"array": np.asarray, "shared": pytensor.shared})(self.data("unit"))

        def logp(value, rate):
            time, event = (value.take(k, axis=axis) for k in (0, 1))
            return weights * (event * pt.log(rate) - rate * time)

        values = np.stack([self.data("positive"), self.data("binary")], axis=axis)
        pm.CustomDist("y", rate, logp=logp, observed=values)

    def series(self):
        self.n = max(self.n, 3)
        sigma, start = self.argument("positive", varies=False), pm.Normal.dist(0, 5)
        values = self.data("real")
        if self.pick(["walk", "autoregression"]) == "walk":
            pm.GaussianRandomWalk("y", self.parameter(), sigma, init_dist=start, observed=values)
        else:
            pm.AR("y", self.parameter(2), sigma, init_dist=start, constant=True, observed=values)
