"""The episodes to convert, cut into units."""

from collections.abc import Collection

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.jobs.conversion.units import Unit
from rlds_bridge.storage.files import size_of

_UNIT_BYTES = 8 << 20  # a second or two of work: little to lose to a kill, and enough to hide the cost of a task
_VIDEO_GROWTH = 16  # about how much larger frames are as JPEG


def make_units(folder: DatasetReader, split: str, episodes: Collection[int] | None) -> list[Unit]:
    split_of = {shard: name for name, shards in folder.splits.items() for shard in shards}
    units = []
    position = 0
    for shard, records in folder.select(split):
        wanted = [r for at, r in enumerate(records, position) if episodes is None or at in episodes]
        position += len(records)
        rows, *videos = (size_of(file.path) for file in shard.files())
        size = rows + _VIDEO_GROWTH * sum(videos)
        name = split_of[shard]
        step = min(64, max(1, _UNIT_BYTES * shard.count // max(size, 1)))
        first = folder.spans[name].start
        units += [Unit(name, shard, tuple(wanted[at : at + step]), first) for at in range(0, len(wanted), step)]
    beyond = sorted(number for number in episodes or () if not 0 <= number < position)
    if beyond:
        raise ConfigError(f"{split!r} has {position} episodes, numbered from 0, so there is no episode {beyond[:1]}.")
    if not units:
        raise ConfigError(
            f"{folder.path} has no episode in {split!r}. If its recorder was killed, run `rlds-logger recover`."
        )
    order = list(dict.fromkeys(["train", *(unit.split for unit in units)]))
    return sorted(units, key=lambda unit: order.index(unit.split))  # LeRobot's splits are ranges


def success_key(folder: DatasetReader) -> str:
    keys = list(flatten(folder.schema.metadata))
    found = [key for key in keys if key.rpartition("/")[2] in ("success", "is_success")]
    if not found:
        raise ConfigError(
            f"{folder.path} does not mark successes: its episode metadata is {keys}. Choose with --episodes."
        )
    return found[0]
