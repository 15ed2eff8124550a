"""The commands: fit, compare, report and demo."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from ppmle.cli import demo as challenger
from ppmle.cli import json_output, options
from ppmle.cli.console import ExitCode
from ppmle.cli.options import DataOptions, FitOptions, OutputOptions, PosteriorOptions
from ppmle.cli.steps import compared, fitted, require_writable
from ppmle.display.report.page import report as write_report
from ppmle.display.summary import summary
from ppmle.findings import Status
from ppmle.fitting.result import Fit, heading
from ppmle.inference.intervals.kinds import WALD
from ppmle.text.printout import as_text
from ppmle.text.table import Table

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


@app.command()
@options.with_option_groups
def fit(
    script: options.Script,
    data_options: DataOptions,
    fit_options: FitOptions,
    output: OutputOptions,
    ci_kind: options.CiKind = WALD.name,
    null: options.Null = None,
    seed: options.Seed = None,
) -> None:
    """Fit a script's model by maximum likelihood."""
    nulls = options.assignments(null, "--null")
    with fitted(script, data_options, fit_options, seed) as result:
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
    seed: options.Seed = None,
) -> None:
    """Set the fit beside the posterior, and say what the priors did."""
    with fitted(script, data_options, fit_options, seed) as result:
        comparison = compared(result, posterior_options, output, seed)
        table = summary(result, output.var_names, ci_prob=output.ci_prob)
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
    seed: options.Seed = None,
) -> None:
    """Write the fit and the comparison as one HTML file."""
    require_writable(path, [script, data_options.data, *(posterior_options.posterior or ())])
    target = path.absolute()  # The script may change the working folder.
    with fitted(script, data_options, fit_options, seed) as result:
        is_compared = sample or posterior_options.posterior
        comparison = compared(result, posterior_options, output, seed) if is_compared else None
        table = summary(result, output.var_names, ci_prob=output.ci_prob)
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
    """Fit the Challenger O-ring data, sample, print the comparison and write the report."""
    require_writable(path, [])
    typer.echo(challenger.INTRODUCTION)
    data_options, output = DataOptions(challenger.DATA), OutputOptions(challenger.SHOWN)
    with fitted(challenger.SCRIPT, data_options, FitOptions(), seed) as result:
        comparison = compared(result, PosteriorOptions(cores=1), output, seed)
        write_report(result, comparison, path=path, title=challenger.TITLE, random_seed=seed)
    typer.echo(f"\n{result!r}\n\n{comparison!r}\n\nWrote {path}")


def _exit_code(result: Fit) -> ExitCode:
    return ExitCode.OK if result.status is Status.converged else ExitCode.IRREGULAR_FIT
