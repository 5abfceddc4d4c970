"""Printing what may hold a dataset's own text."""

import sys
from typing import TextIO

from rlds_bridge.core.text import printable


def say(*lines: object, file: TextIO | None = None) -> None:
    file = file or sys.stdout
    for line in lines:
        encoding = file.encoding or "utf-8"
        print(printable(str(line)).encode(encoding, "backslashreplace").decode(encoding), file=file)
