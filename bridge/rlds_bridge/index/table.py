"""A finished index, mapped into memory."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import object_array
from rlds_bridge.index.layout import EPISODE, FILES, MANIFEST, VERSION, Layout
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.storage.locks import SharedLock

_MALFORMED = (OSError, LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)


class Index:
    """The tables that `layout` describes. While this object lives, no other process removes its folder.

    Raises `DataError` if the folder does not hold a whole index. The steps are too many to be checked.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._in_use = SharedLock(folder / MANIFEST)
            self._open(json.loads((folder / MANIFEST).read_bytes()))
        except _MALFORMED as error:
            raise DataError(f"{folder} is not a whole index of version {VERSION}: {error!r}") from None

    def __reduce__(self) -> tuple[Callable[[Path], "Index"], tuple[Path]]:
        return _reopen, (self.folder,)  # a spawned worker maps the same pages

    @functools.cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """Where each episode starts in `steps`."""
        return _starts(self.episodes["length"])

    @functools.cached_property
    def first_blobs(self) -> NDArray[np.int64]:
        """Where each episode's bytes start in `blobs`."""
        return _starts(self.episodes["blob_bytes"])

    def rows(self, episodes: NDArray[np.int64], steps: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows of these steps. The first axis of `steps` goes with `episodes`."""
        return (self.first_rows[episodes] + steps.T).T

    def texts(self, name: str, episodes: NDArray[np.int64], steps: NDArray[np.int64]) -> NDArray[np.object_]:
        """The `bytes` of a text column at these steps."""
        refs = self.steps["texts"][name][self.rows(episodes, steps)]
        starts = (self.first_blobs[episodes] + refs["offset"].T).T
        spans = zip(starts.ravel().tolist(), (starts + refs["size"]).ravel().tolist(), strict=True)
        return object_array([self.blobs[start:end].tobytes() for start, end in spans]).reshape(refs.shape)

    def _open(self, manifest: dict[str, Any]) -> None:
        sizes = {name: (self.folder / name).stat().st_size for name in FILES}
        if manifest["version"] != VERSION or manifest["bytes"] != sizes:
            raise ValueError("its files have other sizes")
        self.layout = Layout.from_json(manifest["layout"])
        self.statistics = {name: Statistics.from_dict(content) for name, content in manifest["statistics"].items()}
        """Of the episodes that the recipe "accepted", and of "all" that have rows. Empty without a recipe."""
        self.faults = list(map(str, manifest["faults"]))
        """Why each damaged episode was skipped."""
        self.episodes = mapped(self.folder / "episodes", EPISODE)
        self.steps = mapped(self.folder / "steps", self.layout.step)
        self.min_max = mapped(self.folder / "min_max", self.layout.min_max)
        self.blobs = mapped(self.folder / "blobs", np.dtype(np.uint8))
        self._check_agreement()

    def _check_agreement(self) -> None:
        lengths = self.episodes["length"]
        kept = self.episodes["kept"]
        blob_bytes = self.episodes["blob_bytes"]
        if (
            lengths.sum(dtype=np.int64) != len(self.steps)
            or blob_bytes.sum() != len(self.blobs)
            or np.count_nonzero(lengths) * self.layout.min_max.itemsize != self.min_max.nbytes
            or ((kept < 0) | (kept > lengths) | (blob_bytes < 0)).any()
        ):
            raise ValueError("its files disagree")
        if self.layout.vectors:
            action = self.layout.vectors["action"]
            shapes = {self.statistics[name].action.mean.shape for name in ("accepted", "all")}
            if shapes != {action.shape} or len(action.dimensions) != action.shape[-1]:
                raise ValueError("its manifest disagrees with itself")


def mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A file as a read-only array."""
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def _reopen(folder: Path) -> Index:
    if not (folder / MANIFEST).exists():
        raise DataError(
            f"This dataset was pickled with the index {folder}, which is gone, as happens when its data changes. Make "
            "the dataset again, and keep its state_dict() rather than a pickle."
        )
    return Index(folder)


def _starts(sizes: NDArray[Any]) -> NDArray[np.int64]:
    return np.cumsum(sizes, dtype=np.int64) - sizes
