"""Noticing that a recorder was killed, and left episodes that its dataset does not list."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from rlds_bridge.storage.files import Location
from rlds_bridge.storage.writer_lock import is_being_written, unsaved_journals


def recovery_notice(folder: Location, next_shards: Iterable[Location]) -> str | None:
    """What to tell a reader of the folder, if anything. `next_shards` are those that a recorder would write next."""
    if not isinstance(folder, Path):
        return None
    waiting = [*unsaved_journals(folder), *(shard for shard in next_shards if shard.exists())]
    if not waiting or is_being_written(folder):
        return None
    return (
        f"{folder} needs recovering: its recorder was killed, and the episodes in {waiting[0].name}"
        f"{f' and {len(waiting) - 1} more files' if waiting[1:] else ''} are not in the dataset yet. "
        f"Run `rlds-logger recover {shlex.quote(str(folder))}`."
    )
