"""`--rename` and `--drop`, for every job and format."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from rlds_bridge.core.errors import ConfigError, choices

Renames: TypeAlias = Mapping[str, str | None]
"""The user's new names, by a source's key or by the name that it would otherwise get. None drops the key."""


class Renamed(NamedTuple):
    """The result of `rename_keys`."""

    names: list[dict[str, str]]
    """For each source, the name that each key has in the result. Dropped keys are absent."""
    notes: list[str]


def rename_keys(defaults: Sequence[Mapping[str, str]], rename: Renames, others: Collection[str] = ()) -> Renamed:
    """Apply `rename` to each source's `defaults`, which give the name that each key would get without it.

    `others` are further names that `rename` may hold, and that the caller sees to.
    """
    known = {*others, *(name for own in defaults for pair in own.items() for name in pair)}
    for old in rename:
        if old not in known:
            offered = [name for name in known if not name.startswith("<")]
            raise ConfigError(f"There is no key {old!r} to rename or drop. {choices(old, offered)}")
    names = [_renamed(own, rename) for own in defaults]
    dropped = [name for own, kept in zip(defaults, names, strict=True) for key, name in own.items() if key not in kept]
    dropped += [old for old, new in rename.items() if old in others and new is None]
    return Renamed(names, [f"{name} is left out, as asked." for name in dict.fromkeys(dropped)])


def _renamed(defaults: Mapping[str, str], rename: Renames) -> dict[str, str]:
    names: dict[str, str] = {}
    for key, default in defaults.items():
        # A word that is both a default name and a source's key, as "action" can be, means the default name.
        by_key = default if key in defaults.values() else rename.get(key, default)
        name = rename.get(default, by_key)
        if name in names.values():
            raise ConfigError(f"Two keys would both become {name!r}. Rename or drop {key!r}.")
        if name is not None:
            names[key] = name
    return names


def camera_path(old: str, new: str) -> str:
    """The path of a camera that the user calls `new`. Loaders look for cameras under the observation."""
    return f"observation/{new}" if old.startswith("observation/") and "/" not in new else new
