"""Choosing the episodes that the viewer shows, and writing its file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError, DataChangedError, DataError
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.review.contents import cameras, episode_json, row_json, thumbnails
from rlds_bridge.review.page import page, signature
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
    if target.exists() and not target.read_bytes().startswith(signature()):
        raise ConfigError(
            f"{target} exists and is no page of the viewer, so it is never replaced. Choose another name."
        )
    written = 0

    def contents() -> Iterator[tuple[str, object]]:
        nonlocal written
        problems = list(filter(None, [reader.unrecovered]))
        yield "dataset", {"version": "file", "name": reader.name, "total": reader.episode_count, "problems": problems}
        images = 0
        for stored in chosen:
            row, content = _shown(reader, stored)
            yield "row", row
            yield "episode", content
            written += 1
            images += sum(map(len, content["thumbnails"]))
            if images > _MAX_IMAGES and not positions:
                return

    target.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(target, page(contents()))
    return written, len(episodes)


def _shown(reader: DatasetReader, stored: EpisodeRef) -> tuple[dict[str, Any], dict[str, Any]]:
    """An episode's row in the list, and all else of it."""
    row: dict[str, Any] = {"number": stored.number, "label": stored.label}
    try:
        episode = stored.read().episode
    except DataChangedError:
        raise
    except DataError as error:
        finding = {"kind": "damaged", "severity": "error", "step": None, "text": "it cannot be read"}
        return row | {"findings": [finding]}, episode_json(reader, stored, error) | {"thumbnails": []}
    frames = list(map(thumbnails, cameras(reader, episode).values()))
    return row | row_json(episode), episode_json(reader, stored, episode) | {"thumbnails": frames}
