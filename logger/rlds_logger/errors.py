from rlds_bridge.core.errors import BridgeError


class RecordingError(BridgeError, RuntimeError):
    """The folder cannot be written: it is in use, the disk is full, or saving failed in the background."""
