"""What a training process and its decoding processes say to each other.

They share one socket, from which whichever process is idle takes the next `Task`. With a task come two descriptors:
of its batch's pickled `BatchPlan`, and of the segment that the pixels go into. The reply is the task's number,
with the fields of its `TaskResult` or with its exception. Before any reply comes a value which says that all is ready.
"""

import functools
import os
import pickle
import socket
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlds_bridge.pipeline.fetch import Fetcher
from rlds_bridge.pipeline.image_requests import IMAGE_REF, ImageOutput, ImageRequest
from rlds_bridge.storage.writing import write_all

_LONGEST_MESSAGE = 4096  # a longer value goes as a descriptor
_REQUEST_DTYPES: tuple[np.dtype[Any], ...] = (IMAGE_REF, np.dtype(np.int64), np.dtype(np.float32))

PackedRequest: TypeAlias = tuple[bytes, list[tuple[tuple[int, ...], bytes]]]


class Setup(NamedTuple):
    """What the processes start with."""

    processes: int
    fetcher: Fetcher
    store_settings: dict[str, Any]
    """fsspec's configuration, which the program may have changed."""


class BatchPlan(NamedTuple):
    """All that the tasks of one batch need."""

    requests: list[PackedRequest]
    offsets: list[int]
    """Where in the segment each target of each request starts."""
    segment: int
    live_segments: list[int]
    """A process keeps only these mapped."""
    upcoming: list[list[PackedRequest]]
    """The requests of later batches, whose reads the task of the first rows starts."""


class Task(NamedTuple):
    """Some rows of a batch to fetch and decode."""

    number: int
    first_row: int
    end_row: int


TASK = struct.Struct("3q")


def pack(request: ImageRequest) -> PackedRequest:
    """A request in built-in types, which pickle several times as fast as arrays do."""
    arrays = (request.refs, request.extents, request.parameters)
    return _pickled_output(request.output), [(array.shape, array.tobytes()) for array in arrays]


def unpack(packed: PackedRequest) -> ImageRequest:
    """The request that `pack` was given."""
    output, contents = packed
    arrays = [
        np.ndarray(shape, dtype, bytearray(data))
        for (shape, data), dtype in zip(contents, _REQUEST_DTYPES, strict=True)
    ]
    return ImageRequest(_unpickled_output(output), *arrays)


@functools.lru_cache
def _pickled_output(output: ImageOutput) -> bytes:
    return pickle.dumps(output)


@functools.lru_cache
def _unpickled_output(pickled: bytes) -> ImageOutput:
    return pickle.loads(pickled)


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
