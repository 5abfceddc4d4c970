"""What `inspect` says of a dataset. It reads the metadata, and at most a few episodes."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.schema import ImageSpec, Leaf, schema_leaves
from rlds_bridge.core.text import as_text
from rlds_bridge.formats.reader import DatasetReader, ListedEpisode
from rlds_bridge.formats.registry import open_reader
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Constant, Field
from rlds_bridge.storage.files import Location, size_of
from rlds_bridge.storage.pinned import PinnedFile

_MAX_EPISODES = 200
_MAX_BYTES = 100 << 20
_MAX_TASKS = 20


def brief_overview(path: Location) -> dict[str, Any]:
    """A dataset's name, format and size as JSON values, or why it does not open. No episode is read."""
    try:
        reader = open_reader(path)
        return _basics(reader, _file_sizes(reader))
    except DataError as error:
        return {"path": str(path), "error": str(error)}


def overview(reader: DatasetReader) -> dict[str, Any]:
    """A dataset's description as JSON values. `lengths.episodes` says how many the lengths and the tasks are from."""
    sizes = _file_sizes(reader)
    faults = [problem.text for problem in reader.problems]
    faults += [f"{file} is missing or empty" for file, size in sizes.items() if not size]
    episodes = reader.listed_episodes()
    if episodes is None:
        episodes = _read_first_episodes(reader, faults)
    lengths = [episode.length for episode in episodes]
    tasks = collections.Counter(task for episode in episodes for task in episode.tasks)
    return {
        **_basics(reader, sizes),
        "rate": stored_rate(reader),
        "lengths": {
            "episodes": len(lengths),
            "total": sum(lengths),
            "min": min(lengths, default=0),
            "max": max(lengths, default=0),
            "mean": sum(lengths) / max(len(lengths), 1),
        },
        "distinct_tasks": len(tasks),
        "tasks": dict(tasks.most_common(_MAX_TASKS)),
        "schema": {leaf.key: _describe_leaf(leaf) for leaf in schema_leaves(reader.schema)},
        "recipe": _describe_recipe(reader),
        "faults": faults,
    }


def _file_sizes(reader: DatasetReader) -> dict[PinnedFile, int]:
    reader.prefetch_stats()
    return {file: size_of(file.path) for shard in reader.shards if shard.count for file in shard.files()}


def _basics(reader: DatasetReader, sizes: dict[PinnedFile, int]) -> dict[str, Any]:
    return {
        "name": reader.name,
        "path": str(reader.path),
        "format": reader.format,
        "episodes": reader.episode_count,
        "splits": {split: len(span) for split, span in reader.spans.items()},
        "bytes": sum(sizes.values()),
    }


def _read_first_episodes(reader: DatasetReader, faults: list[str]) -> list[ListedEpisode]:
    """The lengths and tasks of a few episodes. A damaged one is added to `faults`, and ends its shard."""
    found: list[ListedEpisode] = []
    bytes_read = 0
    for shard, references in itertools.groupby(reader.episodes(), lambda reference: reference.shard):
        shard_bytes = size_of(shard.path)
        if not shard_bytes:  # a fault that is listed already
            continue
        try:
            for reference in references:
                if len(found) == _MAX_EPISODES or bytes_read > _MAX_BYTES:
                    return found
                episode = reference.read().episode
                distinct = dict.fromkeys(find_instructions(episode.steps))
                found.append(ListedEpisode(len(episode), [as_text(task) for task in distinct if task]))
                bytes_read += shard_bytes // shard.count
        except DataError as error:
            faults.append(str(error))
    return found


def _describe_recipe(reader: DatasetReader) -> dict[str, Any] | None:
    try:
        recipe = default_recipe(reader)
    except ConfigError:  # there is no action to infer one from
        return None
    return {
        "origin": "built-in" if isinstance(recipe, CatalogEntry) else "inferred",
        "action": _keys(recipe.action),
        "state": _keys(recipe.state),
        "cameras": dict(recipe.cameras),
        "depth": dict(recipe.depth),
        "language": recipe.language,
        "robot": recipe.robot,
        "rate": recipe.rate,
        "notes": recipe.notes if isinstance(recipe, CatalogEntry) else "",
    }


def _keys(parts: Sequence[Field | Constant]) -> list[str]:
    return list(dict.fromkeys(part.key for part in parts if isinstance(part, Field)))


def _describe_leaf(leaf: Leaf) -> str:
    nesting = leaf.lengths[1:] if leaf.in_steps else leaf.lengths
    storage = f", {leaf.spec.format}" if isinstance(leaf.spec, ImageSpec) else ""
    return f"{'list of ' * len(nesting)}{leaf.spec.dtype} {list(leaf.spec.shape)}{storage}"
