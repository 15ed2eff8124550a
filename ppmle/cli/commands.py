"""The commands: fit, compare, report and demo."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from ppmle.arrays import Array
from ppmle.cli import demo as challenger
from ppmle.cli import json_output, options
from ppmle.cli.console import ExitCode, reporting_errors
from ppmle.cli.datafile import describe, normalized, read_data
from ppmle.cli.options import DataOptions, FitOptions, OutputOptions, PosteriorOptions
from ppmle.cli.other_priors import choices_in
from ppmle.cli.script import Definitions, definitions_in, running
from ppmle.display.report.page import report as write_report
from ppmle.display.summary import summary
from ppmle.errors import ModelError
from ppmle.findings import Status
from ppmle.fitting.fit import fit
from ppmle.fitting.result import Fit, heading
from ppmle.model.data.indexes import require_rows_in_order
from ppmle.model.labels import owner_of
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.text.printout import as_text
from ppmle.text.table import Table
from ppmle.text.wording import listing, suggestion

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_OWN_PRIORS = "own priors"  # The name of the model's own, beside a script's other priors.


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"ppmle {version('ppmle')}")
        raise typer.Exit


@app.callback()
def ppmle(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Maximum likelihood for PyMC models, set beside the posterior.

    Exit codes: 0 all is well; 1 the script, data or model cannot be used; 2 the command line is
    wrong; 3 the fit's status is not "converged"; 4 the search failed; 5 the draws are unreliable.
    """


@app.command("fit")
@options.with_option_groups
def fit_script(
    script: options.Script,
    data_options: DataOptions,
    fit_options: FitOptions,
    output: OutputOptions,
    ci_kind: options.CiKind = None,
    null: options.Null = None,
    seed: options.Seed = None,
) -> None:
    """Fit a script's model by maximum likelihood."""
    nulls = options.assignments(null, "--null")
    with fitted(script, data_options, fit_options, seed) as (result, _):
        table = summary(
            result, output.var_names, ci_prob=output.ci_prob, ci_kind=ci_kind, null=nulls
        )
    if output.as_json:
        typer.echo(json_output.as_json(json_output.of_fit(result, table)))
    else:
        typer.echo(as_text([*heading(result), Table(table)]))
    raise typer.Exit(_exit_code(result))


@app.command()
@options.with_option_groups
def compare(
    script: options.Script,
    data_options: DataOptions,
    fit_options: FitOptions,
    posterior_options: PosteriorOptions,
    output: OutputOptions,
    null: options.Null = None,
    seed: options.Seed = None,
) -> None:
    """Say what the priors did, and what any other priors in the script would do."""
    nulls = options.assignments(null, "--null")
    with fitted(script, data_options, fit_options, seed) as (result, definitions):
        comparison = compared(result, definitions, posterior_options, output, nulls, seed)
        table = _estimates(result, output, nulls)
    record = {"fit": json_output.of_fit(result, table), **json_output.of_comparison(comparison)}
    typer.echo(json_output.as_json(record) if output.as_json else repr(comparison))
    raise typer.Exit(ExitCode.DOUBTFUL_POSTERIOR if comparison.warnings else _exit_code(result))


@app.command()
@options.with_option_groups
def report(
    script: options.Script,
    path: options.ReportPath,
    data_options: DataOptions,
    fit_options: FitOptions,
    posterior_options: PosteriorOptions,
    output: OutputOptions,
    sample: options.Sampling = True,
    title: Annotated[str | None, typer.Option(help="The heading of the page.")] = None,
    null: options.Null = None,
    seed: options.Seed = None,
) -> None:
    """Write the fit and the comparison as one HTML file."""
    require_writable(path, [script, data_options.data, *(posterior_options.posterior or ())])
    target = path.absolute()  # The script may change the working folder.
    nulls, comparison = options.assignments(null, "--null"), None
    with fitted(script, data_options, fit_options, seed) as (result, definitions):
        if sample or posterior_options.posterior:
            comparison = compared(result, definitions, posterior_options, output, nulls, seed)
        table = _estimates(result, output, nulls)
        shown: dict[str, Any] = {"var_names": output.var_names, "ci_prob": output.ci_prob}
        write_report(result, comparison, path=target, title=title, random_seed=seed, **shown)
    record = {"report": str(path), "fit": json_output.of_fit(result, table)}
    if comparison is not None:
        record |= json_output.of_comparison(comparison)
    remarks = [] if comparison is None else [*comparison.warnings, comparison.verdict]
    text = "\n\n".join([as_text(heading(result)), *remarks, f"Wrote {path}"])
    typer.echo(json_output.as_json(record) if output.as_json else text)


