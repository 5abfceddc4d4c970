"""Each episode's tasks as its rows have them, read from as few rows as will tell."""

import contextlib
from collections.abc import Sequence

from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.lerobot.data_files import read_task_indices
from rlds_bridge.formats.lerobot.metadata import Description, EpisodeRow

_MOST_FILES = 200


def episode_tasks(description: Description, entries: Sequence[EpisodeRow]) -> list[list[str]]:
    """The texts of each episode's tasks.

    The table of episodes repeats them, and is believed if it has the same texts as the table of tasks. Otherwise
    rows are read. Past `_MOST_FILES`, an episode has the tasks of one that was read and lists the same.
    """
    known = set(description.tasks.values())
    if {text for entry in entries for text in entry.tasks} == known and all(entry.tasks for entry in entries):
        return [entry.tasks for entry in entries]
    one_of_each = {tuple(entry.tasks): entry for entry in entries if not known.issuperset(entry.tasks)}
    names = list(dict.fromkeys(map(description.file, [*one_of_each.values(), *entries])))
    read: dict[int, list[str]] = {}
    for name in names[:_MOST_FILES]:
        with contextlib.suppress(DataError):  # `verify` tells of a damaged file
            for index, numbers in read_task_indices(description.root / name).items():
                read[index] = [description.tasks[number] for number in numbers if number in description.tasks]
    reworded = {listed: read.get(entry.index, entry.tasks) for listed, entry in one_of_each.items()}
    return [read.get(entry.index, reworded.get(tuple(entry.tasks), entry.tasks)) for entry in entries]
