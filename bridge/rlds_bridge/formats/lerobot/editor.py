"""Editing LeRobot: new labels are patched in, and any other edit is a merge of one source."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.editor import EditedDataset, Editor
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.lerobot import card
from rlds_bridge.formats.lerobot.copier import LeRobotCopier
from rlds_bridge.formats.lerobot.leftovers import unread_parts
from rlds_bridge.formats.lerobot.metadata import INFO_NAME
from rlds_bridge.formats.lerobot.reader import LeRobotReader
from rlds_bridge.formats.lerobot.relabelling import Relabelling, can_relabel
from rlds_bridge.formats.writer import FileLimits, WriteOptions
from rlds_bridge.storage.files import read_json, read_whole, status
from rlds_bridge.storage.writing import atomic_write, write_json

_CARD = "README.md"


class LeRobotEditor(Editor):
    """Writes the version that the dataset has, and v2.1 for v2.0."""

    labels_change_ids = False

    def __init__(self, edited: EditedDataset, options: WriteOptions, share: Callable[[Path, Path], None]) -> None:
        super().__init__(edited, options, share)
        assert isinstance(edited.reader, LeRobotReader)
        self._reader = edited.reader
        if self._reader.link:
            raise ConfigError(
                f"{self._reader.link.root} is a link. Edit {self._reader.link.source}, and link it again."
            )
        self._copier = None
        if not can_relabel(edited, self._reader) or options.count_pixels:
            self._copier = LeRobotCopier(edited.copy_inputs, self._copy_options())
            self.notes = self._copier.notes
            self.notes += leftover_notes(self._reader.path, unread_parts(self._reader))
            if self._reader.description.version == "v2.0":
                self.notes.append("The result is LeRobot v2.1, since v2.0 is only read.")
            self.also_replaced = {name for name in self._copier.kept if status(self._reader.path / name)}

    def write(self, folder: Path) -> None:
        if self._copier is None:
            Relabelling(self.edited, self._reader, folder).write(self.share)
            return
        self._copier.write(folder, self.copies(self._copier, self.edited.episodes))
        stale = ("total_videos", "total_chunks", "data_files_size_in_mb", "video_files_size_in_mb")
        others = {key: value for key, value in self._reader.description.info.items() if key not in stale}
        write_json(folder / INFO_NAME, others | read_json(folder / INFO_NAME))
        if status(self._reader.path / _CARD):
            atomic_write(folder / _CARD, [card.update_card(read_whole(self._reader.path / _CARD), folder)])
            self.also_replaced.add(_CARD)

    def _copy_options(self) -> WriteOptions:
        description = self._reader.description
        stated = [description.info.get(f"{kind}_files_size_in_mb") for kind in ("data", "video")]
        sizes = [size if isinstance(size, int | float) and size > 0 else None for size in stated]
        limits = FileLimits(
            sizes[0] or FileLimits.data_file_mb,
            sizes[1] or FileLimits.video_file_mb,
            min(description.episodes_per_chunk, FileLimits.files_per_chunk),
        )
        version = "v3.0" if description.version == "v3.0" else "v2.1"
        return replace(self.options, format=f"lerobot-{version}", limits=limits)
