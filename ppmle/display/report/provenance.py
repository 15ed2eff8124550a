"""What a reader needs in order to repeat the fit: the model, the settings and the versions."""

import platform
import textwrap
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from ppmle.display.report.blocks import PageBlock
from ppmle.display.sources import Results
from ppmle.fitting.result import Fit
from ppmle.model.priors import DeclaredPriors
from ppmle.text.table import Table, from_rows

_PACKAGES = ("ppmle", "pymc", "pytensor", "arviz", "numpy", "scipy", "pandas", "matplotlib")
_MOST_VARIABLES = 60


def model_block(fit: Fit) -> PageBlock:
    """Each variable as an analyst would write it, with the part that it played in the fit."""
    problem, _ = fit.require_model("Printing it")
    model, roles = problem.declared.model, problem.declared.roles
    variables = [*model.free_RVs, *model.deterministics, *model.observed_RVs, *model.potentials]
    parts = (
        dict.fromkeys((variable.name for variable in variables), "not used")
        | dict.fromkeys((variable.name for variable in roles.terms), "likelihood")
        | dict.fromkeys(map(str, fit.latent), "integrated out")
        | dict.fromkeys((variable.name for variable in model.deterministics), "derived")
        | {
            name: "fixed" if fit.is_fixed[where].all() else "parameter"
            for name, where in fit.layout.slices.items()
        }
    )
    priors = DeclaredPriors(problem.graph, problem.space)
    # In a long list, the likelihood is the last thing to leave out.
    kept = set(sorted(variables, key=lambda v: v not in roles.terms)[:_MOST_VARIABLES])
    rows = [
        (v.name, parts[v.name], _declared(v.name, priors, v in model.basic_RVs))
        for v in variables
        if v in kept
    ]
    cut = len(variables) - len(rows)
    return PageBlock(
        "In the maximum likelihood fit, a parameter's prior gives its range and nothing else.",
        Table(from_rows(["Variable", "Role", "Declaration"], rows)),
        omissions=[f"{cut:,} more variables are not shown."] if cut else [],
    )


def record(results: Results, seed: int) -> PageBlock:
    fit = results.fit
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {_version(name)}" for name in _PACKAGES]
    facts = {
        "Arguments": ", ".join(_written_argument(*item) for item in fit.options.given.items())
        or "the defaults",
        "Search": fit.method,
        "Derivatives": fit.derivatives,
        "Seed of the fit": "the default" if fit.random_seed is None else str(fit.random_seed),
        **dict(_samplers(results)),
        "Seed of the plots": str(seed),
        "Versions": ", ".join(versions),
        "Written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    return PageBlock(table=Table(from_rows(["Setting", "Value"], facts.items())))


def _written_argument(name: str, value: Any) -> str:
    """Functions and data have no short form that would help a reader."""
    text = "…" if name in ("constraints", "weights") or value is ... else repr(value)
    return f"{name}={textwrap.shorten(text, 200, placeholder=' …')}"


def _declared(name: str, priors: DeclaredPriors, is_random: bool) -> str:
    text = f"{'~' if is_random else '='} {priors.text(name)}"
    return textwrap.shorten(text, 400, placeholder=" …")


def _samplers(results: Results) -> Iterator[tuple[str, str]]:
    for name, comparison in results.comparisons.items():
        sizes, attrs = comparison.draws.sizes, comparison.idata["posterior"].attrs
        library = [attrs.get(f"inference_library{part}", "") for part in ("", "_version")]
        origin = f", from {library[0]} {library[1]}".rstrip() if library[0] else ""
        origin = f", by {attrs['sampling_method']}" if "sampling_method" in attrs else origin
        seed = "not recorded" if comparison.random_seed is None else comparison.random_seed
        yield f"Draws of the {name}", f"{sizes['chain']} × {sizes['draw']:,}{origin}; seed {seed}"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
