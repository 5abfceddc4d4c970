"""Printing what may hold a dataset's own text."""

import sys
from typing import TextIO

from rlds_bridge.core.text import printable


def say(*lines: object, file: TextIO | None = None) -> None:
    """Print each line, with control characters and whatever the terminal cannot encode escaped."""
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    for line in lines:
        print(printable(str(line)).encode(encoding, "backslashreplace").decode(encoding), file=file)