@app.command()
def demo(path: options.ReportPath = Path("ppmle-demo.html"), seed: options.Seed = 1986) -> None:
    """Fit the Challenger O-ring data, say what the priors did, and write the report."""
    require_writable(path, [])
    typer.echo(challenger.INTRODUCTION)
    data_options, output = DataOptions(challenger.DATA), OutputOptions(challenger.SHOWN)
    with fitted(challenger.SCRIPT, data_options, FitOptions(), seed) as (result, definitions):
        comparison = compared(result, definitions, PosteriorOptions(), output, None, seed)
        write_report(result, comparison, path=path, title=challenger.TITLE, random_seed=seed)
    typer.echo(f"{comparison!r}\n\n{challenger.EXPLANATION}\nWrote {path}")


def _estimates(result: Fit, output: OutputOptions, nulls: dict[str, Any] | None) -> pd.DataFrame:
    """A null value for a Deterministic concerns the comparison, unless it is asked for here too."""
    if nulls and not output.var_names:
        derived = result.require_model("--null")[0].declared.deterministics
        nulls = {key: value for key, value in nulls.items() if not owner_of(key, derived)}
    return summary(result, output.var_names, ci_prob=output.ci_prob, null=nulls or None)


def _exit_code(result: Fit) -> ExitCode:
    return ExitCode.OK if result.status is Status.converged else ExitCode.IRREGULAR_FIT


@contextmanager
def fitted(
    script: Path, data_options: DataOptions, fit_options: FitOptions, seed: int | None
) -> Iterator[tuple[Fit, Definitions]]:
    """The fit of a script's model. Work on it inside the block, where errors are explained."""
    arguments = fit_options.arguments
    if fit_options.cov and fit_options.cluster:
        raise typer.BadParameter("cannot be combined with --cov.", param_hint="--cluster")
    with reporting_errors():
        data = None
        if data_options.data is not None:
            data = read_data(data_options.data, data_options.dialect)
            typer.echo(f"Read {data_options.data}: {describe(data)}.", err=True)
        weights = _column(data, fit_options.weights, "--weights")
        groups = _column(data, fit_options.cluster, "--cluster")
        with running(script, data):
            definitions = definitions_in(script, data)
            result = fit(definitions.model, **arguments, weights=weights, random_seed=seed)
            if data is not None and (fit_options.weights or fit_options.cluster):
                flag = "--weights" if fit_options.weights else "--cluster"
                require_rows_in_order(result.require_model(flag)[0].graph, data, flag)
            if fit_options.cluster:
                result = result.with_cov("cluster", groups=groups)
            elif fit_options.cov:
                seeding = {"random_seed": seed} if fit_options.cov == "expected" else {}
                result = result.with_cov(fit_options.cov, **seeding)
            yield result, definitions


def compared(
    result: Fit,
    definitions: Definitions,
    posterior_options: PosteriorOptions,
    output: OutputOptions,
    nulls: dict[str, Any] | None,
    seed: int | None,
) -> Comparison | Comparisons:
    """The fit beside the saved posteriors, or else its own, and those of any other priors."""
    files = posterior_options.posterior or []
    is_distinct = len({path.stem for path in files}) == len(files)
    named: dict[str, Any] = {path.stem if is_distinct else str(path): path for path in files}
    choices = choices_in(definitions)
    if clash := named.keys() & choices:
        raise ModelError(f"--posterior: the script's priors also name {listing(sorted(clash))}.")
    # An empty choice is the model's own priors, under the script's name for them.
    if choices and not files and all(choices.values()) and _OWN_PRIORS not in choices:
        named[_OWN_PRIORS] = {}
    named |= choices
    return compare_posterior(
        result,
        named if choices or len(files) > 1 else next(iter(files), None),
        ci_prob=output.ci_prob,
        var_names=output.var_names,
        sample_kwargs=posterior_options.sample_kwargs,
        null=nulls,
        random_seed=seed,
    )


def require_writable(path: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse before the long work, and never write over an input."""
    for source in filter(None, inputs):
        if path.exists() and path.samefile(source):
            raise typer.BadParameter(f"this would overwrite the input {source}.", param_hint="-o")
    # A file that the script itself reads is an input too, and none of those is a web page.
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f"{path} exists, and is no .html file.", param_hint="-o")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise typer.BadParameter(f"there is no writable folder {path.parent}.", param_hint="-o")


def _column(data: pd.DataFrame | None, name: str | None, flag: str) -> Array | None:
    if name is None:
        return None
    if data is None:
        raise ModelError(f"{flag} names a column, so it needs --data.")
    if (name := normalized(name)) not in data:
        raise ModelError(f"{flag}: there is no column {name!r}. {suggestion(name, data.columns)}")
    return data[name].to_numpy()
