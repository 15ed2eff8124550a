"""Saves the fits of ``cases.py``, and notes in ``expected.json`` what each gave.

Usage: python tests/io/make_fixtures.py FOLDER [CASE...]

The files of ``format_1`` were made with commit d8f41a5 on the path, and ``dates`` under pandas 2.
Those of ``format_1_late`` have the fields that format 1 gained after it. All stand for files that
users have, as do those of ``format_2``, so they are never made again.
"""

import json
import sys
import warnings
from pathlib import Path

from cases import CASES

import ppmle


def results(fit, case):
    table = ppmle.summary(fit, [*fit.estimate, *case.deterministics])
    limits = ppmle.confint(fit, case.profiled, ci_kind="profile")
    found = {
        "status": str(fit.status),
        "findings": [[f.kind, f.parameters, f.message] for f in fit.findings],
        "loglik": fit.loglik,
        "nobs": fit.nobs,
        "n_params": fit.n_params,
        "labels": list(table.index),
        "summary": {column: table[column].tolist() for column in ("mle", "se")},
        "cov": fit.cov.to_numpy().tolist(),
        "profile": limits[case.profiled].to_numpy().tolist(),
    }
    if fit.latent:
        found["latent"] = ppmle.latent_summary(fit)[["mode", "se"]].to_dict("list")
    return found


def main(folder, *names):
    record = Path(folder, "expected.json")
    expected = json.loads(record.read_text()) if record.exists() else {}
    for name in names or CASES:
        fit = CASES[name].fit()
        ppmle.save(fit, Path(folder, f"{name}.nc"))
        expected[name] = results(fit, CASES[name])
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
        record.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppmle.FitWarning)
    main(*sys.argv[1:])
