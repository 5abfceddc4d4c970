"""`contact_sheet`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.spec_inference import as_array
from rlds_bridge.core.text import as_text, printable
from rlds_bridge.core.tree import map_leaves
from rlds_bridge.review.pictures import as_picture
from rlds_bridge.storage.files import PathLike, local_path

_SIDE = 128
_GAP = 6
_LINE = 16
_INK = (20, 20, 20)
_MASKED = (220, 40, 40)
_REAL = (60, 160, 90)


def contact_sheet(batch: Mapping[str, Any], path: PathLike | None = None, *, samples: int = 8) -> Image.Image:
    """A picture of what the model sees: a row for each of the first `samples`, with its window, goal and masks.

    A masked image is crossed out in red. The last column is the latest observation's `action_pad_mask`, a row
    for each action. With `path`, the picture is also saved.
    """
    if not (isinstance(batch, Mapping) and {"observation", "task", "action_pad_mask", "sample_id"} <= batch.keys()):
        raise ConfigError(
            "Expected a batch of TorchRLDSDataset, with 'observation', 'task', 'action_pad_mask' and 'sample_id'."
        )
    arrays = map_leaves(as_array, batch)
    if arrays["sample_id"].ndim != 2 or samples < 1:
        raise ConfigError("Expected a batch and samples of 1 or more; found a single sample or none.")
    seen = arrays["observation"]
    task = arrays["task"]
    columns = []
    for key in (key for key in seen if key.startswith(("image_", "depth_"))):
        window = seen[key].shape[1]
        name = key.removeprefix("image_")
        for slot in range(window):
            is_real = seen["pad_mask_dict"][key][:, slot] & seen["timestep_pad_mask"][:, slot]
            columns.append((f"{name} t{slot + 1 - window or ''}", seen[key][:, slot], is_real))
        if key in task:
            columns.append((f"{name} goal", task[key], task["pad_mask_dict"][key]))
    rows = min(samples, len(arrays["sample_id"]))
    across = _SIDE + _GAP
    down = _SIDE + _GAP + _LINE
    sheet = Image.new("RGB", (_GAP + across * max(len(columns) + 1, 4), _LINE + _GAP + down * rows), "white")
    draw = ImageDraw.Draw(sheet)
    for at, heading in enumerate([*(column[0] for column in columns), "action mask"]):
        draw.text((_GAP + at * across, 2), _plain(heading), _INK)
    for row in range(rows):
        top = _LINE + _GAP + row * down
        (_, episode, step) = arrays["sample_id"][row]
        text = as_text(task["language_instruction"][row]) if "language_instruction" in task else ""
        goal = f", goal {task['timestep'][row]}" if "timestep" in task else ""
        name = as_text(arrays["dataset_name"][row])
        caption = f"{name}, episode {episode}, step {step}{goal}: {text or '(no instruction)'}"
        draw.text((_GAP, top), _plain(caption), _INK)
        for at, (_, images, is_real) in enumerate(columns):
            left = _GAP + at * across
            upper = top + _LINE
            sheet.paste(ImageOps.pad(as_picture(images[row]), (_SIDE, _SIDE), color="white"), (left, upper))
            if not is_real[row]:
                draw.line([left, upper, left + _SIDE - 1, upper + _SIDE - 1], _MASKED, 2)
                draw.rectangle([left, upper, left + _SIDE - 1, upper + _SIDE - 1], outline=_MASKED, width=2)
        mask = arrays["action_pad_mask"][row]
        cells = np.where((mask[-1] if mask.ndim == 3 else mask)[..., None], _REAL, _MASKED).astype(np.uint8)
        sheet.paste(
            Image.fromarray(cells).resize((_SIDE, _SIDE), Image.Resampling.NEAREST),
            (_GAP + len(columns) * across, top + _LINE),
        )
    if path is not None:
        sheet.save(local_path(path))
    return sheet


def _plain(text: str) -> str:
    """On one line, in what Pillow's own font has."""
    return printable(text[:300]).replace("\n", " ").encode("ascii", "backslashreplace").decode()
