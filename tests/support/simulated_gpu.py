"""What stands in for a GPU: host memory, Triton's interpreter, and nvJPEG's interface with Pillow behind it."""

import contextlib
import ctypes
import functools
import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from rlds_bridge.images.cuda.nvjpeg import Status
from rlds_bridge.pipeline.ring import Ring
from rlds_bridge.torch.cuda.device import Gpu

STREAM = 0x7F00_1234_5678  # more than 32 bits, as a real one has
_DECODE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t)


class SimulatedStream:
    handle = STREAM
    selected = contextlib.nullcontext

    def synchronize(self):
        pass


class SimulatedGpu(Gpu):
    selected = contextlib.nullcontext
    new_stream = SimulatedStream
    new_ring = Ring

    def __init__(self, device):
        self.device = torch.device("cpu")
        self.cuda_version = 12

    @staticmethod
    def check_exists(device):
        pass

    def hand_over(self, tensor):
        return tensor

    def pinned(self, shape, dtype):
        return torch.empty(shape, dtype=dtype)


def nvjpeg_header():
    for folder in sys.path:
        for header in Path(folder).glob("nvidia/*/include/nvjpeg.h"):
            return header
    pytest.skip("NVIDIA's nvjpeg package, which is only for Linux, is not installed")


def build_stand_in(folder):
    header = nvjpeg_header()
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    # All that nvjpeg.h needs of CUDA's own headers.
    (folder / "cuda_runtime_api.h").write_text("typedef struct CUstream_st *cudaStream_t;\n")
    (folder / "library_types.h").write_text("typedef int libraryPropertyType;\n")
    shutil.copy(header, folder)
    source = Path(__file__).with_name("nvjpeg_stand_in.c")
    library = folder / "libnvjpeg.so"
    options = ["-shared", "-fPIC", "-Wall", "-Werror", f"-DSTREAM={STREAM}", f"-I{folder}"]
    subprocess.run(["cc", *options, source, "-o", library], check=True)
    return library


class StandIn:
    """Drives the library that `build_stand_in` made. Pillow's exact DCT differs from ours about as nvJPEG's does."""

    def __init__(self, path):
        self.status_of = lambda jpeg: Status.SUCCESS
        self.change = lambda pixels: pixels
        self.decoded = []
        self._library = ctypes.CDLL(str(path))
        self._callback = _DECODE(self._decode)
        ctypes.c_void_p.in_dll(self._library, "decode_image").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        _callbacks.append(self._callback)

    def count(self, name):
        return ctypes.c_int.in_dll(self._library, name).value

    def _decode(self, data, length, target, pitch):
        jpeg = ctypes.string_at(data, length)
        if status := self.status_of(jpeg):
            return status
        try:
            pixels = self.change(_pixels(jpeg))
        except OSError:
            return Status.BAD_JPEG
        if pitch != 3 * pixels.shape[1]:
            return Status.EXECUTION_FAILED
        ctypes.memmove(target, pixels.tobytes(), pixels.size)
        self.decoded.append(jpeg)
        return Status.SUCCESS


_callbacks = []  # a batch that was read ahead may outlast its test


@functools.lru_cache(maxsize=1024)
def _pixels(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))
