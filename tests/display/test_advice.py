import pytest

from ppmle.display.report.advice import for_reader

KEPT = [
    "The prior on chol, LKJCholeskyCov(eta=2, sd_dist=Exponential(1)), halves beta[model=a].",
    "Check that the right column was given; it has 0.5 in every row.",
]
CHANGED = {
    'It diverges. Use ppmle.confint(fit) for an interval, or penalty="firth".': "It diverges.",
    "It is on a bound. ppmle.confint(fit) gives a valid interval.": "It is on a bound.",
    'It is on a bound. To lift the bound, use bounds={"b": (None, None)}.': "It is on a bound.",
    "It binds; ppmle.confint(fit) gives intervals that do not.": "It binds.",
    "It has a gap, and ppmle.profile shows where.": "It has a gap.",
    "It has two maxima. See fit.maxima, and search more widely.": "It has two maxima.",
    "Drop one, or hold it with fixed=; only the prior decides.": "Only the prior decides.",
    "It needs the model: load the fit with load(path, model=model).": "It needs the model.",
    'Profiles are slow; ci_kind="profile" asks for them.': "Profiles are slow.",
    "It is on a bound given in bounds=.": "It is on a bound that the analyst set.",
    "A sampler ignores weights=, so they differ.": "A sampler ignores weights, so they differ.",
    "Pass quadrature=1 for Laplace.": "",
}


@pytest.mark.parametrize(("message", "expected"), [*zip(KEPT, KEPT, strict=True), *CHANGED.items()])
def test_facts_stay_and_advice_to_the_programmer_goes(message, expected):
    assert for_reader(message) == expected
