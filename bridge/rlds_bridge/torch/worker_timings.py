"""A dataset's timings, with those of its DataLoader workers."""

import ctypes

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from rlds_bridge.pipeline.timings import Counter, Stopwatch, TimeSheet
from rlds_bridge.torch.worker_memory import SharedWithWorkers

_WORKER_ROWS = 64  # more workers than that share rows, and may now and then lose a task's time


class _Rows(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_double * len(Counter) * (1 + _WORKER_ROWS)),)


class SharedTimeSheet(TimeSheet):
    """A `TimeSheet` with a stopwatch for the training process and one for each worker."""

    def __init__(self) -> None:
        self.memory = SharedWithWorkers(_Rows)

    def stopwatch(self) -> Stopwatch:
        worker = get_worker_info()
        return Stopwatch(self._rows()[1 + worker.id % _WORKER_ROWS if worker else 0])

    def _rows(self) -> NDArray[np.float64]:
        return np.ctypeslib.as_array(self.memory.get().seconds)
