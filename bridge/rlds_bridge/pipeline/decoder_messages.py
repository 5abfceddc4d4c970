"""What a training process and its decoding processes say to each other.

They share one socket, from which whichever process is idle takes the next `Task`. With a task come two descriptors:
of its batch's pickled `BatchPlan`, and of the segment that the pixels go into. Each is answered by a `Reply`.
Before any of those comes one value, which says that the processes are ready.
"""

import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import ImageRequest
from rlds_bridge.pipeline.tasks import TaskResult
from rlds_bridge.storage.writing import write_all

_LONGEST_MESSAGE = 4096  # a longer value goes as a descriptor


class Setup(NamedTuple):
    """What the processes start with."""

    processes: int
    fetcher: Fetcher
    store_settings: dict[str, Any]
    """fsspec's configuration, which the program may have changed."""


class BatchPlan(NamedTuple):
    """All that the tasks of one batch need."""

    requests: Sequence[ImageRequest]
    offsets: list[int]
    """Where in the segment each target of each request starts."""
    segment: int
    live_segments: list[int]
    """A process keeps only these mapped."""
    upcoming: list[Sequence[ImageRequest]]
    """The requests of later batches, whose reads are to be started."""


class Task(NamedTuple):
    """Some rows of a batch to fetch and decode. A task without rows starts the reads of `BatchPlan.upcoming`."""

    number: int
    batch: int
    first_row: int
    end_row: int


TASK = struct.Struct("4q")


class Reply(NamedTuple):
    """The outcome of a task."""

    task: int
    outcome: TaskResult | Exception


def to_descriptor(value: object) -> int:
    """A new file in memory that holds the value's pickle. The caller closes it."""
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    descriptor = os.memfd_create("rlds-bridge")
    write_all(descriptor, pickled)
    return descriptor


def from_descriptor(descriptor: int) -> Any:
    """The value that `to_descriptor` wrote."""
    return pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))


def send_value(connection: socket.socket, value: object) -> None:
    """Send any value as one message."""
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    if len(pickled) <= _LONGEST_MESSAGE:
        connection.send(pickled)
        return
    with open(to_descriptor(value), "rb") as file:
        socket.send_fds(connection, [b"-"], [file.fileno()])


def receive_value(connection: socket.socket) -> Any:
    """What `send_value` sent. Raises `EOFError` if the other end is closed."""
    message, descriptors, _, _ = socket.recv_fds(connection, _LONGEST_MESSAGE, 1)
    if not descriptors:
        return pickle.loads(message)
    with open(descriptors[0], "rb") as file:
        return from_descriptor(file.fileno())
