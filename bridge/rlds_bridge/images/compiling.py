"""How the image kernels are compiled with numba, and the types of their arguments."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]

_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # less to compile
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: _F, **changes: Any) -> _F:
    """Compile a function that Python calls. It releases the GIL, and its machine code is kept for later processes."""
    # numba notices edits only to the kernel's own file, not to its helpers'. It names its cache after the function.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS | changes)(function)
    except RuntimeError:  # no writable folder for numba's cache
        return numba.njit(**_OPTIONS | changes)(function)


def helper(function: _F) -> _F:
    """Compile a function that only kernels call. It is cached as part of them."""
    return numba.njit(**_OPTIONS | _NO_WRAPPERS)(function)
