"""Batched JPEG decoding with nvJPEG."""

import ctypes
import enum
from collections.abc import Callable

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray

from rlds_bridge.core.errors import BridgeError

BACKEND_GPU_HYBRID = 2  # every card has it, and it is over twice as fast as an H200's hardware decoder
OUTPUT_RGBI = 5
FLAGS_UPSAMPLING_WITH_INTERPOLATION = 1 << 5  # as libjpeg treats chroma
IMAGE = np.dtype([("channel", np.uintp, 4), ("pitch", np.uintp, 4)])
"""`nvjpegImage_t`."""

JOB = np.dtype([("data", np.int64), ("size", np.int64), ("pixels", np.int64), ("width", np.int64)])
"""One image to decode: the host address and size of its bytes, and the device address and width of its pixels."""

_BATCH_STEP = 128  # above the 50 images, or 100 in older versions, up to which nvJPEG undoes Huffman codes on the CPU
_FILLER_SIDE = 32


class Status(enum.IntEnum):
    """`nvjpegStatus_t`."""

    SUCCESS = 0
    NOT_INITIALIZED = 1
    INVALID_PARAMETER = 2
    BAD_JPEG = 3
    JPEG_NOT_SUPPORTED = 4
    ALLOCATOR_FAILURE = 5
    EXECUTION_FAILED = 6
    ARCH_MISMATCH = 7
    INTERNAL_ERROR = 8
    IMPLEMENTATION_NOT_SUPPORTED = 9
    INCOMPLETE_BITSTREAM = 10


_FAULTS_OF_AN_IMAGE = (
    Status.INVALID_PARAMETER,
    Status.BAD_JPEG,
    Status.JPEG_NOT_SUPPORTED,
    Status.INCOMPLETE_BITSTREAM,
)


class JpegDecoder:
    """An nvJPEG handle and its state, for one thread at a time, which must have `device` selected.

    nvJPEG is set up for one size of batch, so a tiny filler image makes up the number.

    Args:
        library: From `load_nvjpeg`.
        device: The GPU.
        stream: The `cudaStream_t` to decode on.
        synchronize: Waits until that stream is idle.
    """

    def __init__(
        self, library: ctypes.CDLL, device: torch.device, stream: int, synchronize: Callable[[], None]
    ) -> None:
        self._library = library
        self._device = device
        self._stream = stream
        self._synchronize = synchronize
        self._handle = ctypes.c_void_p()
        self._state = ctypes.c_void_p()
        self._batch_size = 0
        grey = np.full((_FILLER_SIDE, _FILLER_SIDE, 3), 128, np.uint8)
        self._filler = np.frombuffer(simplejpeg.encode_jpeg(grey, colorsubsampling="420"), np.uint8)
        synchronize()  # which also gives this thread the device's context, where nvJPEG looks for it
        try:
            flags = FLAGS_UPSAMPLING_WITH_INTERPOLATION
            self._call("nvjpegCreateEx", BACKEND_GPU_HYBRID, None, None, flags, ctypes.byref(self._handle))
            self._call("nvjpegJpegStateCreate", self._handle, ctypes.byref(self._state))
            # Once the filler decodes, a batch that fails can be blamed on its images.
            self._check("nvjpegDecodeBatched", self._decode_batch(np.empty(0, JOB)))
        except BridgeError:
            self.close()
            raise

    def decode(self, jobs: NDArray[np.void]) -> NDArray[np.bool_]:
        """Decode each `JOB` to interleaved RGB, wait for that, and say which of them nvJPEG accepted."""
        status = self._decode_batch(jobs) if len(jobs) else Status.SUCCESS
        if status not in _FAULTS_OF_AN_IMAGE:
            self._check("nvjpegDecodeBatched", status)
            return np.ones(len(jobs), bool)
        if len(jobs) == 1:
            return np.zeros(1, bool)
        # One image fails its whole batch, and nvJPEG does not say which.
        return np.concatenate([self.decode(half) for half in np.array_split(jobs, 2)])

    def close(self) -> None:
        """Free nvJPEG's memory."""
        if self._state:
            self._library.nvjpegJpegStateDestroy(self._state)
        if self._handle:
            self._library.nvjpegDestroy(self._handle)
        self._state = ctypes.c_void_p()
        self._handle = ctypes.c_void_p()

    def _decode_batch(self, jobs: NDArray[np.void]) -> int:
        self._initialize((len(jobs) // _BATCH_STEP + 1) * _BATCH_STEP)
        fillers = np.empty(self._batch_size - len(jobs), JOB)
        filler_bytes = 3 * _FILLER_SIDE**2
        unused = torch.empty(len(fillers) * filler_bytes, dtype=torch.uint8, device=self._device)
        fillers["data"] = self._filler.ctypes.data
        fillers["size"] = len(self._filler)
        fillers["pixels"] = unused.data_ptr() + filler_bytes * np.arange(len(fillers))
        fillers["width"] = _FILLER_SIDE
        jobs = np.concatenate([jobs, fillers])

        data = jobs["data"].astype(np.uintp)
        sizes = jobs["size"].astype(np.uintp)
        images = np.zeros(len(jobs), IMAGE)
        images["channel"][:, 0] = jobs["pixels"]
        images["pitch"][:, 0] = 3 * jobs["width"]
        arrays = (data.ctypes.data, sizes.ctypes.data, images.ctypes.data)
        status: int = self._library.nvjpegDecodeBatched(self._handle, self._state, *arrays, self._stream)
        if status != Status.SUCCESS:
            self._batch_size = 0  # a failed batch must be reset
        self._synchronize()  # until then, nvJPEG may use its state and these arrays
        return status

    def _initialize(self, batch_size: int) -> None:
        """Keep the present size while it roughly fits, since a change may allocate, and so stall the whole GPU."""
        if not batch_size <= self._batch_size <= 2 * batch_size:
            self._batch_size = 0
            self._call("nvjpegDecodeBatchedInitialize", self._handle, self._state, batch_size, 1, OUTPUT_RGBI)
            self._batch_size = batch_size

    def _call(self, function: str, *arguments: object) -> None:
        self._check(function, getattr(self._library, function)(*arguments))

    def _check(self, function: str, status: int) -> None:
        if status == Status.SUCCESS:
            return
        name = Status(status).name if status in list(Status) else f"status {status}"
        advice = "Check that the library suits this GPU and its driver"
        if status == Status.ALLOCATOR_FAILURE:
            advice = "It allocates outside torch's cache, so leave it some GPU memory"
        raise BridgeError(
            f"{function} of {self._library._name} failed on {self._device} with {name}. {advice}, or leave device "
            "out to decode on the CPU."
        )
