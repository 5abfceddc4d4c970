"""From the rows of an index to refs that name an image's file and its place there."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.shard_index import wanted_records
from rlds_bridge.index.table import Index
from rlds_bridge.pipeline.image_requests import BLANK, IMAGE_REF, Encoding, ImageStore, IndexedVideo
from rlds_bridge.pipeline.order import IntArray
from rlds_bridge.storage.pinned import PinnedFile

_VIDEO_FRAME_BYTES = 30_000


class ImageLocator:
    """Locates the images of one dataset. Making it adds that dataset's files and encodings to `store`.

    `reader` and `policy` are those that the index was loaded with, so the files are pinned as the index saw them.
    """

    def __init__(
        self, index: Index, reader: DatasetReader, policy: BadDataPolicy, store: ImageStore, bgr: Collection[str] = ()
    ) -> None:
        self._index = index
        self._store = store
        self._blob_file = len(store.files)
        store.files.append(PinnedFile(index.folder / "blobs"))
        shard_files = []
        for shard in reader.shards:
            shard_files.append(len(store.files))
            store.files.append(shard.file)
            store.files.extend(IndexedVideo(video, index) for video in shard.videos(wanted_records(shard, policy)))
        self._shard_files = np.array(shard_files)
        self._first_episodes = np.array([shard.first for shard in reader.shards])
        self._encodings = {}
        for key, column in index.layout.images.items():
            self._encodings[key] = len(store.encodings)
            store.encodings.append(Encoding(column.shard_spec or column.spec, key in bgr))
            store.encodings.append(Encoding(column.spec, key in bgr))

    def refs(self, key: str, episodes: IntArray, steps: IntArray) -> NDArray[np.void]:
        """The `IMAGE_REF` of a camera at steps of shape (samples, images), each row in one of `episodes`."""
        stored = self._index.steps["images"][key][self._index.rows(episodes, steps)]
        shard_file = self._shard_files[self._first_episodes.searchsorted(episodes, "right") - 1, None]
        first_blob = self._index.first_blobs[episodes, None]
        refs = np.zeros(steps.shape, IMAGE_REF)
        refs["encoding"] = self._encodings[key]
        if self._index.layout.images[key].in_video:
            refs["file"] = shard_file + stored["file"]
            refs["frame"] = stored["frame"]
            refs["packet_table"] = first_blob + stored["packet_table"]
            return refs
        in_blobs = stored["in_blobs"]
        refs["file"] = np.where(stored["size"] == 0, BLANK, np.where(in_blobs, self._blob_file, shard_file))
        refs["encoding"] += in_blobs
        refs["offset"] = stored["offset"] + in_blobs * first_blob
        refs["size"] = stored["size"]
        return refs

    def where(self, episode: int) -> str:
        """The file and record of an episode, for messages."""
        shard = self._first_episodes.searchsorted(episode, "right") - 1
        return f"{self._store.files[self._shard_files[shard]]}, record {episode - self._first_episodes[shard]}"

    def bytes_per_step(self, key: str) -> float:
        """About how many stored bytes a camera has for each step."""
        if self._index.layout.images[key].in_video:
            return _VIDEO_FRAME_BYTES
        sizes = self._index.steps["images"][key]["size"]
        return float(sizes[:: len(sizes) // 64 + 1].mean())

    def extents(self, key: str, episodes: IntArray) -> IntArray:
        """The offset and size of the range from a camera's first image to its last, in each of these episodes."""
        last_steps = self._index.episodes["length"][episodes] - 1
        ends = self.refs(key, episodes, np.column_stack([np.zeros_like(last_steps), last_steps]))
        start = ends["offset"].min(axis=1)
        return np.column_stack([start, (ends["offset"] + ends["size"]).max(axis=1) - start])
