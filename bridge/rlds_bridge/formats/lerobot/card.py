"""The dataset card."""

import textwrap
from pathlib import Path

from rlds_bridge.core.text import printable
from rlds_bridge.storage.writing import atomic_write

_HEAD = """---
task_categories:
- robotics
tags:
- LeRobot
configs:
- config_name: default
  data_files: data/*/*.parquet
---
"""


def write_card(root: Path, episodes: int, frames: int, origin: str, details: str) -> None:
    """`details` may hold a dataset's own text. As an indented block, no Markdown or HTML in it takes effect."""
    block = textwrap.indent(printable(details), "    ")
    about = f"A [LeRobot](https://github.com/huggingface/lerobot) dataset of {episodes} episodes and {frames} frames,"
    atomic_write(root / "README.md", [f"{_HEAD}\n{about}\n{origin}\n\n{block}\n".encode()])
