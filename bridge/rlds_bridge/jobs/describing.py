"""What the user of `convert` says of the robot, in place of what the source says."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.vocabulary import ACTION, STATE
from rlds_bridge.jobs.job import ChangeOptions
from rlds_bridge.recipes.naming import checked_keys, checked_names
from rlds_bridge.recipes.recipe import Field, Recipe

_WHOLE_VECTORS = {"action": ACTION, "observation.state": STATE, "state": STATE}


def described(reader: DatasetReader, changes: ChangeOptions, *, standardizes: bool) -> DatasetReader:
    """The reader, with the user's robot, names and keys. With `standardizes`, names may be those of whole vectors."""
    specs = flatten(reader.schema.steps)
    names = {key: own for key, own in changes.names.items() if not (standardizes and key in _WHOLE_VECTORS)}
    return replace(
        reader,
        robot=changes.robot or reader.robot,
        dimension_names={**reader.dimension_names, **checked_names(names, specs)},
        action_keys=checked_keys(changes.action_keys, specs, "action") or reader.action_keys,
        state_keys=checked_keys(changes.state_keys, specs, "observation") or reader.state_keys,
    )


def with_chosen_keys(recipe: Recipe, reader: DatasetReader, changes: ChangeOptions) -> Recipe:
    """The recipe, with the action and the state of the keys that the user chose, less those that were dropped."""
    # "action" alone names the result's feature, and not a part of it.
    dropped = {key for key, new in changes.rename.items() if new is None and key != "action"}
    action = [Field(key) for key in reader.action_keys] if changes.action_keys else recipe.action
    state = [Field(key) for key in reader.state_keys] if changes.state_keys else recipe.state
    action, state = (
        tuple(part for part in own if getattr(part, "key", None) not in dropped) for own in (action, state)
    )
    return recipe if (action, state) == (recipe.action, recipe.state) else replace(recipe, action=action, state=state)


def with_whole_names(names: Mapping[str, tuple[str, ...]], changes: ChangeOptions) -> dict[str, tuple[str, ...]]:
    """The names of the dimensions of `ACTION` and `STATE`, with any that the user gave for a whole one."""
    result = dict(names)
    for key, vector in _WHOLE_VECTORS.items():
        given: Sequence[str] | None = changes.names.get(key)
        if given is None:
            continue
        if len(set(given)) != len(given) or len(given) != len(names[vector]) or isinstance(given, str):
            raise ConfigError(
                f"names: {key} needs {len(names[vector])} different names, for {', '.join(names[vector])}; "
                f"found {given}."
            )
        result[vector] = tuple(given)
    return result
