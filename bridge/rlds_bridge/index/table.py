"""A finished index, mapped into memory."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.index.layout import EPISODE, FILES, MANIFEST, VERSION, Layout
from rlds_bridge.sampling.statistics import Statistics


class Index:
    """Raises `OSError`, `ValueError` or `KeyError` if the folder does not hold a whole index."""

    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        sizes = {name: (folder / name).stat().st_size for name in FILES}
        if manifest["version"] != VERSION or manifest["bytes"] != sizes:
            raise ValueError(f"{folder} is not a whole index of version {VERSION}")
        self.folder = folder
        self.layout = Layout.from_json(manifest["layout"])
        self.statistics = Statistics.from_dict(manifest["statistics"])
        self.faults: list[str] = manifest["faults"]
        self.episodes = mapped(folder / "episodes", EPISODE)
        self.steps = mapped(folder / "steps", self.layout.step)
        self.extremes = mapped(folder / "extremes", self.layout.extremes)
        self.blobs = mapped(folder / "blobs", np.dtype(np.uint8))

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.folder,)  # a spawned worker maps the same pages


def mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)
