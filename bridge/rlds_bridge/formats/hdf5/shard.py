"""The episodes of one HDF5 file."""

import collections
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlds_bridge.core import limits
from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames, object_array
from rlds_bridge.core.schema import Schema, fits
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.hdf5.files import is_group, open_file
from rlds_bridge.formats.hdf5.frames import Hdf5Frames, camera_spec, is_encoded
from rlds_bridge.formats.hdf5.layouts import BOOKKEEPING, Layout, common_path, instruction_of
from rlds_bridge.formats.reader import Shard, StoredEpisode

_LONGEST_TEXT = 4096  # of an attribute; a longer one is a whole file, such as a simulator's model


class Content(NamedTuple):
    """All that is read of an episode, by path."""

    steps: dict[str, Any]
    metadata: dict[str, Any]
    left_out: list[str]
    checksum: int


@dataclass(frozen=True, eq=False)
class Hdf5Shard(Shard):
    """Some groups of a file, each of which is an episode. "/" is the file itself."""

    groups: Sequence[str]
    layout: Layout
    bgr: bool | None
    """Whether colour is stored as BGR. By default as the layout has it."""

    def where(self, record: int) -> str:
        return str(self.path) if self.groups[record] == "/" else f"{self.path}, {self.groups[record]}"

    def metadata_digest(self, records: Sequence[int] | None = None) -> str:
        return f"{list(self.groups)} {self.bgr}"

    def read(self, record: int, schema: Schema) -> StoredEpisode:
        steps, metadata, _, checksum = self.content(record)
        parts = []
        for values, specs, axes in ((steps, flatten(schema.steps), 1), (metadata, flatten(schema.metadata), 0)):
            for key, spec in specs.items():
                if key not in values or not fits(np.shape(values[key])[axes:], spec.shape):
                    found = f"shape {np.shape(values[key])[axes:]}" if key in values else "none"
                    raise DataError(
                        f"{self.where(record)}: expected {key!r} of shape {spec.shape} as in the first episode, "
                        f"found {found}. Convert such files apart, and merge the results."
                    )
            if extra := sorted(values.keys() - specs.keys()):
                warn(
                    f"{self.path} has {', '.join(extra)}, which the first episode lacks. That is not read.",
                    stacklevel=2,
                )
            parts.append(nested({key: values[key] for key in specs}, "/"))
        return StoredEpisode(Episode(*parts), checksum)

    def content(self, record: int) -> Content:
        with open_file(self.file) as opened:
            try:
                return self._read_group(opened[self.groups[record]])
            except DataError as error:
                raise error.at(self.where(record)) from None

    def _read_group(self, group: Any) -> Content:
        datasets: dict[str, Any] = {}
        group.visititems(lambda name, node: None if is_group(node) else datasets.update({name: node}))
        unread = [name for name in (*group, *group.attrs) if name in self.layout.unread]
        datasets = {n: own for n, own in datasets.items() if n.partition("/")[0] not in (*unread, *BOOKKEEPING)}
        count = _step_count(datasets)
        content = Content({}, {}, unread, 0)
        checksum = 0
        for name, dataset in datasets.items():
            if dataset.shape and len(dataset) == count:
                content.steps[common_path(name)] = self._steps(dataset)
                stored = content.steps[common_path(name)]
                checksum = zlib.crc32(_content(dataset[-1] if isinstance(stored, Frames) else stored), checksum)
            elif (
                common_path(name).startswith("observation") and dataset.shape and abs(len(dataset) - count) < count / 2
            ):
                raise DataError(
                    f"{name} has {len(dataset)} steps where the action has {count}. Cut them to one length."
                )
            elif dataset.size and dataset.size <= _LONGEST_TEXT:
                content.metadata[name] = _values(dataset[()])
            else:
                content.left_out.append(name)
        for name, value in group.attrs.items():
            if name not in (*unread, *BOOKKEEPING):
                content.metadata[name] = _values(value)
        for values in content[:2]:
            unfit = [key for key, value in values.items() if value is None or key == "steps"]
            content.left_out.extend(unfit)
            for key in unfit:
                del values[key]
        self._add_standard_keys(content, group, count)
        return content._replace(checksum=checksum)

    def _add_standard_keys(self, content: Content, group: Any, count: int) -> None:
        steps = content.steps
        if (dones := steps.get("dones")) is not None:
            steps["is_terminal"] = (np.arange(count) == count - 1) & bool(np.any(dones[-1]))
        if isinstance(steps.get("reward"), np.ndarray):
            steps["reward"] = steps["reward"].astype(np.float32)
        if "language_instruction" not in steps and (instruction := instruction_of(group)) is not None:
            steps["language_instruction"] = object_array([instruction.encode(errors="replace")] * count)
        content.metadata["source_file"] = f"{self.path.name}{group.name}".rstrip("/").encode(errors="replace")

    def _steps(self, dataset: Any) -> Any:
        spec = camera_spec(dataset)
        if spec is None:
            if dataset.nbytes > limits.TENSOR_BYTES:
                raise DataError(
                    f"{dataset.name} takes {dataset.nbytes} bytes, past the limit of {limits.TENSOR_BYTES}."
                )
            return _values(dataset[()])
        encoded = is_encoded(dataset)
        is_bgr = self.bgr if self.bgr is not None else encoded and self.layout.has_bgr_jpegs
        return Hdf5Frames(
            spec, self.file, dataset.name, np.arange(len(dataset)), encoded, is_bgr and spec.shape[2] == 3
        )


def _step_count(datasets: dict[str, Any]) -> int:
    """The action's length, or else the most common one."""
    lengths = {common_path(name): len(dataset) for name, dataset in datasets.items() if dataset.shape}
    count = lengths.get("action", next((own for own, _ in collections.Counter(lengths.values()).most_common(1)), 0))
    if not count:
        raise DataError("it has no steps. Move it away.")
    return count


def _values(stored: Any) -> Any:
    """Numbers in this machine's byte order, or text as bytes. None for what an `Episode` cannot hold."""
    array = np.asarray(stored)
    if array.dtype.kind in "biuf":
        return array.astype(array.dtype.newbyteorder("="))[()] if array.size else None
    texts = array.ravel().tolist()
    if not texts or not all(isinstance(text, str | bytes) and len(text) <= _LONGEST_TEXT for text in texts):
        return None
    encoded = [text.encode(errors="surrogateescape") if isinstance(text, str) else text for text in texts]
    return object_array(encoded).reshape(array.shape)[()]


def _content(values: Any) -> bytes:
    array = np.asarray(values)
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
