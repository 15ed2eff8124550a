"""Reads a script's ``priors``, which are compared beside its model's own."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from ppmle.cli.script import Definitions, ScriptError, called
from ppmle.model.data.exact_data import exact_data
from ppmle.model.priors import is_prior

_ONLY_CHOICE = "other priors"  # The name of a script's priors, unless it names several choices.


@exact_data()
def choices_in(definitions: Definitions) -> dict[str, Mapping[Any, Any]]:
    """The other priors by the name of each choice. A single dict of priors is one choice."""
    script, given = definitions.script, definitions.priors
    if given is not None and _serves_the_model(script, given):
        note = f"{script} uses `priors` itself, so they are not taken for other priors."
        typer.echo(note, err=True)
        return {}
    if callable(given) and (given := called(given, "priors", script, definitions.data)) is None:
        raise ScriptError(f"priors in {script} returned nothing: return a dict.")
    if given is None:
        return {}
    if isinstance(given, Mapping):
        are_choices = [value is None or isinstance(value, Mapping) for value in given.values()]
        if all(are_choices):
            return {str(name): priors or {} for name, priors in given.items()}
        if not any(are_choices) and _holds_a_prior(given):
            return {_ONLY_CHOICE: given}
    raise ScriptError(
        f'`priors` in {script} must be a dict such as {{"tau": pm.HalfNormal.dist(1)}}, or a dict '
        'of such dicts, as in {"sceptical": {...}, "wide": {...}}. If it is not meant as other '
        "priors to compare, give it another name."
    )


def _serves_the_model(script: Path, priors: Any) -> bool:
    """Whether the script gives them to Bambi, or reads them as settings or a helper of its own."""
    body = [part for part in ast.parse(script.read_bytes()).body if not _is_main_guard(part)]
    nodes = [node for part in body if not _has_local_priors(part) for node in ast.walk(part)]
    reads = {node for node in nodes if _names_priors(node, ast.Load)}
    if not _holds_a_prior(priors):
        return bool(reads)
    return any(
        not reads.isdisjoint([*node.args, *(keyword.value for keyword in node.keywords)])
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("Model", "set_priors"))
    )


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def _has_local_priors(statement: ast.stmt) -> bool:
    is_assigned = any(_names_priors(node, ast.Store) for node in ast.walk(statement))
    return isinstance(statement, ast.FunctionDef) and is_assigned


def _names_priors(node: ast.AST, use: type) -> bool:
    return isinstance(node, ast.Name) and node.id == "priors" and isinstance(node.ctx, use)


def _holds_a_prior(value: Any) -> bool:
    return (
        any(map(_holds_a_prior, value.values())) if isinstance(value, Mapping) else is_prior(value)
    )
