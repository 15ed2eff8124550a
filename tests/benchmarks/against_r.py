"""Tests by term, marginal means and survival quantiles, against R's on the data sets that it has.

It needs R with lmerTest, emmeans, nlme and survival. On Debian:

    apt-get install r-cran-lmertest r-cran-emmeans r-cran-nlme r-cran-survival
    python tests/benchmarks/against_r.py

It prints the largest relative difference of each table, and fails if one is past three digits.
"""

import io
import logging
import subprocess
import sys

import bambi as bmb
import numpy as np
import pandas as pd

import ppmle

THREE_DIGITS = 5e-4
PREAMBLE = """
suppressMessages({library(lmerTest); library(emmeans); library(survival)})
emm_options(lmer.df = "satterthwaite")
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
Oats <- as.data.frame(nlme::Oats)
Oats$Block <- factor(Oats$Block, ordered = FALSE)
Holed <- Oats[-c(1, 2, 7, 20, 21, 33, 50, 51, 52, 66), ]
"""
OATS = "yield ~ factor(nitro) * Variety + (1 | Block/Variety)"
# Bambi's random slopes are uncorrelated with their intercepts, which lme4 writes with two bars.
MIXED = [
    ("sleepstudy", "Reaction ~ Days + (1 | Subject)"),
    ("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
    ("Oats", OATS),
    ("Holed", OATS),
]


def from_r(code):
    script = f"{PREAMBLE}\nwrite.csv(as.data.frame({{{code}}}), stdout(), row.names = FALSE)"
    done = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
    return pd.read_csv(io.StringIO(done.stdout))


def fitted(formula, data, **options):
    formula = formula.replace("factor(", "C(").replace("||", "|")
    return ppmle.fit(bmb.Model(formula, data, **options), progressbar=False)


def comparisons():
    for name, formula in MIXED:
        fit, theirs = fitted(formula, from_r(name)), f"lmer({formula}, {name}, control = tight)"
        wanted = from_r(f"anova({theirs}, type = 2)")[["F value", "NumDF", "DenDF", "Pr(>F)"]]
        yield f"anova: {name}, {formula}", ppmle.anova(fit).iloc[:, :4], wanted
        if formula == OATS:
            found, means = ppmle.marginal_means(fit, "Variety"), f"emmeans({theirs}, 'Variety')"
            yield f"means: {name}", found.table, from_r(means).iloc[:, 1:]
            pairs = found.contrasts[["difference", "se", "df", "t", "p"]]
            yield f"pairs: {name}", pairs, from_r(f"pairs({means})").iloc[:, 1:]

    fit = fitted("breaks ~ wool * tension", from_r("warpbreaks"), family="poisson")
    theirs = "glm(breaks ~ wool * tension, poisson, warpbreaks, epsilon = 1e-14)"
    for scale, regrid in (("link", ""), ("response", ", regrid = 'response'")):
        found = ppmle.marginal_means(fit, "tension", scale=scale).table.loc[list("LMH")]
        wanted = from_r(f"emmeans({theirs}, 'tension'{regrid})").iloc[:, 1:3]
        yield f"means: warpbreaks, {scale}", found[["mean", "se"]], wanted

    lung = from_r("lung").assign(state=lambda rows: np.where(rows["status"] == 1, "right", "none"))
    fit = fitted("censored(time, state) ~ age + sex", lung, family="weibull")
    found = ppmle.quantiles(fit, [0.1, 0.5, 0.9], pd.DataFrame({"age": [60], "sex": [2]}))
    wanted = from_r(
        "predict(survreg(Surv(time, status) ~ age + sex, lung), data.frame(age = 60, sex = 2), "
        "type = 'quantile', p = c(0.1, 0.5, 0.9), se.fit = TRUE)"
    )
    yield "quantiles: lung", found[["quantile", "se"]], wanted


def main():
    logging.getLogger("bambi").setLevel(logging.ERROR)
    worst = 0.0
    for title, ours, theirs in comparisons():
        gap = np.abs(ours.to_numpy(float) / theirs.to_numpy(float) - 1).max()
        worst = np.maximum(worst, gap)
        print(f"{gap:8.1e}  {title}", flush=True)
        if not gap < THREE_DIGITS:
            print(ours, theirs, sep="\n")
    return int(not worst < THREE_DIGITS)


if __name__ == "__main__":
    sys.exit(main())
