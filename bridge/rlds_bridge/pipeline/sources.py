"""One source of a mixture, opened: its index, its statistics, and the episodes that pass the filters."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError, choices
from rlds_bridge.index.build import load_index
from rlds_bridge.pipeline.actions import ActionReader
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.filtering import EpisodeFilter
from rlds_bridge.pipeline.image_locator import ImageLocator
from rlds_bridge.pipeline.image_requests import ImageStore
from rlds_bridge.pipeline.locating import StepLocator
from rlds_bridge.pipeline.normalization import Normalizer
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.pipeline.source_plan import SourcePlan
from rlds_bridge.recipes.catalogue import bgr_keys


class IndexedSource:
    """One dataset of a mixture, ready to be sampled from. It pickles, even if its recipe does not."""

    def __init__(self, plan: SourcePlan, pipeline: Pipeline, store: ImageStore) -> None:
        recipe = plan.recipe
        self.name = plan.name
        self.split = plan.split
        self.skip_bad = plan.policy.skip_bad
        self.first_id = plan.first_id
        """The number of the episode that `sample_id` calls 0."""
        self.instructions = plan.instructions
        """By episode, those that the user gave in place of the stored ones."""
        self.index = load_index(plan.reader, plan.columns, plan.policy)
        self.locator = StepLocator(self.name, plan.reader, recipe, skip_bad=self.skip_bad)

        self.has_proprio = pipeline.proprio and bool(recipe.state)
        self.actions = ActionReader(self.name, self.index, recipe, plan.source, plan.stride)
        if not pipeline.conventions.subtract_state_from_changes:
            self.actions.warn_of_unlikely_pairs()
        self.normalizer = Normalizer(plan, self.index, self.actions, pipeline, has_proprio=self.has_proprio)

        self.views = plan.views
        self.swap = tuple(recipe.swap)
        self.bgr = bgr_keys(plan.reader, recipe, plan.source.bgr)
        self.images = ImageLocator(self.index, plan.reader, plan.policy, store, self.bgr)

        chosen = EpisodeFilter(self.index, plan.episodes)
        chosen.drop_unusable(pipeline, self.instructions)
        chosen.drop_extreme(pipeline, self.normalizer, self.actions, has_proprio=self.has_proprio)
        if pipeline.whole_chunks:
            chosen.drop_last_steps(pipeline.offsets.reach(plan.stride))
        chosen.finish(self.name, self.images.where, skip_bad=self.skip_bad)
        self.episodes = chosen.episodes
        """The numbers, within the dataset, of the episodes that are used."""
        self.kept = chosen.kept
        """How many steps of each of `episodes` may be a sample's own."""
        self.dropped = chosen.dropped
        """How many episodes or steps are left out, for each reason."""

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
