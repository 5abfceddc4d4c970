"""Record teleoperation to RLDS without losing a demonstration.

The names in `__all__` are the public API. Importing them loads neither torch nor TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlds_logger.adapters.gym import GymRecorder
from rlds_logger.adapters.oxe import AutoOXEEnvLogger, OXEEnvLogger, RLDSLogger, RLDSStepType, get_gym_space
from rlds_logger.errors import RecordingError
from rlds_logger.recorder import EpisodeLogger
from rlds_logger.recovery import Recovery, recover

if TYPE_CHECKING:
    from rlds_logger.adapters.dm import DmEnvRecorder
    from rlds_logger.adapters.envlogger import EnvLoggerBackend as EnvLoggerBackend

# EnvLoggerBackend is public too. It is left out so that `import *` works without envlogger.
__all__ = [
    "AutoOXEEnvLogger",
    "DmEnvRecorder",
    "EpisodeLogger",
    "GymRecorder",
    "OXEEnvLogger",
    "RLDSLogger",
    "RLDSStepType",
    "RecordingError",
    "Recovery",
    "get_gym_space",
    "recover",
]

# These subclass another library's class, so they are imported on first use.
_LAZY_MODULES = {"DmEnvRecorder": "rlds_logger.adapters.dm", "EnvLoggerBackend": "rlds_logger.adapters.envlogger"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)
