"""One source of a mixture, opened: its index, its statistics, and the episodes that pass the filters."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError, DataError, choices
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import recipe_columns
from rlds_bridge.pipeline.actions import ActionReader, stride_of
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.filtering import EpisodeFilter
from rlds_bridge.pipeline.image_locator import ImageLocator
from rlds_bridge.pipeline.image_requests import ImageStore
from rlds_bridge.pipeline.instructions import read_instructions
from rlds_bridge.pipeline.locating import StepLocator
from rlds_bridge.pipeline.normalization import Normalizer
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.source_config import Source
from rlds_bridge.recipes.catalogue import bgr_keys, in_variant, stored_rate
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Recipe


class IndexedSource:
    """One dataset of a mixture, ready to be sampled from. It pickles, even if its recipe does not."""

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
        stride = stride_of(self.name, source.rate or recipe.rate or _stored_rate(reader, recipe), pipeline)
        self.instructions = read_instructions(source.instructions, reader)
        """By episode, those that the user gave in place of the stored ones."""
        columns = recipe_columns(reader, recipe, pipeline.extra_keys, as_octo=pipeline.conventions.keep_closing_steps)
        self.index = load_index(reader, columns, policy)
        self.locator = StepLocator(self.name, reader, recipe, skip_bad=self.skip_bad)
        self.has_proprio = pipeline.proprio and bool(recipe.state)
        self.actions = ActionReader(self.name, self.index, recipe, source, stride)
        if not pipeline.conventions.subtract_state_from_changes:
            self.actions.warn_of_unlikely_pairs()
        self.normalizer = Normalizer(
            self.name, self.index, self.actions, source, pipeline, has_proprio=self.has_proprio
        )

        self.views = {"image": dict(recipe.cameras), "depth": dict(recipe.depth)}
        """By kind and name, the key of each view."""
        self.swap = tuple(recipe.swap)
        self.bgr = bgr_keys(reader, recipe, source.bgr)
        self.images = ImageLocator(self.index, reader, policy, store, self.bgr)

        self.split = _choose_split(source, reader, train)
        selected = reader.select(self.split)
        runs = [shard.first + np.arange(records.start, records.stop) for shard, records in selected]
        chosen = EpisodeFilter(self.index, np.concatenate([np.empty(0, np.int64), *runs]))
        chosen.drop_unusable(pipeline, self.instructions)
        chosen.drop_extreme(pipeline, self.normalizer, self.actions, has_proprio=self.has_proprio)
        if pipeline.whole_chunks:
            chosen.drop_last_steps(pipeline.offsets.reach(stride))
        chosen.finish(self.name, self.images.where, skip_bad=self.skip_bad)
        self.episodes = chosen.episodes
        """The numbers, within the dataset, of the episodes that are used."""
        self.kept = chosen.kept
        """How many steps of each of `episodes` may be a sample's own."""
        self.dropped = chosen.dropped
        """How many episodes or steps are left out, for each reason."""
        spans = [span for span in reader.spans.values() if any(shard.first in span for shard, _ in selected)]
        self.first_id = spans[0].start if len(spans) == 1 else 0
        """The number of the episode that `sample_id` calls 0."""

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


def _stored_rate(reader: DatasetReader, recipe: Recipe) -> float | None:
    """The dataset's own rate, unless a transform may have changed it."""
    return stored_rate(reader) if recipe.transform is None else None


def _choose_split(source: Source, reader: DatasetReader, train: bool) -> str:
    has_val = bool(reader.spans.get("val"))
    if train:
        return source.split or ("train" if has_val else "train[:95%]")
    if source.split and not (source.validation_split or has_val):
        raise ConfigError(
            f"{reader.path}: with split={source.split!r} the last 5% may be training data. Set validation_split."
        )
    return source.validation_split or ("val" if has_val else "train[95%:]")
