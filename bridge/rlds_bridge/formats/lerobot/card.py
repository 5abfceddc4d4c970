"""The dataset card: the README.md that the Hugging Face Hub shows."""

import re
import textwrap
from pathlib import Path

from rlds_bridge.core.text import printable
from rlds_bridge.formats.lerobot.metadata import INFO_NAME
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.writing import atomic_write

_TEMPLATE = """---
task_categories:
- robotics
tags:
- LeRobot
configs:
- config_name: default
  data_files: data/*/*.parquet
---

A [LeRobot](https://github.com/huggingface/lerobot) dataset of {episodes} episodes and {frames} frames,
{origin}

{details}
"""


def write_card(root: Path, origin: str, details: str) -> None:
    """Add the card to a finished dataset. `origin` ends its first sentence, and `details` follow."""
    info = read_json(root / INFO_NAME)
    # The details may hold a dataset's own text. In an indented block, no Markdown or HTML takes effect.
    block = textwrap.indent(printable(details), "    ")
    text = _TEMPLATE.format(episodes=info["total_episodes"], frames=info["total_frames"], origin=origin, details=block)
    atomic_write(root / "README.md", [text.encode()])


def update_card(card: bytes, root: Path) -> bytes:
    """A card with the counts of the dataset in `root`, if it still has the sentence that `write_card` gave it."""
    info = read_json(root / INFO_NAME)
    counts = f"dataset of {info['total_episodes']} episodes and {info['total_frames']} frames"
    return re.sub(rb"(?<=/lerobot\) )dataset of \d+ episodes and \d+ frames", counts.encode(), card, count=1)
