"""What the control loop hands to the background writer, and the receipt that it gets back."""

import enum
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rlds_bridge.formats.rlds.serialize import EncodedFeature
from rlds_logger import journal
from rlds_logger.checking import CheckedValue


class Command(enum.Enum):
    """What the writer does once a request's records, if it has any, are in the journal."""

    CONTINUE = enum.auto()
    """Nothing: the episode stays open."""
    SAVE = enum.auto()
    """End the open journal, and queue it to become a shard."""
    DISCARD = enum.auto()
    """Delete the open journal."""
    UNDO = enum.auto()
    """Remove the shard that was saved last."""
    AMEND = enum.auto()
    """Give the shard that was saved last the metadata of the request's `amendment`."""
    FLUSH = enum.auto()
    """Publish every saved journal, and sync the open one."""
    CLOSE = enum.auto()
    """Save, flush, stop the threads and unlock the folder."""


class PendingRecord(NamedTuple):
    """A journal record whose values are checked but not yet encoded."""

    type: journal.RecordType
    values: Sequence[CheckedValue] = ()

    def encode(self) -> bytes:
        return journal.encode_record(self.type, [feature for value in self.values for feature in value.encode()])


@dataclass
class Payload:
    """The records of one call, on their way through an encoding thread."""

    records: Sequence[PendingRecord]
    header: bytes
    """Unless empty, the records start a new journal with this header, after the open one is saved."""
    data: bytes = b""
    """The encoded records. It stays empty if encoding fails."""
    ready: threading.Event = field(default_factory=threading.Event)
    """Set when encoding has finished or failed."""

    def encode(self) -> None:
        """Fill `data`, and give the values' buffers back. Call it once only."""
        self.data = b"".join(record.encode() for record in self.records)
        for record in self.records:
            for value in record.values:
                value.release()

    @property
    def ends_episode(self) -> bool:
        return any(record.type in journal.ENDINGS for record in self.records)


@dataclass
class Receipt:
    """The caller's handle on a request. It holds none of the request's data."""

    submitted_at: float = field(default_factory=time.monotonic)
    done: threading.Event = field(default_factory=threading.Event)
    """Set when the request was carried out, or was skipped after a failure."""


class WriteRequest(NamedTuple):
    """One entry of the writer's queue. A call queues at most one, so an interrupt cannot split it."""

    payload: Payload | None
    command: Command
    receipt: Receipt
    amendment: Sequence[EncodedFeature] = ()
