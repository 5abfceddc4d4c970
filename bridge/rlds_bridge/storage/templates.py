"""File names that come from a dataset's metadata, and so cannot be trusted."""

import functools
import re

from rlds_bridge.core.errors import DataError

_PLACEHOLDER = re.compile(r"\{[A-Za-z_]+(:\d{0,2}d)?\}")


def file_name(template: str, **values: object) -> str:
    """The filled-in template, which is sure to be a path inside the dataset's folder."""
    try:
        name = _checked(template).format(**values)
    except (KeyError, ValueError, TypeError):
        raise DataError(f"the template {template!r:.200} may only use {', '.join(values)}") from None
    if name.startswith("/") or ".." in name.split("/") or "\0" in name or not name:
        raise DataError(f"the file {name!r:.200} lies outside the dataset's folder")
    return name


@functools.lru_cache(maxsize=16)
def _checked(template: str) -> str:
    """The template, or a `ValueError` if it has more than plain placeholders."""
    # `str.format` would also follow attributes, and pad to any width.
    if "{" in _PLACEHOLDER.sub("", template):
        raise ValueError
    return template
