"""Telling the files that a job of ours wrote, and that can be made again, from everyone else's."""

import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.storage.files import read_json, read_ranges
from rlds_bridge.storage.trees import files_under

FILES = "files"
"""The key, in the provenance, of what `describe_files` gave."""
_TEXT_FILES = (".json", ".jsonl", ".md")
_END_BYTES = 4096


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
    """A file's size, and the CRC-32 of all of a text, or of a data file's end, where it has its checksum or tables."""
    size = path.stat().st_size
    count = size if path.suffix in _TEXT_FILES else min(size, _END_BYTES)
    return [size, zlib.crc32(read_ranges(path, [(size - count, count)])[0])]
