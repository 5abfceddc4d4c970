"""The recorder's own error."""

from rlds_bridge.core.errors import BridgeError


class RecordingError(BridgeError, RuntimeError):
    """The error for a folder that cannot be written: it is in use, the disk is full, or saving failed.

    A logger that raised it records nothing more. Its saved episodes are whole, and `recover` gets the rest.
    """
