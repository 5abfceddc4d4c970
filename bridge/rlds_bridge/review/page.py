"""The viewer's page: some episodes as one HTML file that needs no server and no network."""

import base64
import hashlib
import importlib.resources
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataChangedError, DataError
from rlds_bridge.core.frames import Frames, is_images
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.review.pictures import as_jpeg

_DEFAULT_RATE = 10
_PLOTTED = ("action", "observation", "reward", "next/reward")
_MAX_LINES = 64  # in one plot; a wider value is an embedding


def page(title: str, episodes: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """The HTML file, a part at a time, for episodes as `episode_json` gives them.

    A dataset's text is only ever JSON, which the script shows as text. The page's policy lets no other script run.
    """
    files = importlib.resources.files(__package__) / "viewer"
    script = (files / "player.js").read_text()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    yield (files / "page.html").read_text().replace("SCRIPT_DIGEST", digest).encode()
    yield _json_element("title", title)
    for episode in episodes:
        heading = {key: episode.get(key) for key in ("label", "steps", "task", "error")}
        yield _json_element("heading", heading) + _json_element("episode", episode)
    yield f"<script>{script}</script>\n".encode()


def episode_json(label: str, episode: Episode, rate: float | None) -> dict[str, Any]:
    """What viewer.js shows of an episode."""
    cameras = {}
    plots = {}
    for key, values in flatten(episode.steps).items():
        if is_images(values):
            cameras[key] = _thumbnails(values)
        elif key.startswith(_PLOTTED) and _fits_a_plot(values):
            plots[key] = _plot_lines(values)
    tasks = [as_text(text) for text in find_instructions(episode.steps)]
    metadata = {
        key: as_text(value) if isinstance(value, bytes) else str(value)
        for key, value in flatten(episode.metadata).items()
    }
    return {
        "label": label,
        "steps": len(episode),
        "task": next(filter(None, tasks), ""),
        "rate": rate or _DEFAULT_RATE,
        "tasks": tasks,
        "cameras": cameras,
        "plots": plots,
        "metadata": metadata,
    }


def _fits_a_plot(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and len(values) > 0 and 0 < values[0].size <= _MAX_LINES


def _plot_lines(values: NDArray[Any]) -> list[list[float | None]]:
    """Each dimension's values over the steps, to six digits. JSON has no NaN, so that is None."""
    lines = values.reshape(len(values), -1).T.astype(float).tolist()
    return [[float(f"{value:.6g}") if np.isfinite(value) else None for value in line] for line in lines]


def _thumbnails(frames: Frames) -> list[str]:
    """Each frame as a JPEG in base64, or an empty string if it does not decode."""
    thumbnails: list[str] = []
    while len(thumbnails) < len(frames):
        try:
            for pixels in frames[len(thumbnails) :]:
                thumbnails.append(base64.b64encode(as_jpeg(pixels)).decode())
        except DataChangedError:
            raise
        except DataError:
            thumbnails.append("")
    return thumbnails


def _json_element(kind: str, content: object) -> bytes:
    text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" class="{kind}">{text}</script>\n'.encode()
