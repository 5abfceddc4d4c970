"""Editing RLDS: a shard is written again only if one of its episodes changes, moves or goes."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlds_bridge.formats.editor import EditedDataset, Editor, Kept
from rlds_bridge.formats.rlds import features, tfrecord
from rlds_bridge.formats.rlds.copier import RldsCopier
from rlds_bridge.formats.rlds.reader import GROWING_TEMPLATE, INFO_NAME, describe, shard_name
from rlds_bridge.formats.rlds.recording_info import read_recording_info, write_recording_info
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.formats.rlds.writer import check_split, writable_columns
from rlds_bridge.formats.writer import Encoded, WriteOptions
from rlds_bridge.storage.files import read_json, read_whole
from rlds_bridge.storage.writing import atomic_write, sync_descriptor, write_json

_TFDS_METADATA = "metadata.json"


class RldsEditor(Editor):
    """Each shard of the result is a run of episodes from one old shard. Their names let a recorder add more."""

    adds_shards = True

    def __init__(self, edited: EditedDataset, options: WriteOptions, share: Callable[[Path, Path], None]) -> None:
        super().__init__(edited, options, share)
        self._copier = RldsCopier(edited.copy_inputs, replace(options, name=edited.reader.name))
        self.notes = self._copier.notes
        if self._copier.schema != edited.reader.schema:
            writable_columns(self._copier.schema)
        self._shards: dict[str, list[list[Kept]]] = collections.defaultdict(list)
        for (split, _), run in itertools.groupby(edited.episodes, lambda kept: (kept.split, kept.episode.shard)):
            self._shards[split].append(list(run))
        for split in self._shards:
            check_split(split)

    def write(self, folder: Path) -> None:
        reader = self.edited.reader
        rewritten = [kept for runs in self._shards.values() for run in runs if not self._stays(run) for kept in run]
        sizes = {}
        with contextlib.closing(self.copies(self._copier, rewritten)) as copies:
            for split, runs in self._shards.items():
                entry = {"name": split, "filepathTemplate": GROWING_TEMPLATE}
                total = 0
                for number, run in enumerate(runs):
                    path = folder / shard_name(reader.name, entry, number, len(runs))
                    if self._stays(run):
                        self.share(Path(str(run[0].episode.shard.path)), path)
                    else:
                        _write_shard(path, itertools.islice(copies, len(run)))
                    total += path.stat().st_size - len(run) * tfrecord.FRAMING
                sizes[split] = ([len(run) for run in runs], total)
        self._write_description(folder, sizes)

    def _stays(self, run: Sequence[Kept]) -> bool:
        """Whether these episodes are a whole shard, as it is."""
        shard = run[0].episode.shard
        is_whole = type(shard) is TFRecordShard and isinstance(shard.path, Path) and len(run) == shard.count
        return (
            is_whole and not self.edited.rename and all(kept.episode.number not in self.edited.changed for kept in run)
        )

    def _write_description(self, folder: Path, sizes: dict[str, tuple[list[int], int]]) -> None:
        reader = self.edited.reader
        if self._copier.schema == reader.schema and (reader.path / features.FILE_NAME).exists():
            write_json(folder / features.FILE_NAME, read_json(reader.path / features.FILE_NAME))
        else:
            write_json(folder / features.FILE_NAME, features.schema_to_json(self._copier.schema))
        info_in = functools.cache(read_recording_info)
        if info := self._copier.recording_info():
            episodes = [(info_in(episode.shard.path.parent), episode, split) for episode, split in self.edited.episodes]
            write_recording_info(folder, info.renumbered(episodes))
        if (reader.path / _TFDS_METADATA).exists():
            atomic_write(folder / _TFDS_METADATA, [read_whole(reader.path / _TFDS_METADATA)])
            self.also_replaced.add(_TFDS_METADATA)
        before = read_json(reader.path / INFO_NAME)
        write_json(folder / INFO_NAME, before | describe(reader.name, before.get("version", "1.0.0"), sizes))


def _write_shard(path: Path, episodes: Iterator[Encoded[list[bytes]]]) -> None:
    with path.open("xb") as file:
        for encoded in episodes:
            file.writelines(tfrecord.frame(sum(map(len, encoded.value)), encoded.value))
        file.flush()
        sync_descriptor(file.fileno())
