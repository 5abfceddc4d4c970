"""Read, write, edit, convert and merge RLDS and LeRobot datasets, and stream them into PyTorch or NumPy.

The names in `__all__`, and those of `rlds_bridge.octo` and `rlds_bridge.ports`, are the public API. Every other module
is internal. Names load on first use, so that reading a dataset imports neither torch nor numba.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import BridgeError, ConfigError, DataError
from rlds_bridge.core.frames import Frames
from rlds_bridge.core.schema import ImageSpec, Schema, SequenceSpec, TensorSpec, TextSpec
from rlds_bridge.formats.episodes import open_dataset
from rlds_bridge.formats.rlds.writer import write_rlds
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.recipes.catalogue import RECIPES
from rlds_bridge.recipes.droid import droid_recipe
from rlds_bridge.recipes.recipe import Constant, Field, Recipe

if TYPE_CHECKING:
    from rlds_bridge.images.augment import (
        RandomBrightness,
        RandomContrast,
        RandomFlipLeftRight,
        RandomFlipUpDown,
        RandomHue,
        RandomResizedCrop,
        RandomRot90,
        RandomSaturation,
    )
    from rlds_bridge.images.resize import resize_image
    from rlds_bridge.jobs.convert import convert
    from rlds_bridge.jobs.download.run import download
    from rlds_bridge.jobs.edit.run import edit
    from rlds_bridge.jobs.link import link
    from rlds_bridge.jobs.merge import merge
    from rlds_bridge.pipeline.camera import Camera
    from rlds_bridge.pipeline.config import Blocks, DiskCache, Filter, Goal, ImageDropout, Paraphrase, Pipeline
    from rlds_bridge.pipeline.dataset import NumpyDataset
    from rlds_bridge.pipeline.source_config import RelativeActions, Source, oxe_mix
    from rlds_bridge.pipeline.timings import Timings
    from rlds_bridge.review.demo_data import write_demo_dataset
    from rlds_bridge.review.sheet import contact_sheet
    from rlds_bridge.torch.dataset import TorchRLDSDataset
    from rlds_bridge.torch.epoch_loader import EpochLoader
    from rlds_bridge.torch.lerobot_stream import LeRobotStream
    from rlds_bridge.torch.map_dataset import MapDataset

__all__ = [
    "RECIPES",
    "Blocks",
    "BridgeError",
    "Camera",
    "ConfigError",
    "Constant",
    "DataError",
    "DiskCache",
    "Episode",
    "EpochLoader",
    "Field",
    "Filter",
    "Frames",
    "Goal",
    "ImageDropout",
    "ImageSpec",
    "LeRobotStream",
    "MapDataset",
    "NumpyDataset",
    "Paraphrase",
    "Pipeline",
    "RandomBrightness",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipUpDown",
    "RandomHue",
    "RandomResizedCrop",
    "RandomRot90",
    "RandomSaturation",
    "Recipe",
    "RelativeActions",
    "Schema",
    "SequenceSpec",
    "Source",
    "Statistics",
    "TensorSpec",
    "TextSpec",
    "Timings",
    "TorchRLDSDataset",
    "contact_sheet",
    "convert",
    "download",
    "droid_recipe",
    "edit",
    "link",
    "merge",
    "open_dataset",
    "oxe_mix",
    "resize_image",
    "write_demo_dataset",
    "write_rlds",
]

_LAZY_NAMES = {
    "images.augment": [name for name in __all__ if name.startswith("Random")],
    "images.resize": ["resize_image"],
    "jobs.convert": ["convert"],
    "jobs.download.run": ["download"],
    "jobs.edit.run": ["edit"],
    "jobs.link": ["link"],
    "jobs.merge": ["merge"],
    "pipeline.camera": ["Camera"],
    "pipeline.config": [
        "Blocks",
        "DiskCache",
        "Filter",
        "Goal",
        "ImageDropout",
        "Paraphrase",
        "Pipeline",
    ],
    "pipeline.source_config": ["RelativeActions", "Source", "oxe_mix"],
    "pipeline.dataset": ["NumpyDataset"],
    "pipeline.timings": ["Timings"],
    "review.demo_data": ["write_demo_dataset"],
    "review.sheet": ["contact_sheet"],
    "torch.dataset": ["TorchRLDSDataset"],
    "torch.epoch_loader": ["EpochLoader"],
    "torch.lerobot_stream": ["LeRobotStream"],
    "torch.map_dataset": ["MapDataset"],
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
