"""The options that several commands share, in groups that Typer sees field by field."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ppmle.cli.datafile import Dialect, normalized
from ppmle.fitting.covariance.kinds import COVARIANCE_KINDS
from ppmle.inference.intervals.kinds import INTERVAL_KINDS


def _option(panel: str, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel=panel, **settings)


def _one_of(names: Collection[str]) -> dict[str, Any]:
    """The settings of an option whose choices come from a table."""

    def known(name: str | None) -> str | None:
        if name is not None and name not in names:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(map(repr, names))}.")
        return name

    return {"metavar": f"<{'|'.join(names)}>", "callback": known}


def _probability(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"{value:g} is not between 0 and 1, like 0.95.")
    return value


_PANELS = ("Data", "Fit", "Output", "Posterior", "NUTS (any of these samples with pm.sample)")
_data, _fit, _output, _posterior, _nuts = (partial(_option, panel) for panel in _PANELS)
_CHAINS = 4  # On a machine with few cores PyMC would run two, which R-hat can hardly judge.
_FILE = {"exists": True, "dir_okay": False, "metavar": "FILE"}
_ASSIGNMENT = {"metavar": "NAME=VALUE"}
# Clustering needs a column, and so has an option of its own.
_COVARIANCES = [kind for kind in COVARIANCE_KINDS if kind != "cluster"]

Script = Annotated[
    Path,
    typer.Argument(
        help="A Python file that defines model, or build(data).", exists=True, dir_okay=False
    ),
]
Seed = Annotated[int | None, typer.Option(help="Makes every random choice repeatable.", min=0)]
ReportPath = Annotated[
    Path, typer.Option("-o", "--output", help="The HTML file to write.", dir_okay=False)
]
CiKind = Annotated[
    str | None,
    _output("The kind of interval.", **_one_of(INTERVAL_KINDS)),
]
Null = Annotated[list[str] | None, _output("The value of no effect. Repeatable.", **_ASSIGNMENT)]
Sampling = Annotated[bool, _posterior("Draw the posterior, unless --posterior is given.")]


@dataclass(frozen=True)
class DataOptions:
    data: Annotated[Path | None, _data("CSV, TSV, Parquet or Excel.", **_FILE)] = None
    sheet: Annotated[str | None, _data("The sheet of a workbook.")] = None
    encoding: Annotated[str, _data("The encoding of a text file.")] = Dialect.encoding
    delimiter: Annotated[str | None, _data("One character, or tab.")] = None
    decimal: Annotated[Literal[".", ","] | None, _data("The decimal mark.")] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _data("The order of day, month and year.")
    ] = None
    header_line: Annotated[int | None, _data("The line that names the columns.", min=1)] = None
    missing: Annotated[list[str] | None, _data("A mark for missing values. Repeatable.")] = None
    text: Annotated[list[str] | None, _data("A column to keep as words. Repeatable.")] = None

    @property
    def dialect(self) -> Dialect:
        delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise typer.BadParameter("takes one character, or tab.", param_hint="--delimiter")
        given: dict[str, Any] = asdict(self) | {"delimiter": delimiter}
        for name in ("missing", "text"):
            given[name] = [normalized(word) for word in given[name] or ()]
        del given["data"]
        return Dialect(**given)


@dataclass(frozen=True)
class FitOptions:
    likelihood: Annotated[
        list[str] | None, _fit("An observed variable or Potential to count. Repeatable.")
    ] = None
    latent: Annotated[
        list[str] | None, _fit("A variable to integrate out, or none. Repeatable.")
    ] = None
    quadrature: Annotated[int | None, _fit("Points per random effect; 1 is Laplace.", min=1)] = None
    reml: Annotated[bool, _fit("Restricted maximum likelihood.", "--reml")] = False
    fixed: Annotated[list[str] | None, _fit("Hold a parameter. Repeatable.", **_ASSIGNMENT)] = None
    initvals: Annotated[list[str] | None, _fit("A start. Repeatable.", **_ASSIGNMENT)] = None
    bounds: Annotated[
        list[str] | None, _fit("Replace a prior's support. Repeatable.", metavar="NAME=LOW:HIGH")
    ] = None
    weights: Annotated[str | None, _fit("How often each row counts.", metavar="COLUMN")] = None
    penalty: Annotated[Literal["firth"] | None, _fit("Firth's bias reduction.")] = None
    method: Annotated[str | None, _fit("newton, bhhh, l-bfgs or nelder-mead.")] = None
    starts: Annotated[int | None, _fit("How many starts to search from.", min=1)] = None
    cov: Annotated[str | None, _fit("The covariance.", **_one_of(_COVARIANCES))] = None
    cluster: Annotated[str | None, _fit("Cluster the standard errors.", metavar="COLUMN")] = None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that were given, as ``fit`` takes them, apart from any that name a column."""
        given = asdict(self) | {
            "latent": [] if self.latent == ["none"] else self.latent,
            "reml": self.reml or None,
            "fixed": assignments(self.fixed, "--fixed"),
            "initvals": assignments(self.initvals, "--initvals"),
            "bounds": assignments(self.bounds, "--bounds", _bounds),
        }
        del given["weights"], given["cov"], given["cluster"]
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class PosteriorOptions:
    posterior: Annotated[
        list[Path] | None,
        _posterior("Saved draws, in netCDF. Repeatable.", resolve_path=True, **_FILE),
    ] = None
    draws: Annotated[int | None, _nuts("Draws per chain.", min=10)] = None
    tune: Annotated[int | None, _nuts("Tuning steps per chain.", min=0)] = None
    chains: Annotated[int | None, _nuts("The number of chains.", min=1)] = None
    cores: Annotated[int | None, _nuts("Chains to run at once.", min=1)] = None
    target_accept: Annotated[
        float | None, _nuts("Nearer 1 for fewer divergences.", callback=_probability)
    ] = None

    @property
    def sample_kwargs(self) -> dict[str, Any] | None:
        """The arguments of ``pm.sample``. With none given, ppmle draws the posterior itself."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given.pop("posterior", None)
        return {"chains": _CHAINS} | given if given else None


@dataclass(frozen=True)
class OutputOptions:
    var_names: Annotated[
        list[str] | None, _output("A parameter or Deterministic to show. Repeatable.")
    ] = None
    ci_prob: Annotated[float, _output("The level of the intervals.", callback=_probability)] = 0.95
    as_json: Annotated[bool, _output("Print JSON, and nothing else.", "--json")] = False


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each dataclass among its parameters replaced by that class's fields."""
    declared = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(p.annotation).parameters
        for name, p in declared.items()
        if isinstance(p.annotation, type) and is_dataclass(p.annotation)
    }
    flat = [
        field.replace(kind=field.KEYWORD_ONLY)
        for name, p in declared.items()
        for field in groups.get(name, {name: p}).values()
    ]

    @wraps(command)
    def flattened(**given: Any) -> None:
        built = {
            name: declared[name].annotation(**{field: given.pop(field) for field in fields})
            for name, fields in groups.items()
        }
        command(**given, **built)

    # Typer reads a command's options from its signature.
    flattened.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    flattened.__annotations__ = {p.name: p.annotation for p in flat}
    return flattened


def _numbers(text: str) -> float | list[float]:
    values = [float(word) for word in text.split(",")]
    return values if len(values) > 1 else values[0]


def _bounds(text: str) -> tuple[float | None, float | None]:
    lower, upper = (float(end) if end.strip() else None for end in text.split(":"))
    return lower, upper


def assignments(
    texts: list[str] | None, flag: str, parse: Callable[[str], Any] = _numbers
) -> dict[str, Any] | None:
    values = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        try:
            values[name.strip()] = parse(value if name else "no name")
        except ValueError:
            example = "mu=0:10, or mu=0: for no upper bound" if parse is _bounds else "mu=0.5"
            raise typer.BadParameter(f"{text!r} is not like {example}.", param_hint=flag) from None
    return values or None
