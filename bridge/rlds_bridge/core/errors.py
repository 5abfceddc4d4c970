"""The errors this package raises on purpose. Each says where, what was found and what to do."""

import difflib
from collections.abc import Iterable, Sequence


class BridgeError(Exception):
    """The base of every error that describes a fault in the input rather than in this package."""


class DataError(BridgeError, ValueError):
    """A file is missing or damaged, or a value does not fit its schema."""

    def at(self, where: object) -> "DataError":
        """Internal: the same kind of error, with the place that it is about in front."""
        return type(self)(f"{where}: {self}")


class DataChangedError(DataError):
    """A file was replaced while it was being read. That is not damage, so `skip_bad` never passes over it."""


class ConfigError(BridgeError, ValueError):
    """An option, a recipe or a saved state does not fit the data or the other options."""


def choices(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, and lists them all."""
    names = list(known)
    return f"{did_you_mean(name, names)} {listing(names)}".strip()


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`. Empty if none is near."""
    nearest = difflib.get_close_matches(str(name), sorted(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""


def listing(known: Iterable[str]) -> str:
    """A sentence that lists the known names."""
    return f"Known: {', '.join(sorted(known)) or 'none'}."


def raise_together(errors: Sequence[BridgeError]) -> None:
    """Raise one error, of the first one's kind, that has a line for each of these. Do nothing if there is none."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        raise type(errors[0])("\n".join(map(str, errors))) from errors[0]
