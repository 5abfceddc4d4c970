"""A finished index, mapped into memory."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.index.layout import EPISODE, FILES, MANIFEST, VERSION, Layout
from rlds_bridge.index.statistics import Statistics


class Index:
    """Raises `DataError` if the folder does not hold a whole index. Steps are too many to check on opening."""

    def __init__(self, folder: Path) -> None:
        try:
            self._open(folder)
        except (OSError, LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise DataError(f"{folder} is not a whole index of version {VERSION}: {error!r}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.folder,)  # a spawned worker maps the same pages

    def _open(self, folder: Path) -> None:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        sizes = {name: (folder / name).stat().st_size for name in FILES}
        if manifest["version"] != VERSION or manifest["bytes"] != sizes:
            raise ValueError("its files have other sizes")
        self.folder = folder
        self.layout = Layout.from_json(manifest["layout"])
        self.statistics = Statistics.from_dict(manifest["statistics"])
        self.faults: list[str] = list(map(str, manifest["faults"]))
        self.episodes = mapped(folder / "episodes", EPISODE)
        self.steps = mapped(folder / "steps", self.layout.step)
        self.extremes = mapped(folder / "extremes", self.layout.extremes)
        self.blobs = mapped(folder / "blobs", np.dtype(np.uint8))
        lengths, kept, blobs = (self.episodes[name] for name in ("length", "kept", "blob_bytes"))
        counts = lengths.sum(dtype=np.int64), int(np.count_nonzero(lengths)), blobs.sum()
        if (
            counts != (len(self.steps), len(self.extremes), len(self.blobs))
            or ((kept < 0) | (kept > lengths) | (blobs < 0)).any()
        ):
            raise ValueError("its files disagree")
        if (
            self.statistics.action.mean.shape != self.layout.action_shape
            or len(self.layout.action) != self.layout.action_shape[-1]
        ):
            raise ValueError("its manifest disagrees with itself")


def mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)
