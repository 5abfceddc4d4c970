"""From a sample back to where its step is stored."""

from typing import Any, NamedTuple

from rlds_bridge.core.errors import ConfigError, DataChangedError
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.recipes.recipe import Recipe, action_key, recipe_errors
from rlds_bridge.recipes.tracing import trace
from rlds_bridge.recipes.transforms import drop_final_observation


class StoredStep(NamedTuple):
    """Where a sample's own step is stored."""

    dataset: str
    """The sample's `dataset_name`."""
    file: str
    """The shard or Parquet file."""
    record: int
    """The episode's place in that file."""
    split: str
    """The stored split."""
    episode: int
    """The episode's number in that split, as `verify` and the viewer show it."""
    step: int
    """The stored step, before the recipe's transform."""


class StepLocator:
    """Locates the steps of one source, by reading their episode and running the recipe's transform on it again."""

    def __init__(self, name: str, reader: DatasetReader, recipe: Recipe, *, skip_bad: bool) -> None:
        self._name = name
        self._path = reader.path
        self._skip_bad = skip_bad
        self._keeps_numbers = recipe.transform in (None, drop_final_observation)
        self._recipe: Recipe | None = recipe

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recipe": None}  # a recipe may not pickle

    def locate(self, number: int, step: int, checksum: int) -> StoredStep:
        """`number` and `checksum` are the episode's in the index."""
        episode = open_checked(self._path, self._skip_bad).episode(number)
        stored = episode.read()
        if stored.checksum != checksum:
            raise DataChangedError(f"{episode.where} has changed since this dataset was made. Make it again.")
        if not self._keeps_numbers:
            if self._recipe is None:
                raise ConfigError("A pickled dataset has no recipe to trace a step with. Ask the one that you made.")
            with recipe_errors(episode.where):
                stored_steps = trace(self._recipe.transform, stored.episode, action_key(self._recipe)).stored_steps
            if stored_steps is None:
                raise ConfigError(
                    f"The sample is from {episode.label} in {episode.where}, but the recipe's transform leaves no way "
                    f"to tell which stored step became step {step}. Make it cut every key of the steps alike."
                )
            step = int(stored_steps[step])
        return StoredStep(self._name, str(episode.shard.path), episode.record, episode.split, episode.position, step)
