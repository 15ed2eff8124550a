"""The steps that the commands have in common."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import typer

from ppmle.arrays import Array
from ppmle.cli.console import reporting_errors
from ppmle.cli.datafile import describe, normalized, read_data
from ppmle.cli.options import DataOptions, FitOptions, OutputOptions, PosteriorOptions
from ppmle.cli.script import model_of, running
from ppmle.errors import ModelError
from ppmle.fitting.fit import fit
from ppmle.fitting.result import Fit
from ppmle.model.data.indexes import require_rows_in_order
from ppmle.posterior.compare import compare_posterior
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.text.wording import suggestion

_SAMPLER_OPTIONS = ("draws", "tune", "chains", "cores")


@contextmanager
def fitted(
    script: Path, data_options: DataOptions, fit_options: FitOptions, seed: int | None
) -> Iterator[Fit]:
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
            result = fit(model_of(script, data), **arguments, weights=weights, random_seed=seed)
            if data is not None and (fit_options.weights or fit_options.cluster):
                flag = "--weights" if fit_options.weights else "--cluster"
                require_rows_in_order(result.require_model(flag)[0].graph, data, flag)
            if fit_options.cluster:
                result = result.with_cov("cluster", groups=groups)
            elif fit_options.cov:
                seeding = {"random_seed": seed} if fit_options.cov == "expected" else {}
                result = result.with_cov(fit_options.cov, **seeding)
            yield result


def compared(
    result: Fit, posterior_options: PosteriorOptions, output: OutputOptions, seed: int | None
) -> Comparison | Comparisons:
    """The fit beside the saved posteriors, or else beside one that is sampled now."""
    files = posterior_options.posterior or []
    is_distinct = len({path.stem for path in files}) == len(files)
    named = {path.stem if is_distinct else str(path): path for path in files}
    return compare_posterior(
        result,
        named if len(files) > 1 else next(iter(files), None),
        ci_prob=output.ci_prob,
        var_names=output.var_names,
        sample_kwargs={name: getattr(posterior_options, name) for name in _SAMPLER_OPTIONS},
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
