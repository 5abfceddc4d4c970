"""The module that LeRobot's registry of readers points to. It asks for `DATASET_READER` and `localize_root`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lerobot.datasets.dataset_reader import BaseDatasetReader
from lerobot.datasets.utils import resolve_episode_indices
from lerobot.datasets.video_utils import apply_rgb_transforms, convert_image_depth_units, image_depth_units

from rlds_bridge.core.cpus import usable_cores
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import Tree
from rlds_bridge.pipeline.lerobot_items import LeRobotItems
from rlds_bridge.torch.lerobot_stream import to_item

_MOST_THREADS = 8  # beyond that they wait for the GIL


class LinkReader(BaseDatasetReader):  # type: ignore[misc]
    """Gives `LeRobotDataset` the items of a link. The arguments are those that it passes to every reader."""

    def __init__(
        self,
        *,
        meta: Any,
        episodes: list[int] | None,
        delta_timestamps: Mapping[str, Sequence[float]] | None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        storage_options: Mapping[str, str] | None = None,
        **unused: object,  # `meta` has the root, and the others are for the Hub and for LeRobot's video decoders
    ) -> None:
        if storage_options:
            raise ConfigError("A link takes no storage_options. Give its source's store those in fsspec's settings.")
        self.episodes = resolve_episode_indices(episodes, meta.total_episodes)
        self.set_image_transforms(image_transforms)
        self._items = LeRobotItems(
            meta.root, self.episodes, delta_timestamps or {}, return_uint8=return_uint8, tolerance_seconds=tolerance_s
        )
        self._total_episodes = meta.total_episodes
        self._camera_keys = meta.camera_keys
        self._depth_keys = meta.depth_keys
        self._depth_units = dict.fromkeys(meta.depth_keys, "mm") | image_depth_units(meta)  # video decodes to mm
        self._depth_output_unit = depth_output_unit

    @property
    def num_frames(self) -> int:
        return len(self._items)

    @property
    def num_episodes(self) -> int:
        return self._total_episodes if self.episodes is None else len(self.episodes)

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int] | None:
        if self.episodes is None:
            return None
        return {row: number for number, row in enumerate(self._items.dataset_rows().tolist())}

    def get_item(self, idx: int) -> Tree:
        return self.get_items([idx])[0]

    def get_items(self, indices: list[int]) -> list[Tree]:
        items: list[Tree] = list(map(to_item, self._items.load(indices, _thread_count())))
        for item in items:
            for key in self._depth_keys:
                item[key] = item[key].unsqueeze(-3)
            apply_rgb_transforms(item, self._image_transforms, self._camera_keys, self._depth_keys)
            convert_image_depth_units(item, self._depth_units, self._depth_output_unit)
        return items


DATASET_READER = LinkReader


def localize_root(repo_id: str | None, root: str | Path, *arguments: object, **options: object) -> Path:
    """LeRobot offers a root that is a URL to each reader in turn, and this error passes it on to the next."""
    raise FileNotFoundError(f"A link is a local folder. `rlds-bridge link {root} DST` writes one to that URL.")


def _thread_count() -> int:
    """This process's share of the cores."""
    worker = torch.utils.data.get_worker_info()
    return min(_MOST_THREADS, usable_cores() // (worker.num_workers if worker else 1))
