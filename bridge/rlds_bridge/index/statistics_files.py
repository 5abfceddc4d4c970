"""The statistics files of Octo, OpenVLA and openpi, to and from the nested dict that `Statistics` is made of."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.index.vector_statistics import VectorStatistics, flat_dimensions

VERSION = 2
"""Version 1 has no such field, and does not record how it was used."""
OPENVLA_NAMES = {"p01": "q01", "p99": "q99"}
_OPENPI_KEYS = {"action": "actions", "proprio": "state"}
_WRAPPER = "norm_stats"  # in OpenVLA's config.json and in openpi's norm_stats.json
_UNCHANGED = {"mean": 0.0, "std": 1.0, "q01": -1.0, "q99": 1.0}
_OPENPI_METHODS = {"normal": "z_score", "z_score": "z_score", "none": "none"}


def one_dataset(content: Mapping[str, Any], name: str | None, where: str) -> Mapping[str, Any]:
    """The statistics of one dataset under Octo's keys, from the content of any of the files."""
    if isinstance(content.get(_WRAPPER), Mapping):
        content = content[_WRAPPER]
    if isinstance(content.get("actions"), Mapping) and "mean" in content["actions"]:
        return {own: content[theirs] for own, theirs in _OPENPI_KEYS.items() if theirs in content}
    if "action" not in content and any(isinstance(entry, Mapping) and "action" in entry for entry in content.values()):
        name = name or (next(iter(content)) if len(content) == 1 else None)
        if name not in content:
            raise ConfigError(f"{where} has no statistics for {name!r}. {choices(name, content)}")
        content = content[str(name)]
    if content.get("version", 1) not in (1, VERSION):
        raise DataError(f"{where} has version {content['version']!r}, and {VERSION} is known. Upgrade rlds-bridge.")
    return content


def for_openpi(statistics: Mapping[str, Any]) -> dict[str, Any]:
    """The content of openpi's norm_stats.json, from nested arrays under OpenVLA's keys."""
    if statistics["action"].get("method") == "none":
        raise ConfigError(
            "These statistics normalised no action, while openpi would normalise with them. Take them from a dataset "
            'with normalization="quantiles", or "z_score" for pi0.'
        )
    vectors = {theirs: _openpi_vector(statistics[own]) for own, theirs in _OPENPI_KEYS.items() if own in statistics}
    return {_WRAPPER: vectors}


def _openpi_vector(vector: Mapping[str, Any]) -> dict[str, Any]:
    """openpi has no mask and no `min_max`, so it gets the numbers with which its own formulas do the same."""
    method = str(vector.get("method", ""))
    if method == "min_max":
        vector = {**vector, "q01": vector["min"], "q99": vector["max"]}
    if method == "normal":  # which only shifts a constant
        is_flat = flat_dimensions(VectorStatistics(vector["mean"], vector["std"]), method)
        vector = {**vector, "std": np.where(is_flat, 1, vector["std"])}
    if method in ("bounds_q99", "min_max"):  # which make a constant 0
        is_flat = vector["min"] == vector["max"]
        vector = {**vector, "q01": vector["q01"] - is_flat, "q99": vector["q99"] + is_flat}
    is_normalized = vector.get("mask", True) & (method != "none")
    result = {
        name: np.where(is_normalized, vector[name], unchanged).tolist() if name in vector else None
        for name, unchanged in _UNCHANGED.items()
    }
    if method:
        result["method"] = _OPENPI_METHODS.get(method, "quantiles")
    return result | {name: vector[name].tolist() for name in ("relative_to", "adapted_to_pi") if name in vector}
