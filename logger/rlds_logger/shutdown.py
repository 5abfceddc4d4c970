"""Saving open episodes when the process ends, whether or not anyone calls `close`."""

import atexit
import contextlib
import os
import signal
import sys
from types import FrameType

from rlds_logger.background import Background

_running: set[Background] = set()


def watch(background: Background) -> None:
    _running.add(background)
    # By default SIGTERM ends the process with no clean-up. An application's own handler is left alone.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # only the main thread may set one
            signal.signal(signal.SIGTERM, _exit)


def finish(background: Background) -> None:
    background.close()
    if background.finished:
        _running.discard(background)
    if not _running:
        _restore_sigterm()


def finish_unattended(background: Background) -> None:
    """Nobody is there to catch an exception, so a failure is printed."""
    finish(background)
    if background.is_ours and background.failure and not background.failure_reported:
        print(background.error(), file=sys.stderr)


def _exit(number: int, frame: FrameType | None) -> None:
    """Unwind like Ctrl-C, so that `finally` blocks and `atexit` handlers run. A second SIGTERM kills."""
    if signal.getsignal(number) is _exit:  # otherwise the application's handler called this one, and decides
        _restore_sigterm()
        raise SystemExit(128 + number)


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit:
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _finish_all() -> None:
    for background in list(_running):
        finish_unattended(background)


def _forget_all() -> None:
    _running.clear()
    _restore_sigterm()


atexit.register(_finish_all)
os.register_at_fork(after_in_child=_forget_all)
