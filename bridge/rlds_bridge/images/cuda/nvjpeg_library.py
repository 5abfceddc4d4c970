"""Finding and loading NVIDIA's nvJPEG library."""

import ctypes
import os
import re
import sys
from pathlib import Path

from rlds_bridge.core.errors import ConfigError

PATH_VARIABLE = "RLDS_BRIDGE_NVJPEG"
_IN_PACKAGES = ("nvidia/*/lib/libnvjpeg.so.*", "torchvision.libs/libnvjpeg*.so.*")
_VERSIONS = (13, 12)

_POINTER = ctypes.c_void_p
_RESULT = ctypes.POINTER(ctypes.c_void_p)
_INT = ctypes.c_int
SIGNATURES: dict[str, list[type]] = {
    "nvjpegCreateEx": [_INT, _POINTER, _POINTER, ctypes.c_uint, _RESULT],
    "nvjpegDestroy": [_POINTER],
    "nvjpegJpegStateCreate": [_POINTER, _RESULT],
    "nvjpegJpegStateDestroy": [_POINTER],
    "nvjpegDecodeBatchedInitialize": [_POINTER, _POINTER, _INT, _INT, _INT],
    "nvjpegDecodeBatched": [_POINTER] * 6,
}
"""The arguments of each function, as in nvjpeg.h. All return a status."""


def load_nvjpeg(cuda_version: int) -> ctypes.CDLL:
    """The library, whose calls release the GIL. `cuda_version` is the major one that torch was built for."""
    given = os.environ.get(PATH_VARIABLE)
    faults = []
    for candidate in [given] if given else _candidates(cuda_version):
        try:
            library = ctypes.CDLL(candidate)
            for name, arguments in SIGNATURES.items():
                getattr(library, name).argtypes = arguments
        except (OSError, AttributeError) as error:
            faults.append(str(error))
        else:
            return library
    raise ConfigError(
        f"Decoding on a GPU needs nvJPEG, which could not be loaded ({'; '.join(faults)}). "
        f'Install rlds-bridge with the extra "cuda", or set ${PATH_VARIABLE} to the path of libnvjpeg.so.'
    )


def _candidates(cuda_version: int) -> list[str]:
    """Paths, and names for the system's loader. A driver that runs torch also runs an older CUDA's library."""
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    paths = [path for folder in sys.path for pattern in _IN_PACKAGES for path in sorted(Path(folder).glob(pattern))]
    paths += sorted(toolkit.glob("lib64/libnvjpeg.so.*"))
    names = [*map(str, paths), *(f"libnvjpeg.so.{version}" for version in _VERSIONS)]

    def distance(name: str) -> tuple[bool, int]:
        found = re.search(r"\.so\.(\d+)[.\d]*$", name)
        version = int(found[1]) if found else 0
        return version > cuda_version, abs(version - cuda_version)

    return sorted(names, key=distance)
