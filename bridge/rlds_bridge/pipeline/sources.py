"""One source, opened: its index, its statistics, and the episodes that pass the filters."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.formats.policy import SKIP_HINT
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.build import load_index
from rlds_bridge.index.layout import DAMAGED, EMPTY, EXCLUDED, REJECTED, ImageColumn
from rlds_bridge.index.statistics import Statistics, VectorStatistics, flat_dimensions
from rlds_bridge.pipeline.config import Pipeline, Source
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.recipes.catalogue import bgr_keys
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Dimension
from rlds_bridge.storage.remote import Remote

# Octo sums in float32, and its normalised values show that rounding. On larger datasets the sum drifts,
# by an amount that depends on the order in which Octo happens to read, so there the exact one is used.
_FLOAT32_SUMS = 10_000


class Member:
    """Arrays here have one entry per usable episode. It keeps no user code, so it pickles for spawn."""

    def __init__(
        self,
        source: Source,
        folder: DatasetReader,
        excluded: frozenset[int],
        pipeline: Pipeline,
        *,
        train: bool,
        like_octo: bool,
    ) -> None:
        recipe = source.recipe or default_recipe(folder, source.variant)
        self.name = source.name or folder.name
        self.skip_bad = source.skip_bad
        self.index = load_index(folder, recipe, skip_bad=source.skip_bad, excluded=excluded)
        self.views = {"image": dict(recipe.cameras), "depth": dict(recipe.depth)}
        self.swap = tuple(recipe.swap)
        self.bgr = bgr_keys(folder, recipe, source.bgr)
        self._normalization = source.normalization
        self.has_proprio = pipeline.proprio and bool(self.index.layout.state)
        self.statistics = self._choose_statistics(source, like_octo)
        self.split = _split(source, folder, train)
        self.dropped: dict[str, int] = {}
        self.shard_paths = [shard.path for shard in folder.shards]
        self.videos = list(dict.fromkeys(video for shard in folder.shards for video in shard.videos()))
        self.is_remote = isinstance(folder.path, Remote)
        self._is_rlds = folder.format == "rlds"
        self._shard_starts = np.array([shard.first for shard in folder.shards])

        selected = folder.select(self.split)
        runs = [np.arange(records.start, records.stop) + shard.first for shard, records in selected]
        self.numbers = self._filter(np.concatenate([np.empty(0, np.int64), *runs]), pipeline)
        named = [span for span in folder.spans.values() if any(shard.first in span for shard, _ in selected)]
        self.first_number = named[0].start if len(named) == 1 else 0
        episodes = self.index.episodes
        self.lengths = episodes["length"][self.numbers].astype(np.int64)
        self.kept = episodes["kept"][self.numbers].astype(np.int64)
        if idle := int((self.lengths - self.kept).sum()):
            self.dropped["steps that the recipe leaves out"] = idle
        self.first_rows = _starts(episodes["length"])[self.numbers]
        self.first_blobs = _starts(episodes["blob_bytes"])[self.numbers]
        content = episodes["checksum"][self.numbers].tobytes() + self.kept.tobytes()
        self.digest = hashlib.sha256(content).hexdigest()[:12]

    def normalized(self, column: str, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """`column` is "action" or "state"."""
        statistics = self.statistics.action if column == "action" else self.statistics.proprio
        if self._normalization is None or statistics is None:
            return values
        return statistics.normalize(values, self._normalization)

    def image_column(self, kind: str, view: str) -> tuple[int, ImageColumn] | None:
        """Where a view's ranges are in a step's row, and how they decode. `kind` is "image" or "depth"."""
        layout = self.index.layout
        key = self.views[kind].get(view)
        if key is None:
            return None
        keys = [column.key for column in layout.images]
        if key not in keys:
            raise DataError(f"{self.name} has no {key!r}, its recipe's view {view!r}. {choices(key, keys)}")
        return len(layout.language) + keys.index(key), layout.images[keys.index(key)]

    def shard_of(self, episodes: IntArray) -> IntArray:
        return np.searchsorted(self._shard_starts, self.numbers[episodes], side="right") - 1

    def where(self, number: int) -> str:
        shard = int(np.searchsorted(self._shard_starts, number, side="right")) - 1
        place = f"record {number - self._shard_starts[shard]}" if self._is_rlds else f"episode {number}"
        return f"{self.shard_paths[shard]}, {place}"

    @property
    def blob_path(self) -> Path:
        return self.index.folder / "blobs"

    def _choose_statistics(self, source: Source, like_octo: bool) -> Statistics:
        own = self.index.statistics
        given = source.statistics
        layout = self.index.layout
        if like_octo and len(self.index.steps) <= _FLOAT32_SUMS:
            action = self.index.steps["action"]
            state = self.index.steps["state"]
            own = replace(
                own, action=_rounded(own.action, action), proprio=own.proprio and _rounded(own.proprio, state)
            )
        if not isinstance(given, Statistics):
            given = own if given is None else Statistics.load(given, self.name)
        proprio = None
        if self.has_proprio and (given.proprio or self._normalization):
            proprio = self._fit("proprio", given.proprio, layout.state, None)
        return Statistics(
            self._fit("action", given.action, layout.action, source.action_mask),
            proprio,
            given.num_transitions or own.num_transitions,
            given.num_trajectories or own.num_trajectories,
        )

    def _fit(
        self, what: str, given: VectorStatistics | None, dimensions: Sequence[Dimension], mask: Any
    ) -> VectorStatistics:
        width = 0 if given is None else given.mean.shape[-1]
        if width != len(dimensions):
            raise ConfigError(
                f"{self.name} has {len(dimensions)} {what} dimensions, but the statistics given have {width}."
            )
        assert given is not None
        if mask is None:
            mask = given.mask
        if mask is None and not all(dimension.normalize for dimension in dimensions):
            mask = [dimension.normalize for dimension in dimensions]
        if mask is not None:
            if len(mask) != width:
                raise ConfigError(f"{self.name} has {width} {what} dimensions; its mask has {len(mask)}.")
            given = replace(given, mask=np.array(mask, bool))
        if self._normalization:
            flat = np.logical_and.reduce(flat_dimensions(given, self._normalization).reshape(-1, width))
            flat &= True if given.mask is None else given.mask
            if names := [d.name for d, is_flat in zip(dimensions, flat, strict=True) if is_flat and not d.constant]:
                message = f"{self.name}: {what} {', '.join(names)} does not vary, so it is not scaled."
                warnings.warn(message, stacklevel=2)
        return given

    def _filter(self, numbers: IntArray, pipeline: Pipeline) -> IntArray:
        def drop(reason: str, unwanted: NDArray[np.bool_]) -> None:
            nonlocal numbers
            if unwanted.any():
                self.dropped[reason] = self.dropped.get(reason, 0) + int(unwanted.sum())
            numbers = numbers[~unwanted]

        def extremes(column: str) -> NDArray[np.float32]:
            return self.index.extremes[column][extreme_rows[numbers]]

        def any_of(flags: NDArray[np.bool_]) -> Any:
            return flags.any(axis=tuple(range(1, flags.ndim)))

        episodes = self.index.episodes
        limits = pipeline.filter
        faults = self.index.faults[:1]
        extreme_rows = np.cumsum(episodes["length"] > 0) - 1
        for status, reason in (
            (DAMAGED, "damaged"),
            (REJECTED, "rejected by the recipe"),
            (EMPTY, "empty"),
            (EXCLUDED, "on the list of bad episodes"),
        ):
            drop(reason, episodes["status"][numbers] == status)
        drop("with no step that the recipe keeps", episodes["kept"][numbers] == 0)
        if limits.require_language:
            drop("without language", ~episodes["has_text"][numbers])
        used = [("action", limits.max_action), ("state", limits.max_proprio)][: 1 + self.has_proprio]
        for column, limit in used:
            if limit is not None:
                drop(f"{column} beyond {limit}", any_of(~(np.abs(self.normalized(column, extremes(column))) <= limit)))
            if (broken := any_of(~np.isfinite(extremes(column)))).any():
                faults.append(f"{self.where(numbers[broken][0])}: its {column} holds NaN or infinity.")
                if not self.skip_bad:
                    raise DataError(f"{faults[-1]} Mend the episode. {SKIP_HINT}")
                drop("damaged", broken)
        if "damaged" in self.dropped:
            count = self.dropped["damaged"]
            warnings.warn(f"{self.name}: skipped {count} damaged episodes, such as {faults[0]}", stacklevel=2)
        return numbers


def _rounded(exact: VectorStatistics, values: NDArray[np.float32]) -> VectorStatistics:
    if not np.isfinite(values).all():
        return exact
    mean = values.copy().mean(axis=0)
    std = values.copy().std(axis=0)
    flat = flat_dimensions(exact, "normal")  # rounding must not give a constant a spread to be scaled by
    return replace(exact, mean=np.where(flat, exact.mean, mean), std=np.where(flat, exact.std, std))


def _split(source: Source, folder: DatasetReader, train: bool) -> str:
    has_val = bool(folder.spans.get("val"))
    if train:
        return source.split or ("train" if has_val else "train[:95%]")
    if not source.validation_split and (not has_val) and source.split:
        raise ConfigError(
            f"{folder.path}: with split={source.split!r} the last 5% may be training data. Set validation_split."
        )
    return source.validation_split or ("val" if has_val else "train[95%:]")


def _starts(sizes: NDArray[Any]) -> IntArray:
    return np.cumsum(sizes, dtype=np.int64) - sizes
