"""Writing RLDS from the episodes of another format."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.schema import ImageSpec, Schema, Spec, TensorSpec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.rlds.copier import RldsCopier
from rlds_bridge.formats.rlds.leftovers import leftovers
from rlds_bridge.formats.rlds.recording_info import RecordingInfo, read_recording_info
from rlds_bridge.formats.rlds.serialize import serialize
from rlds_bridge.formats.rlds.shard import TFRecordShard
from rlds_bridge.formats.rlds.writer import ShardWriter, check_identity, identity_of, writable_columns
from rlds_bridge.formats.vocabulary import FLAGS, Origin, Translation
from rlds_bridge.formats.writer import Contents, Encoded, Encoder, WriteOptions, after_earlier

_STANDARD_SPECS = {**dict.fromkeys(FLAGS, TensorSpec((), "bool")), "reward": TensorSpec(), "discount": TensorSpec()}


class RldsEncoder(Encoder[bytes]):
    """Encodes an episode as a tf.Example. The standard fields of an RLDS step are filled in where it lacks them."""

    title = "an RLDS dataset"
    camera_storage = ("jpeg", "png")
    copier = RldsCopier

    def __init__(self, contents: Contents, options: WriteOptions) -> None:
        specs = {path: _stored_spec(spec, options.cameras) for path, spec in flatten(contents.schema.steps).items()}
        schema = Schema(nested(_STANDARD_SPECS | specs, "/"), contents.schema.metadata)
        super().__init__(replace(contents, schema=schema), options)
        self._columns = writable_columns(schema)
        default_name, self._version = identity_of(options.destination)
        self._name = options.name or default_name
        check_identity(self._name, self._version)

    @staticmethod
    def translate(reader: DatasetReader) -> Translation:
        info = read_recording_info(reader.path)
        return Translation.identity(reader, Origin.from_json(info.lerobot) if info and info.lerobot else None)

    @staticmethod
    def leftovers(reader: DatasetReader) -> list[str]:
        return leftovers(reader)

    def encode(self, episode: Episode) -> bytes:
        count = len(episode)
        standard = {
            "is_first": np.arange(count) == 0,
            "is_last": np.arange(count) == count - 1,
            "is_terminal": np.zeros(count, bool),
            "reward": np.zeros(count, np.float32),
            "discount": np.ones(count, np.float32),
        }
        return b"".join(serialize(Episode(standard | episode.steps, episode.metadata), self._columns))

    def write(self, folder: Path, episodes: Iterable[Encoded[bytes]]) -> None:
        contents = self.contents
        info = RecordingInfo(
            rate=contents.rate,
            robot=contents.robot,
            lerobot=contents.origin._asdict() if contents.origin else None,
            action_keys=list(contents.action_keys) or None,
            state_keys=list(contents.state_keys) or None,
            closing_step=None if contents.ends_with_observation or contents.origin else False,
        ).named(contents.dimension_names, None)
        if contents.origin:  # it has the names already
            info = replace(info, names=None)
        with contextlib.closing(ShardWriter(folder, self._name, self.options.limits.data_file_bytes)) as shards:
            for encoded in episodes:
                shards.add([encoded.value], encoded.split)
            shards.finish(contents.schema, self._version, info)

    def append(self, folder: Path, earlier: DatasetReader, episodes: Iterable[Encoded[bytes]]) -> None:
        def copy(episode: EpisodeRef) -> bytes:
            assert isinstance(episode.shard, TFRecordShard)
            return episode.shard.record(episode.record).data

        self.write(folder, after_earlier(earlier, copy, episodes, self.options.workers))


def _stored_spec(spec: Spec, cameras: str | None) -> Spec:
    if cameras and isinstance(spec, ImageSpec) and spec.dtype == "uint8" and spec.shape[2] in (1, 3):
        return replace(spec, format="jpeg" if cameras == "jpeg" else "png")
    return spec
