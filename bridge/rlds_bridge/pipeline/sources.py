"""One source of a mixture, opened: its index, its statistics, and the episodes that pass the filters."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import RecipeColumns
from rlds_bridge.pipeline.config import Pipeline, Source
from rlds_bridge.pipeline.filtering import EpisodeFilter
from rlds_bridge.pipeline.image_locator import ImageLocator
from rlds_bridge.pipeline.image_requests import ImageStore
from rlds_bridge.pipeline.normalization import Normalizer
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.recipes.catalogue import bgr_keys, in_variant
from rlds_bridge.recipes.infer import default_recipe


class IndexedSource:
    """One dataset of a mixture, ready to be sampled from. It keeps no recipe, since that may not pickle."""

    def __init__(
        self,
        source: Source,
        reader: DatasetReader,
        policy: BadDataPolicy,
        pipeline: Pipeline,
        store: ImageStore,
        *,
        train: bool,
    ) -> None:
        recipe = in_variant(source.recipe, source.variant) if source.recipe else default_recipe(reader, source.variant)
        self.name = source.name or reader.name
        self.skip_bad = policy.skip_bad
        self.index = load_index(reader, RecipeColumns(recipe), policy)
        self.has_proprio = pipeline.proprio and bool(recipe.state)
        self.normalizer = Normalizer(self.name, self.index, source, pipeline, has_proprio=self.has_proprio)

        self.views = {"image": dict(recipe.cameras), "depth": dict(recipe.depth)}
        """By kind and name, the key of each view."""
        self.swap = tuple(recipe.swap)
        self.bgr = bgr_keys(reader, recipe, source.bgr)
        self.images = ImageLocator(self.index, reader, policy, store, self.bgr)

        self.split = _choose_split(source, reader, train)
        selected = reader.select(self.split)
        runs = [shard.first + np.arange(records.start, records.stop) for shard, records in selected]
        chosen = EpisodeFilter(self.index, np.concatenate([np.empty(0, np.int64), *runs]))
        chosen.drop_unusable(pipeline)
        chosen.drop_extreme(pipeline, self.normalizer)
        chosen.finish(self.name, self.images.where, skip_bad=self.skip_bad)
        self.episodes = chosen.episodes
        """The numbers, within the dataset, of the episodes that are used."""
        self.dropped = chosen.dropped
        """How many episodes or steps are left out, for each reason."""
        spans = [span for span in reader.spans.values() if any(shard.first in span for shard, _ in selected)]
        self.first_id = spans[0].start if len(spans) == 1 else 0
        """The number of the episode that `sample_id` calls 0."""

    @property
    def kept(self) -> IntArray:
        """How many steps of each of `episodes` may be a sample's own."""
        return self.index.episodes["kept"][self.episodes].astype(np.int64)

    @property
    def content_digest(self) -> str:
        """A hash of the episodes in use, which stays the same when the data moves."""
        checksums = self.index.episodes["checksum"][self.episodes]
        return hashlib.sha256(checksums.tobytes() + self.kept.tobytes()).hexdigest()[:12]

    def vectors(self, name: str, episodes: IntArray, steps: IntArray) -> NDArray[np.float32]:
        """The normalised "action" or "state" at these steps."""
        return self.normalizer.normalize(name, self.index.steps["vectors"][name][self.index.rows(episodes, steps)])

    def camera(self, kind: str, view: str) -> str | None:
        """The index's key for an "image" or "depth" view. None if the recipe has no such view."""
        key = self.views[kind].get(view)
        known = self.index.layout.images
        if key is not None and key not in known:
            raise DataError(f"{self.name} has no {key!r}, its recipe's view {view!r}. {choices(key, known)}")
        return key


def _choose_split(source: Source, reader: DatasetReader, train: bool) -> str:
    has_val = bool(reader.spans.get("val"))
    if train:
        return source.split or ("train" if has_val else "train[:95%]")
    if source.split and not (source.validation_split or has_val):
        raise ConfigError(
            f"{reader.path}: with split={source.split!r} the last 5% may be training data. Set validation_split."
        )
    return source.validation_split or ("val" if has_val else "train[95%:]")
