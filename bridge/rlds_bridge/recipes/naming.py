"""The names that a user gives to the dimensions of a dataset's vectors, and to the parts of its action and state."""

import itertools
from collections.abc import Mapping, Sequence

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.schema import Spec, TensorSpec, value_count
from rlds_bridge.recipes.recipe import Constant, Dimension, Field, parts_by_dimension


def is_vector(spec: object) -> bool:
    """Whether a spec is of one number, or of a fixed count of them along one axis."""
    return isinstance(spec, TensorSpec) and spec.dtype != "string" and len(spec.shape) < 2 and all(spec.shape)


def vector_paths(key: str, specs: Mapping[str, Spec], where: str) -> list[str]:
    """The paths of the vector that a user names, or of all that lie under that name."""
    vectors = [path for path in sorted(specs) if is_vector(specs[path])]
    for prefix in ("", "observation/", "action/"):
        wanted = f"{prefix}{key}/".replace(".", "/")
        if paths := [path for path in vectors if f"{path}/".replace(".", "/").startswith(wanted)]:
            return [key] if key in paths else paths
    raise ConfigError(f"{where}: the steps have no vector of numbers {key!r}. {choices(key, vectors)}")


def checked_keys(keys: Sequence[str] | str, specs: Mapping[str, Spec], root: str) -> list[str]:
    """The paths of the vectors that a user lists for the action or the state. `root` is where to look first."""
    where = f"{root} keys" if root == "action" else "state keys"
    paths = []
    for key in [keys] if isinstance(keys, str) else keys:
        is_under_root = any(f"{path}/".startswith(f"{root}/{key}/") for path in specs)
        paths += vector_paths(f"{root}/{key}" if is_under_root and key not in specs else key, specs, where)
    if len(set(paths)) < len(paths):
        raise ConfigError(f"{where}: each may be there once; found {paths}.")
    return paths


def checked_names(
    names: Mapping[str, Sequence[str]],
    specs: Mapping[str, Spec],
    wholes: Mapping[str, Sequence[str] | None] | None = None,
) -> dict[str, tuple[str, ...]]:
    """By path, the names of its dimensions.

    Names for a dict of vectors are dealt out in the order of its keys, and those for one of `wholes` to its paths.
    """
    checked = {}
    for key, given in names.items():
        paths = (wholes or {}).get(key) or vector_paths(key, specs, "names")
        widths = [value_count(getattr(specs[path], "shape", ())) for path in paths]
        own = [given] if isinstance(given, str) else list(given)
        if (
            len(own) != sum(widths)
            or len(set(own)) < len(own)
            or not all(isinstance(name, str) and name for name in own)
        ):
            raise ConfigError(f"names: {', '.join(paths)} needs {sum(widths)} different names; found {own}.")
        for path, width in zip(paths, widths, strict=True):
            checked[path] = tuple(own[:width])
            del own[:width]
    return checked


def dimension_names(
    parts: Sequence[Field | Constant], dimensions: Sequence[Dimension], stated: Mapping[str, Sequence[str]]
) -> tuple[str, ...]:
    """A different name for each dimension of an action or a state. `stated` has the dataset's own, by path."""
    owners = parts_by_dimension(parts, dimensions)
    names = [dimension.name for dimension in dimensions]
    prefixes = [""] * len(names)
    for _, group in itertools.groupby(range(len(names)), lambda at: id(owners[at])):
        places = list(group)
        part = owners[places[0]]
        if isinstance(part, Field):
            own = stated.get(part.key, ())
            is_stated = len(own) == len(places) and part.columns is None and part.convert is None
            folders = part.key.split("/")[1 : None if is_stated or part.names else -1]
            for number, at in enumerate(places):
                names[at] = own[number] if is_stated else names[at]
                prefixes[at] = "".join(f"{folder}_" for folder in folders)
    names = [prefix + name if names.count(name) > 1 else name for prefix, name in zip(prefixes, names, strict=True)]
    return tuple(f"{name}_{at}" if names.count(name) > 1 else name for at, name in enumerate(names))
