"""A contact sheet: one picture of a batch, as the model sees it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.spec_inference import as_array
from rlds_bridge.core.text import as_text, printable
from rlds_bridge.core.tree import Tree, map_leaves
from rlds_bridge.review.pictures import as_picture
from rlds_bridge.storage.files import PathLike, local_path

_SIDE = 128
_GAP = 6
_LINE = 16
_COLUMN_WIDTH = _SIDE + _GAP
_ROW_HEIGHT = _SIDE + _GAP + _LINE
_MIN_COLUMNS = 4  # room for the captions
_INK = (20, 20, 20)
_MASKED = (220, 40, 40)
_REAL = (60, 160, 90)


class _ImageColumn(NamedTuple):
    """One camera at one time, for every sample of the batch."""

    heading: str
    images: NDArray[Any]
    is_real: NDArray[np.bool_]


def contact_sheet(batch: Mapping[str, Any], path: PathLike | None = None, *, samples: int = 8) -> Image.Image:
    """A picture of what the model sees: a row for each sample, with its window, goal and masks.

    A masked image is crossed out in red. The last column is the latest observation's `action_pad_mask`, a row
    for each action. A camera with `mean` and `std` is shown with each channel stretched from its least value in
    the batch to its greatest.

    Args:
        batch: A batch of `TorchRLDSDataset` or `NumpyDataset`.
        path: A file to save the picture to, in the format that its suffix names.
        samples: How many of the batch's samples to show, from the first.
    """
    if not (isinstance(batch, Mapping) and {"observation", "task", "action_pad_mask", "sample_id"} <= batch.keys()):
        raise ConfigError(
            "Expected a batch of TorchRLDSDataset, with 'observation', 'task', 'action_pad_mask' and 'sample_id'."
        )
    arrays = map_leaves(as_array, batch)
    if arrays["sample_id"].ndim != 2 or samples < 1:
        raise ConfigError("Expected a batch and samples of 1 or more; found a single sample or none.")
    columns = _image_columns(arrays["observation"], arrays["task"], _times(arrays))
    headings = [*(column.heading for column in columns), "action mask"]
    rows = min(samples, len(arrays["sample_id"]))
    width = _GAP + _COLUMN_WIDTH * max(len(headings), _MIN_COLUMNS)
    sheet = Image.new("RGB", (width, _LINE + _GAP + _ROW_HEIGHT * rows), "white")
    draw = ImageDraw.Draw(sheet)
    for at, heading in enumerate(headings):
        draw.text((_GAP + at * _COLUMN_WIDTH, 2), _plain(heading), _INK)
    for row in range(rows):
        top = _LINE + _GAP + row * _ROW_HEIGHT
        draw.text((_GAP, top), _plain(_caption(arrays, row)), _INK)
        tiles = [_image_tile(column.images[row], column.is_real[row]) for column in columns]
        tiles.append(_mask_tile(arrays["action_pad_mask"][row]))
        for at, tile in enumerate(tiles):
            sheet.paste(tile, (_GAP + at * _COLUMN_WIDTH, top + _LINE))
    if path is not None:
        sheet.save(local_path(path))
    return sheet


def _times(batch: Tree) -> list[str]:
    """For each observation, such as "t-2", its distance from the own step in the first sample that has it."""
    observation = batch["observation"]
    is_real = observation["timestep_pad_mask"]
    offsets = np.arange(1 - is_real.shape[1], 1)
    if "timestep" in observation:  # a transform may have dropped it
        distances = observation["timestep"] - batch["sample_id"][:, 2:]
        offsets = distances[is_real.argmax(axis=0), np.arange(len(offsets))]
    labels = [f"t{offset:+d}" if offset else "t" for offset in offsets.tolist()]
    return [label if is_seen else "padding" for label, is_seen in zip(labels, is_real.any(axis=0), strict=True)]


def _image_columns(observation: Tree, task: Tree, times: list[str]) -> list[_ImageColumn]:
    columns = []
    for key, images in observation.items():
        if not key.startswith(("image_", "depth_")):
            continue
        name = key.removeprefix("image_")
        is_real = observation["pad_mask_dict"][key] & observation["timestep_pad_mask"]
        goals = task.get(key)
        if images.dtype.kind == "f" and images.shape[2:-2] == (3,):
            images, goals = _as_uint8(images, goals)
        for slot in range(images.shape[1]):
            columns.append(_ImageColumn(f"{name} {times[slot]}", images[:, slot], is_real[:, slot]))
        if goals is not None:
            columns.append(_ImageColumn(f"{name} goal", goals, task["pad_mask_dict"][key]))
    return columns


def _as_uint8(window: NDArray[Any], goals: NDArray[Any] | None) -> tuple[NDArray[np.uint8], NDArray[np.uint8] | None]:
    """Channels-first floats as RGB. A batch does not tell their mean and deviation, so its own range stands in."""
    together = window if goals is None else np.concatenate([window, goals[:, None]], axis=1)
    values = np.moveaxis(together, -3, -1).astype(np.float32)
    low = values.min(axis=(0, 1, 2, 3))
    extent = values.max(axis=(0, 1, 2, 3)) - low
    pixels = np.rint((values - low) * 255 / np.where(extent > 0, extent, 1)).astype(np.uint8)
    return (pixels, None) if goals is None else (pixels[:, :-1], pixels[:, -1])


def _caption(batch: Tree, row: int) -> str:
    task = batch["task"]
    _, episode, step = batch["sample_id"][row]
    name = as_text(batch["dataset_name"][row])
    goal = f", goal {task['timestep'][row]}" if "timestep" in task else ""
    text = as_text(task["language_instruction"][row]) if "language_instruction" in task else ""
    return f"{name}, episode {episode}, step {step}{goal}: {text or '(no instruction)'}"


def _image_tile(pixels: NDArray[Any], is_real: bool) -> Image.Image:
    tile = ImageOps.pad(as_picture(pixels), (_SIDE, _SIDE), color="white")
    if not is_real:
        draw = ImageDraw.Draw(tile)
        corners = [0, 0, _SIDE - 1, _SIDE - 1]
        draw.line(corners, _MASKED, 2)
        draw.rectangle(corners, outline=_MASKED, width=2)
    return tile


def _mask_tile(mask: NDArray[np.bool_]) -> Image.Image:
    latest = mask[-1] if mask.ndim == 3 else mask
    cells = np.where(latest[..., None], _REAL, _MASKED).astype(np.uint8)
    return Image.fromarray(cells).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)


def _plain(text: str) -> str:
    """The text on one line, in the characters that Pillow's own font has."""
    return printable(text[:300]).replace("\n", " ").encode("ascii", "backslashreplace").decode()
