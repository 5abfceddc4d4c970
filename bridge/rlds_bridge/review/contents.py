"""What the viewer shows of an episode, as JSON values."""

import base64
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.frames import is_images
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.vocabulary import FLAGS, success_key
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.recipes.infer import camera_keys
from rlds_bridge.review.pictures import as_jpeg

_UNPLOTTED = (*FLAGS, "discount", "index", "timestamp", "capture_time_ns")  # by how a path ends
_MAX_LINES = 64  # in one plot; a wider value is an embedding
_MAX_TASKS = 8  # of one row in the list
_MAX_TEXT = 2000


def row_json(episode: Episode) -> dict[str, Any]:
    """An episode's line in the list."""
    metadata = flatten(episode.metadata)
    key = success_key(metadata)
    tasks = dict.fromkeys(as_text(text) for text in dict.fromkeys(find_instructions(episode.steps)) if text)
    return {
        "steps": len(episode),
        "tasks": list(tasks)[:_MAX_TASKS],
        "success": bool(np.all(metadata[key])) if key else None,
    }


def episode_json(reader: DatasetReader, stored: EpisodeRef, episode: Episode | DataError) -> dict[str, Any]:
    """All of an episode but its frames, or why it cannot be read."""
    about = {"number": stored.number, "label": stored.label, "rate": stored_rate(reader)}
    if isinstance(episode, DataError):
        return {**about, "error": str(episode), "steps": 0, "tasks": [], "cameras": [], "plots": [], "metadata": {}}
    steps = flatten(episode.steps)
    own = cameras(reader, episode)
    plotted = [key for key in steps if key not in own and not key.endswith(_UNPLOTTED) and _fits_a_plot(steps[key])]
    plotted.sort(key=lambda key: (not key.startswith("action"), not key.startswith("observation")))
    runs = itertools.groupby(enumerate(find_instructions(episode.steps)), lambda pair: pair[1])
    return {
        **about,
        "steps": len(episode),
        "tasks": [[next(run)[0], as_text(text)] for text, run in runs],
        "cameras": list(own),
        "missing": [np.flatnonzero(images.missing).tolist() if is_images(images) else [] for images in own.values()],
        "plots": [_plot(reader, key, steps[key]) for key in plotted],
        "metadata": {
            key: (as_text(value) if isinstance(value, bytes) else str(value))[:_MAX_TEXT]
            for key, value in flatten(episode.metadata).items()
        },
    }


def cameras(reader: DatasetReader, episode: Episode) -> dict[str, Any]:
    """By key, an episode's colour images and then its depth, whether they are stored as images or as tensors."""
    steps = flatten(episode.steps)
    return {key: steps[key] for key in camera_keys(flatten(reader.schema.steps)) if len(episode)}


def thumbnails(images: Any) -> list[str]:
    """Each frame as a JPEG in base64, or an empty string if it does not decode."""
    found: list[str] = []
    while len(found) < len(images):
        try:
            for pixels in images[len(found) :]:
                found.append(base64.b64encode(as_jpeg(pixels)).decode())
        except DataChangedError:
            raise
        except DataError:
            found.append("")
    return found


def _fits_a_plot(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and len(values) > 0 and 0 < math.prod(values.shape[1:]) <= _MAX_LINES


def _plot(reader: DatasetReader, key: str, values: NDArray[Any]) -> dict[str, Any]:
    """Each dimension's values over the steps, to seven digits. JSON has no NaN, so that is None."""
    columns = values.reshape(len(values), -1).T.astype(float)
    stem = key.rpartition("/")[2]
    numbered = [stem] if len(columns) == 1 else [f"{stem}_{at}" for at in range(len(columns))]
    stated = reader.dimension_names.get(key, ())
    lines = [
        [float(f"{value:.7g}") if is_finite else None for value, is_finite in zip(column.tolist(), finite, strict=True)]
        for column, finite in zip(columns, np.isfinite(columns).tolist(), strict=True)
    ]
    return {"key": key, "names": list(stated) if len(stated) == len(columns) else numbered, "lines": lines}
