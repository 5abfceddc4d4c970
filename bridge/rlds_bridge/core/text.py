"""Text that comes from a dataset, and may be anything."""

import re
import warnings

# Controls that a terminal obeys, line separators, bidirectional overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Binary(bytes):
    """Bytes that are not text, and that a sample gives as they are."""


def is_utf8(data: bytes) -> bool:
    """Whether these bytes survive being made text."""
    return data.decode(errors="ignore").encode() == data


def as_text(value: str | bytes) -> str:
    """A string, with an escape for each byte that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def snake_case(name: str) -> str:
    """A name as TFDS wants a dataset's: lower case, digits and "_", and a letter first."""
    name = re.sub(r"[^a-z0-9_]+", "_", name.lower())
    return name if name[:1].isalpha() else f"dataset_{name}"


def printable(text: str) -> str:
    """The text with escapes for all that a terminal or a renderer would act on, except newlines."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(message: str, *, stacklevel: int) -> None:
    """`warnings.warn` for a message that may hold a dataset's text."""
    warnings.warn(printable(message), stacklevel=stacklevel + 1)  # noqa: TID251
