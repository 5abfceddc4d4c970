"""`Pipeline(extras=)`: stored values that samples carry unchanged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import Binary, is_utf8, warn
from rlds_bridge.core.tree import Tree
from rlds_bridge.index.extras import PREFIX
from rlds_bridge.index.layout import ArrayColumn, Layout
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.drawn import Drawn
from rlds_bridge.pipeline.sources import IndexedSource


class Extras:
    """Gathers a pipeline's extras. One that a dataset lacks is zero or empty there, and masked."""

    def __init__(self, pipeline: Pipeline, sources: Sequence[IndexedSource]) -> None:
        self._extras = {
            name: _Extra(extra, None, sources) if isinstance(extra, str) else _Extra(*extra, sources)
            for name, extra in pipeline.extras.items()
        }

    def gather(self, drawn: Drawn) -> Tree:
        """The keys that the extras add to the samples."""
        if not self._extras:
            return {}
        gathered = {name: extra.gather(drawn) for name, extra in self._extras.items()}
        return {
            "extras": {name: values for name, (values, _) in gathered.items()},
            "extras_pad_mask": {name: mask for name, (_, mask) in gathered.items()},
        }


class _Extra:
    def __init__(self, key: str, offsets: Sequence[int] | None, sources: Sequence[IndexedSource]) -> None:
        self._column = PREFIX + key
        self._offsets = offsets
        found = {source.name: _describe(source.index.layout, self._column) for source in sources}
        columns = {name: column for name, column in found.items() if column}
        kinds = {(column.dtype == "object", column.shape) for column in columns.values()}
        if len(kinds) > 1:
            listed = ", ".join(f"{column.dtype} {column.shape} in {name}" for name, column in columns.items())
            raise ConfigError(f"The extra {key!r} is {listed}, which make no batch. Load those datasets apart.")
        ((self._is_text, self._shape),) = kinds
        if self._is_text and (self._shape or offsets):
            raise ConfigError(f"The extra {key!r} is text, of which a sample holds one string, without offsets.")
        self._dtype = np.result_type(*(column.dtype for column in columns.values()))
        if lacking := [name for name in found if name not in columns]:
            warn(f"The extra {key!r} is masked in {', '.join(lacking)}, which lack it.", stacklevel=2)

    def gather(self, drawn: Drawn) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The values and their mask. Outside the episode, its first or last step repeats."""
        unclamped = drawn.steps_at(self._offsets or [0])
        steps = unclamped.clip(0, drawn.length[:, None] - 1)
        values = np.full((*steps.shape, *self._shape), b"" if self._is_text else 0, self._dtype)
        mask = steps == unclamped
        for _, source, rows, episodes in drawn.groups:
            index = source.index
            if self._column in index.layout.arrays:
                values[rows] = index.steps["arrays"][self._column][index.rows(episodes, steps[rows])]
            elif self._column in index.layout.texts:
                values[rows] = np.frompyfunc(_unharmed, 1, 1)(index.texts(self._column, episodes, steps[rows]))
            else:
                mask[rows] = False
        return (values, mask) if self._offsets else (values[:, 0], mask[:, 0])


def _unharmed(string: bytes) -> bytes:
    """The string, marked as binary if it would not survive being made text."""
    return string if is_utf8(string) else Binary(string)


def _describe(layout: Layout, column: str) -> ArrayColumn | None:
    return ArrayColumn("object", layout.texts[column]) if column in layout.texts else layout.arrays.get(column)
