"""Telling the files that a job of ours wrote, and that can be made again, from everyone else's."""

import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.trees import files_under

FILES = "files"
"""The key, in the provenance, of what `describe_files` gave."""
_TEXT_FILES = (".json", ".jsonl", ".md")  # people and recorders change these, and may well keep their size


def describe_files(folder: Path) -> dict[str, list[int]]:
    """By name, what `describe_file` says of each file."""
    return {name: describe_file(folder / name) for name in files_under(folder)}


def unchanged_files(folder: Path, dataset_files: Collection[str]) -> set[str]:
    """The files that are still as the job wrote them, which left its provenance in this folder.

    The first release listed none. There, they are those of `dataset_files` that are no newer than the provenance.
    """
    provenance = folder / PROVENANCE
    listed: Any = read_json(provenance).get(FILES)
    if isinstance(listed, dict):
        present = set(files_under(folder)).intersection(listed)
        return {PROVENANCE, *(name for name in present if describe_file(folder / name) == listed[name])}
    written = provenance.stat().st_mtime_ns
    present = {name for name in (*dataset_files, "README.md") if (folder / name).exists()}
    return {PROVENANCE, *(name for name in present if (folder / name).stat().st_mtime_ns <= written)}


def describe_file(path: Path) -> list[int]:
    """The size of a file, and for text its CRC-32 too."""
    size = path.stat().st_size
    return [size, zlib.crc32(path.read_bytes())] if path.suffix in _TEXT_FILES else [size]
