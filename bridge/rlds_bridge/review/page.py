"""`view`: some episodes as one HTML file that needs no server and no network."""

import base64
import hashlib
import importlib.resources
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames, is_images
from rlds_bridge.core.language import find_instructions
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import flatten
from rlds_bridge.review.pictures import as_jpeg

_MOST_LINES = 64  # in one plot; a wider value is an embedding


def page(title: str, episodes: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """A dataset's text is only ever JSON, which the script shows as text. The policy lets no other script run."""
    files = importlib.resources.files(__package__)
    template, script = ((files / name).read_text() for name in ("viewer.html", "viewer.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    yield template.replace("SCRIPT_DIGEST", digest).encode()
    yield _json("title", title)
    for episode in episodes:
        heading = {key: episode.get(key) for key in ("label", "steps", "task", "error")}
        yield _json("heading", heading) + _json("episode", episode)
    yield f"<script>{script}</script>\n".encode()


def shown(label: str, episode: Episode, rate: float | None) -> dict[str, Any]:
    steps = flatten(episode.steps)
    texts = find_instructions(episode.steps)
    tasks = [] if texts is None else list(map(as_text, texts))
    cameras = {}
    plots = {}
    for key, values in steps.items():
        if is_images(values):
            cameras[key] = _pictures(values)
        elif key.startswith(("action", "observation", "reward", "next/reward")) and values.dtype.kind in "biuf":  # noqa: SIM102
            if len(values) and 0 < values[0].size <= _MOST_LINES:
                lines = values.reshape(len(values), -1).T.astype(float).tolist()
                plots[key] = [
                    [float(f"{value:.6g}") if np.isfinite(value) else None for value in line] for line in lines
                ]
    facts = {
        key: as_text(value) if isinstance(value, bytes) else str(value)
        for key, value in flatten(episode.metadata).items()
    }
    about = {"label": label, "steps": len(episode), "task": next(filter(None, tasks), ""), "rate": rate or 10}
    return {**about, "tasks": tasks, "cameras": cameras, "plots": plots, "metadata": facts}


def _pictures(frames: Frames) -> list[str]:
    """An image that does not decode is empty."""
    pictures: list[str] = []
    while len(pictures) < len(frames):
        try:
            for pixels in frames[len(pictures) :]:
                pictures.append(base64.b64encode(as_jpeg(pixels)).decode())
        except DataError:
            pictures.append("")
    return pictures


def _json(kind: str, content: Any) -> bytes:
    text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" class="{kind}">{text}</script>\n'.encode()
