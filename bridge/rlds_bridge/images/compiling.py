"""How the image kernels are compiled with numba, and the types of their arguments."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]

_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def kernel(function: _F, **changes: Any) -> _F:
    """Compile a function that Python calls. It releases the GIL, and its machine code is kept for later processes."""
    try:
        return numba.njit(cache=True, **_OPTIONS | changes)(function)
    except RuntimeError:  # no writable folder for numba's cache
        return numba.njit(**_OPTIONS | changes)(function)


def helper(function: _F) -> _F:
    """Compile a function that only kernels call. It is cached as part of them."""
    return numba.njit(**_OPTIONS)(function)
