"""The check that datasets are alike enough to be merged."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.reader import DatasetReader


def check_agreement(readers: Sequence[DatasetReader], facts: Sequence[Mapping[str, object]]) -> dict[str, Any]:
    """The facts that the datasets share, from those of each. One error lists all that differ, or that some lack.

    None stands for unknown, and agrees with anything.
    """
    differences = []
    shared = {}
    for key in dict.fromkeys(key for own in facts for key in own):
        groups: dict[str, list[DatasetReader]] = {}
        for reader, own in zip(readers, facts, strict=True):
            value = own.get(key, "absent")
            if value is not None:
                groups.setdefault(str(value), []).append(reader)
                shared[key] = value
        if len(groups) > 1:
            differences.append(f"  {key}:")
            differences += [f"    {value} in {_name_some(group)}" for value, group in groups.items()]
    if differences:
        advice = (
            "Give keys or dimensions one name with --rename OLD=NEW, leave them out with --drop KEY, "
            "or add them where they are absent with --fill KEY=VALUE."
        )
        raise ConfigError("\n".join(["The sources differ, so nothing was written.", *differences, advice]))
    return shared


def _name_some(readers: Sequence[DatasetReader]) -> str:
    if len(readers) == 1:
        return str(readers[0].path)
    return f"{readers[0].path} and {len(readers) - 1} more"
