"""Choosing the episodes that the viewer shows, and writing its file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataChangedError, DataError
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.review.page import episode_json, page
from rlds_bridge.storage.cache import cache_folder
from rlds_bridge.storage.writing import atomic_write

_MAX_EPISODES = 50
_MAX_IMAGES = 5000  # about 70 MB, which a browser opens in a second or two


def default_path(reader: DatasetReader) -> Path:
    """A file in the cache folder that is named for the dataset."""
    stem = re.sub(r"\W", "_", reader.name)[:80]
    return cache_folder("views") / f"{stem}.html"


def write_view(reader: DatasetReader, target: Path, split: str, positions: Sequence[int] | None) -> tuple[int, int]:
    """Write the viewer's page. Returns how many episodes it shows, and how many the split has.

    `positions` count within `split`. Without them the page has the newest episodes, as many as a browser opens quickly.
    """
    episodes = list(reader.episodes(split))
    if not episodes:
        raise ConfigError(f"{reader.path} has no episode in {split!r}.")
    if beyond := [at for at in positions or () if at >= len(episodes)]:
        raise ConfigError(f"{split!r} has {len(episodes)} episodes, numbered from 0, so no episode {beyond[:1]}.")
    chosen = [episodes[at] for at in positions] if positions else episodes[::-1][:_MAX_EPISODES]
    rate = stored_rate(reader)
    written = 0

    def contents() -> Iterator[dict[str, Any]]:
        nonlocal written
        images = 0
        for episode in chosen:
            try:
                content = episode_json(episode.label, episode.read().episode, rate)
                images += sum(map(len, content["cameras"].values()))
            except DataChangedError:
                raise
            except DataError as error:
                content = {"label": episode.label, "error": str(error)}
            written += 1
            yield content
            if images > _MAX_IMAGES and not positions:
                return

    target.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(target, page(reader.name, contents()))
    return written, len(episodes)
