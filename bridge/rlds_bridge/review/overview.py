"""What `inspect` says of a dataset. It reads the metadata, and of RLDS only a few episodes."""

import collections
import contextlib
from collections.abc import Mapping
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.schema import ImageSpec, schema_leaves
from rlds_bridge.core.text import as_text
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Field
from rlds_bridge.storage.files import size_of

_MOST_EPISODES = 200
_MOST_BYTES = 100 << 20
_MOST_TASKS = 20


def overview(folder: DatasetReader, *, read: bool = True) -> dict[str, Any]:
    """Plain data. `lengths.episodes` says how many episodes the lengths and the tasks are from."""
    folder.prefetch_stats()
    sizes = {file: size_of(file.path) for shard in folder.shards if shard.count for file in shard.files()}
    faults = [
        *(problem.text for problem in folder.problems),
        *(f"{path} is missing or empty" for path, size in sizes.items() if not size),
    ]
    about: dict[str, Any] = {
        "name": folder.name,
        "path": str(folder.path),
        "format": folder.format,
        "episodes": folder.episode_count,
        "splits": {split: len(span) for split, span in folder.spans.items()},
        "bytes": sum(sizes.values()),
    }
    if not read:
        return about
    lengths, tasks = _episodes(folder, faults)
    recipe = _recipe(folder)
    extremes = {"total": sum(lengths), "min": min(lengths, default=0), "max": max(lengths, default=0)}
    return {
        **about,
        "rate": stored_rate(folder),
        "lengths": {"episodes": len(lengths), **extremes, "mean": sum(lengths) / max(len(lengths), 1)},
        "distinct_tasks": len(tasks),
        "tasks": dict(tasks.most_common(_MOST_TASKS)),
        "schema": {
            column.key: _described(column.spec, len(column.lengths) - column.in_steps)
            for column in schema_leaves(folder.schema)
        },
        "recipe": recipe,
        "faults": faults,
    }


def _episodes(folder: DatasetReader, faults: list[str]) -> tuple[list[int], collections.Counter[str]]:
    if (listed := folder.listed_episodes()) is not None:
        texts = (task for episode in listed for task in episode.tasks)
        return [episode.length for episode in listed], collections.Counter(texts)
    lengths = list[int]()
    tasks = collections.Counter[str]()
    read = 0
    for shard in filter(lambda shard: size_of(shard.path), folder.shards):
        try:
            for number in range(shard.count):
                if len(lengths) == _MOST_EPISODES or read > _MOST_BYTES:
                    return lengths, tasks
                stored = shard.read(number, folder.schema)
                lengths.append(len(stored.episode))
                texts_of_steps = find_instructions(stored.episode.steps)
                tasks.update(
                    filter(None, map(as_text, dict.fromkeys(() if texts_of_steps is None else texts_of_steps)))
                )
                read += size_of(shard.path) // shard.count
        except DataError as error:
            faults.append(str(error))
    return lengths, tasks


def _recipe(folder: DatasetReader) -> dict[str, Any] | None:
    with contextlib.suppress(ConfigError):
        recipe = default_recipe(folder)
        vectors: Mapping[str, Any] = {"action": recipe.action, "state": recipe.state}
        return {
            "origin": "built-in" if isinstance(recipe, CatalogEntry) else "inferred",
            **{k: list(dict.fromkeys(p.key for p in parts if isinstance(p, Field))) for k, parts in vectors.items()},
            "cameras": dict(recipe.cameras),
            "depth": dict(recipe.depth),
            "language": recipe.language,
            "robot": recipe.robot,
            "rate": recipe.rate,
            "notes": getattr(recipe, "notes", ""),
        }
    return None


def _described(spec: Any, sequences: int) -> str:
    storage = f", {spec.format}" if isinstance(spec, ImageSpec) else ""
    return f"{'list of ' * sequences}{spec.dtype} {list(spec.shape)}{storage}"
