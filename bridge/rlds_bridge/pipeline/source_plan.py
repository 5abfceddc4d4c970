"""What is settled of each source from its metadata, before any source is indexed."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlds_bridge.core.errors import BridgeError, ConfigError, raise_together
from rlds_bridge.core.text import warn
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.provenance import named_folder
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.columns import recipe_columns
from rlds_bridge.index.lookup import has_index
from rlds_bridge.index.statistics import Statistics
from rlds_bridge.pipeline.actions import stride_of
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.instructions import read_instructions
from rlds_bridge.pipeline.source_config import Source
from rlds_bridge.recipes.catalogue import RECIPES, entry_of, in_variant, stored_rate
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Recipe


class SourcePlan:
    """One source with its recipe, its episodes and its side files."""

    def __init__(
        self, source: Source, reader: DatasetReader, policy: BadDataPolicy, pipeline: Pipeline, *, train: bool
    ) -> None:
        recipe = _choose_recipe(source, reader)
        self.name = source.name or reader.name
        self.reader = reader
        self.recipe = recipe
        self.views = {"image": dict(recipe.cameras), "depth": dict(recipe.depth)}
        """By kind and name, the key of each view."""
        self.stride = stride_of(self.name, source.rate or recipe.rate or _stored_rate(reader, recipe), pipeline)
        self.instructions = read_instructions(source.instructions, reader)
        given = source.statistics
        self.statistics = given if isinstance(given, Statistics | None) else Statistics.load(given, self.name)
        """The user's, if they gave any."""
        self.source = source

        self.split = _choose_split(source, reader, train)
        selected = reader.select(self.split)
        runs = [shard.first + np.arange(records.start, records.stop) for shard, records in selected]
        self.episodes = np.concatenate([np.empty(0, np.int64), *runs])
        """The numbers, within the dataset, of the split's episodes."""
        spans = [span for span in reader.spans.values() if any(shard.first in span for shard, _ in selected)]
        self.first_id = spans[0].start if len(spans) == 1 else 0

        as_octo = pipeline.conventions.keep_closing_steps
        self.columns = recipe_columns(reader, recipe, pipeline.extra_keys, as_octo=as_octo, shown=self.shown(pipeline))
        self.policy = self._reading_only_the_split(policy, pipeline)

    def shown(self, pipeline: Pipeline) -> list[str]:
        """The keys of the cameras that samples may show."""
        asked = {"image": pipeline.cameras, "depth": pipeline.depth}
        views = [
            (kind, view) for kind in asked for camera in asked[kind] for view in camera.choose_from or [camera.name]
        ]
        if any(view in self.recipe.swap for _, view in views):
            views += [(kind, view) for kind in asked if asked[kind] for view in self.recipe.swap]
        return [self.views[kind][view] for kind, view in views if view in self.views[kind]]

    def _reading_only_the_split(self, policy: BadDataPolicy, pipeline: Pipeline) -> BadDataPolicy:
        """The other episodes are needed only for statistics. An index of all is used if it is there."""
        if self.statistics is None or self.source.split is None:
            return policy
        if pipeline.conventions.balance_by_all_splits and not self.statistics.num_transitions:
            return policy
        others = np.setdiff1d(np.arange(self.reader.episode_count), self.episodes)
        if not len(others) or not len(self.episodes) or has_index(self.reader, self.columns, policy):
            return policy
        return replace(policy, excluded=policy.excluded | frozenset(others.tolist()))


def plan_sources(pipeline: Pipeline, readers: Sequence[DatasetReader], *, train: bool) -> list[SourcePlan]:
    """The plan of each source. One error names the faults of all."""
    plans = []
    errors = []
    for source, reader, policy in zip(pipeline.sources, readers, _policies(pipeline.sources, readers), strict=True):
        try:
            plans.append(SourcePlan(source, reader, policy, pipeline, train=train))
        except BridgeError as error:
            errors.append(error)
    raise_together(errors)
    return plans


def _policies(sources: Sequence[Source], readers: Sequence[DatasetReader]) -> list[BadDataPolicy]:
    """Each source's policy. A list of bad episodes that several share need only be about one of them."""
    files = [source.exclude if isinstance(source.exclude, str | os.PathLike) else None for source in sources]
    excluded: dict[DatasetReader, frozenset[int]] = {}
    for path in set(files) - {None}:
        sharing = [reader for file, reader in zip(files, readers, strict=True) if file == path]
        excluded.update(zip(sharing, read_exclusions(path, sharing), strict=True))
    for source, reader in zip(sources, readers, strict=True):
        if reader not in excluded:
            (excluded[reader],) = read_exclusions(source.exclude, [reader])
    return [BadDataPolicy(source.skip_bad, excluded[reader]) for source, reader in zip(sources, readers, strict=True)]


def _choose_recipe(source: Source, reader: DatasetReader) -> Recipe:
    if source.recipe:
        return in_variant(source.recipe, source.variant)
    is_own_name = source.name in (reader.name, named_folder(reader.path).name)  # of which `default_recipe` warns
    if source.name in RECIPES and not is_own_name and entry_of(reader) is None:
        warn(
            f"{reader.path} is given the catalogue's name {source.name!r}, but is not known as that dataset, so its "
            f"recipe is inferred. For the catalogue's, pass recipe=RECIPES[{source.name!r}].",
            stacklevel=2,
        )
    return default_recipe(reader, source.variant)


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
