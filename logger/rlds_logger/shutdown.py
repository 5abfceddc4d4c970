"""Saving open episodes when a logger is collected or the process ends, whether or not anyone calls `close`."""

import atexit
import contextlib
import os
import signal
import sys
import weakref
from types import FrameType

from rlds_logger.background import BackgroundWriter
from rlds_logger.errors import RecordingError

_running: set[BackgroundWriter] = set()


def register(writer: BackgroundWriter, owner: object) -> None:
    """Have `writer` closed when `owner` is collected, at exit, and on SIGTERM."""
    _running.add(writer)
    # By default SIGTERM ends the process with no clean-up. An application's own handler is left alone.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # only the main thread may set one
            signal.signal(signal.SIGTERM, _exit_on_signal)
    finalizer = weakref.finalize(owner, _close_unattended, writer)
    finalizer.atexit = False  # `_close_all` does that, after the application's later handlers


def close(writer: BackgroundWriter) -> None:
    """Close a registered writer. With the last one, SIGTERM gets its default back."""
    writer.close()
    if writer.closed:
        _running.discard(writer)
    if not _running:
        _restore_sigterm()


def _close_unattended(writer: BackgroundWriter) -> None:
    """Close a writer where nobody can catch an exception, and print any failure."""
    close(writer)
    if writer.in_forked_child:
        return
    try:
        writer.raise_if_failed(unless_reported=True)
    except RecordingError as error:
        print(error, file=sys.stderr)


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    """Unwind like Ctrl-C, so that `finally` blocks and `atexit` handlers run. A second SIGTERM kills."""
    if signal.getsignal(number) is _exit_on_signal:  # otherwise the application's handler called this one, and decides
        _restore_sigterm()
        raise SystemExit(128 + number)


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit_on_signal:
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _close_all() -> None:
    for writer in list(_running):
        _close_unattended(writer)


def _forget_all() -> None:
    _running.clear()
    _restore_sigterm()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_all)
