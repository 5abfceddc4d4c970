"""Octo's function names and keyword dicts, translated to the typed API."""

from rlds_bridge.octo.builders import make_dataset_from_rlds, make_interleaved_dataset, make_single_dataset
from rlds_bridge.octo.oxe import make_oxe_dataset_kwargs, make_oxe_dataset_kwargs_and_weights
from rlds_bridge.octo.specs import ModuleSpec, NormalizationType

__all__ = [
    "ModuleSpec",
    "NormalizationType",
    "make_dataset_from_rlds",
    "make_interleaved_dataset",
    "make_oxe_dataset_kwargs",
    "make_oxe_dataset_kwargs_and_weights",
    "make_single_dataset",
]
