"""meta/subtasks.parquet, the texts that a column `subtask_index` points to, in a merge."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.parquet import open_parquet
from rlds_bridge.formats.lerobot.tables import tasks_table
from rlds_bridge.storage.files import Location, status
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.writing import sync_path

SUBTASKS_NAME = "meta/subtasks.parquet"
SUBTASK_COLUMN = "subtask_index"


class MergedSubtasks:
    """The subtasks of several datasets, each text once. What cannot be kept is added to `notes`."""

    def __init__(self, roots: Sequence[Location], notes: list[str]) -> None:
        self._texts = [_read(root / SUBTASKS_NAME, notes) for root in roots]
        distinct = dict.fromkeys(text for own in self._texts for text in own.values())
        self._numbers = {text: number for number, text in enumerate(distinct)}

    def renumbered(self, source: int, indices: NDArray[Any]) -> NDArray[Any]:
        """A column of `roots[source]` with the new numbers. Negative ones stand for no subtask, and stay."""
        if not self._numbers:
            return indices
        texts = self._texts[source]
        distinct, of_row = np.unique(indices, return_inverse=True)
        numbers = []
        for index in distinct.tolist():
            if index >= 0 and index not in texts:
                raise DataError(
                    f"it has {SUBTASK_COLUMN} {index}, which its {SUBTASKS_NAME} does not list. "
                    f"Restore that file, or pass --drop {SUBTASK_COLUMN}."
                )
            numbers.append(self._numbers[texts[index]] if index >= 0 else index)
        if max(numbers) > np.iinfo(indices.dtype).max:
            raise DataError(f"{len(self._numbers)} subtasks are too many for {indices.dtype}. Drop {SUBTASK_COLUMN}.")
        return np.array(numbers, indices.dtype)[of_row].reshape(indices.shape)

    def write(self, root: Path) -> None:
        if self._numbers:
            pq.write_table(tasks_table(list(self._numbers), "subtask"), root / SUBTASKS_NAME)
            sync_path(root / SUBTASKS_NAME)


def _read(path: Location, notes: list[str]) -> dict[int, str]:
    if not status(path):
        return {}
    with open_parquet(PinnedFile(path)) as parquet:
        table = parquet.read()
    texts = [field.name for field in table.schema if field.type in (pa.string(), pa.large_string())]
    if not texts:
        raise DataError(f"{path} needs a column 'subtask' of text; found {table.column_names}. Fix it.")
    name = next(name for name in ("subtask", "__index_level_0__", *texts) if name in texts)
    if others := [other for other in table.column_names if other not in (name, SUBTASK_COLUMN)]:
        notes.append(f"The columns {', '.join(others)} of {path} are left out.")
    indices = table[SUBTASK_COLUMN].to_pylist() if SUBTASK_COLUMN in table.column_names else range(len(table))
    return {index: text or "" for index, text in zip(indices, table[name].to_pylist(), strict=True)}
