"""Turns a file of format 1 into the contents of one of format 2.

Format 1 was a JSON tree of the records of its day, with their arrays end to end in two pools of
numbers. The strings that index them here are those records' fields, and so never change.
"""

import json
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Vector
from ppmle.io.codec import Decoder
from ppmle.io.schema import assembled, end_to_end
from ppmle.model.layout import Field, Layout

type _Record = dict[str, Any]


def migrated(old: xr.DataTree) -> xr.DataTree:
    fit = _Format1Decoder(old.variables).from_text(old["record"].to_numpy().tobytes())
    stored = fit["stored"]
    solution, kept = stored["solution"], list(stored["deterministics"].values())
    latent = Layout.of_dataset(fit["latent"])
    layouts = {
        "/": _layout(fit["layout"]["fields"]),
        "deterministics": _layout([each["field"] for each in kept]),
        "latent": latent,
    }
    path, maxima = fit["path"].to_numpy(float), fit["maxima"].to_numpy(float)
    findings, sums = fit["findings"], stored["observed"] | stored["constant"]
    groups: dict[str, dict[str, object]] = {
        "/": _root(fit),
        "findings": {
            "kind": [each["kind"] for each in findings],
            "message": [each["message"] for each in findings],
            "parameters": [json.dumps(each["parameters"]) for each in findings],
            "from_search": [each in solution["findings"] for each in findings],
        },
        "notes": {"text": fit["notes"], "on_cov": [x in fit["cov_notes"] for x in fit["notes"]]},
        "deterministics": {
            "mle": end_to_end(each["estimates"]["value"] for each in kept),
            "se": end_to_end(_se(each["estimates"]) for each in kept),
            "cov_factor": end_to_end(each["estimates"]["root"] for each in kept),
            "lower": end_to_end(each["lower"] for each in kept),
            "upper": end_to_end(each["upper"] for each in kept),
            "null": end_to_end(map(_null, kept)),
        },
        "latent": {"mode": latent.join(fit["latent"]), "se": latent.join(fit["latent_se"])},
        "path": {"loglik": path[:, 0], "value": path[:, 1:]},
        "maxima": {
            "starts": maxima[:, 0].astype(int),
            "loglik": maxima[:, 1],
            "value": maxima[:, 2:],
            "remark": [peak["remark"] for peak in solution["peaks"]],
        },
        "data": {
            "name": list(sums),
            "observed": [name in stored["observed"] for name in sums],
            "checksum": list(sums.values()),
        },
        "search": _search(stored),
    }
    given = stored["options"] | dict.fromkeys(stored["omitted"], ...)
    arguments = {"arguments": given, "cov_arguments": fit["cov_options"]}
    return assembled(groups, layouts, stored.get("angles", ()), arguments)


def _root(fit: _Record) -> dict[str, object]:
    stored, estimates, seed = fit["stored"], fit["estimates"], fit["random_seed"]
    (lower, upper), box = fit["limits"], np.array(stored["box"])
    is_own_box = (
        np.array_equal(stored["solution"]["limit"], estimates["value"], equal_nan=True)
        and ((box == fit["limits"]).all(axis=0) | (box[0] == box[1])).all()
    )
    same = ("status", "loglik", "nobs", "n_params", "cov_kind", "method", "derivatives")
    return {name: fit[name] for name in same} | {
        "tied": bool(stored["conditions"].size or not is_own_box),
        "tolerance": stored["settings"]["tolerance"],
        "max_iterations": stored["settings"]["max_iterations"],
        "random_seed": None if seed is None else str(seed),
        "exact_ranges": stored.get("has_exact_ranges", False),
        "mle": estimates["value"],
        "se": _se(estimates),
        "cov_factor": estimates["root"],
        "lower": lower,
        "upper": upper,
        "fixed": fit["is_fixed"],
    }


def _search(stored: _Record) -> dict[str, object]:
    solution = stored["solution"]
    every, troubles = range(solution["point"].size), solution["troubles"]
    null, lost = solution.get("degeneracy") or ([], [])
    return {
        "coordinates": 1,
        "objective": solution["loglik"],
        "extrapolated": 0.0,
        "n_restrictions": solution["n_restrictions"],
        "separated": solution.get("is_separated", False),
        "point": solution["point"],
        "limit": solution["limit"],
        "box": stored["box"],
        "plateau": np.transpose([solution["plateaus"].get(k, (np.nan, np.nan)) for k in every]),
        "cov_factor": solution["root"],
        "observed_factor": solution["bread"],
        "null_directions": null,
        "lost_directions": lost,
        "flat_directions": solution["flat"],
        "nonsmooth_directions": solution["rough"],
        "trail": solution["trail"],
        "trouble": list(troubles),
        "has_trouble": [np.isin(every, which) for which in troubles.values()],
        "probe_point": [point for point, _ in stored["probes"]],
        "probe_objective": [value for _, value in stored["probes"]],
        "constraint_values": stored["conditions"],
    }


def _layout(fields: list[_Record]) -> Layout:
    return Layout(tuple(Field(each["name"], each["dims"], each["coords"]) for each in fields))


def _se(estimates: _Record) -> Vector:
    return np.where(estimates["is_undefined"], np.nan, np.linalg.norm(estimates["root"], axis=1))


def _null(deterministic: _Record) -> Vector:
    """The first files have none, since everything was tested against zero."""
    null = deterministic.get("null")
    return np.zeros_like(deterministic["lower"]) if null is None else null


class _Format1Decoder(Decoder):
    """The nodes that format 2 does not have. A record becomes a dict of its fields."""

    def value(self, node: Any) -> Any:
        match node:
            case ["record", "Equal" | "AtLeast" | "AtMost" as kind, parts]:
                return super().value([kind, parts["quantity"], parts["value"], parts["name"]])
            case ["record", _, parts]:
                return {name: self.value(part) for name, part in parts.items()}
            case ["enum", _, member]:
                return member
            case ["array", start, dtype, ["tuple", *shape]]:
                pool = self.arrays["floats" if np.dtype(dtype).kind == "f" else "integers"]
                return pool.to_numpy()[start : start + prod(shape)].astype(dtype).reshape(shape)
            case ["objects", items, dtype, ["tuple", *shape]]:
                return np.fromiter(self.value(items), object).astype(dtype).reshape(shape)
            case ["item", array]:
                return self.value(array)[()]
            case ["ExtensionArray", items, dtype]:
                return pd.array(self.value(items), dtype)
            case ["Dataset", description]:
                return xr.Dataset.from_dict(self.value(description))
        return super().value(node)
