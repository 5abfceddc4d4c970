"""A recipe says where a dataset keeps its cameras, action, state and language, and what they mean."""

import contextlib
import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import BridgeError, ConfigError, DataError, choices
from rlds_bridge.core.stable_ids import NOT_IN_KEY, stable_id
from rlds_bridge.core.tree import Tree, flatten, map_leaves

Convert = Callable[[NDArray[np.float32]], NDArray[Any]]


@stable_id("field")
@dataclass(frozen=True)
class Field:
    """Dimensions of an action or a state, taken from one key of the steps."""

    key: str
    """A path into the steps, such as "observation/state"."""
    names: Sequence[str] | None = None
    """A name for each dimension of the result. By default they are made from the key."""
    _: KW_ONLY
    columns: int | slice | Sequence[int] | None = None
    """What to pick from the value's last axis. By default all of it."""
    convert: Convert | None = None
    """Maps the picked float32 array of shape (steps, columns) to the wanted one, of shape (steps, dimensions)."""
    normalize: bool = True
    """Whether the loader normalises these dimensions. False suits a gripper that is already 0 or 1."""
    absolute: bool | None = field(default=None, compare=False, metadata={NOT_IN_KEY: True})
    """True for an action that is a target, such as a joint angle or a gripper's opening. False for a change from one
    step to the next. None if that is not known. Setting it needs no new index."""

    def __post_init__(self) -> None:
        if self.names is not None:
            object.__setattr__(self, "names", _as_tuple(self.names))
        if not isinstance(self.absolute, bool | None):
            raise ConfigError(f"Field.absolute is True, False or None; found {self.absolute!r}.")


@stable_id("constant")
@dataclass(frozen=True)
class Constant:
    """Dimensions that a dataset lacks, filled in so that its layout matches the others'."""

    names: Sequence[str]
    """A name for each dimension."""
    value: float = 0.0
    """What each of them holds at every step."""
    _: KW_ONLY
    normalize: bool = True
    """As in `Field`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _as_tuple(self.names))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to read one dataset: which of its keys are the action, the state, the cameras and the instruction.

    Keys are paths into the steps, as they are after `transform`.
    """

    action: Sequence[Field | Constant] = (Field("action"),)
    """The parts of the action vector, in order. At least one is a `Field`. A string stands for `Field(string)`."""
    state: Sequence[Field | Constant] = ()
    """The parts of the proprioceptive state, which `Pipeline(proprio=True)` loads."""
    cameras: Mapping[str, str] = field(default_factory=dict)
    """Keys of colour images by view, such as {"primary": "observation/image"}."""
    depth: Mapping[str, str] = field(default_factory=dict)
    """Keys of depth images by view."""
    language: str | None = None
    """The key of the instruction. With `*` it may match several, and each sample draws one."""
    keep: Callable[[Episode], bool] | None = None
    """Whether to use an episode. It sees the episode as stored."""
    transform: Callable[[Episode], Episode] | None = None
    """Changes an episode. Runs after `keep`, at indexing only. Images are `Frames`, so dropping steps reads nothing."""
    keep_steps: Callable[[Episode], ArrayLike] | None = None
    """For each step after `transform`, whether it may be a sample's own. Windows, chunks and goals reach all."""
    swap: Sequence[str] = ()
    """Two views that change places in half of all training samples."""
    bgr: Sequence[str] = ()
    """Keys of cameras stored as BGR. Unless a copy records its order, 256 by 256 JPEGs are taken for RGB."""
    rate: float | None = None
    """Steps per second, after `transform`."""
    robot: str | None = None
    """The robot's name, for people to read."""
    version: int | str | None = None
    """Any value of your choice that is part of the index's key. Set it if the recipe's functions read files or the
    environment, which the key cannot see, and change it when those change."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "action", _as_parts("action", self.action))
        object.__setattr__(self, "state", _as_parts("state", self.state))
        object.__setattr__(self, "bgr", _as_tuple(self.bgr))
        if not any(isinstance(part, Field) for part in self.action):
            raise ConfigError("Recipe.action needs at least one Field.")
        if len(self.swap) not in (0, 2):
            raise ConfigError(f"Recipe.swap names two views; found {self.swap!r}.")
        if self.rate is not None and not self.rate > 0:  # NaN too
            raise ConfigError(f"Recipe.rate must be positive; found {self.rate}.")


def _as_tuple(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _as_parts(name: str, given: object) -> tuple[Field | Constant, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    parts: tuple[Any, ...] = tuple(Field(part) if isinstance(part, str) else part for part in listed)
    if not all(isinstance(part, Field | Constant) for part in parts):
        raise ConfigError(f"Recipe.{name} is a list of Field and Constant; found {given!r}.")
    return parts


class Dimension(NamedTuple):
    """One dimension of an action or a state."""

    name: str
    normalize: bool
    constant: bool
    """Whether it comes from a `Constant`, and so is not in the data."""


class Vector(NamedTuple):
    """An episode's actions or states, with what each dimension is."""

    values: NDArray[np.float32]
    dimensions: list[Dimension]


class StandardizedEpisode(NamedTuple):
    """An episode in the form that all datasets share."""

    steps: Tree
    """All of the steps, after the recipe's transform."""
    action: Vector
    state: Vector
    language: dict[str, list[bytes]]
    """Each step's instruction, under each key that the recipe's pattern matches."""
    images: dict[str, Any]
    """By key: those of the recipe's cameras and depth that this dataset has."""
    kept: NDArray[np.intp]
    """The steps that may be a sample's own."""


def action_key(recipe: Recipe) -> str:
    """The key whose length is the number of steps, since a transform need not cut the keys that no field uses."""
    return next(part.key for part in recipe.action if isinstance(part, Field))


def standardize(recipe: Recipe, episode: Episode) -> StandardizedEpisode | None:
    """Apply all of a recipe but `keep` to an episode. None if no step is left."""
    if recipe.transform is not None and len(episode):
        episode = transformed(recipe.transform, episode)
    values = flatten(episode.steps)
    count = len(_lookup(values, action_key(recipe), None))
    if not count:
        return None
    image_keys = sorted({*recipe.cameras.values(), *recipe.depth.values()} & values.keys())
    return StandardizedEpisode(
        steps=episode.steps,
        action=_vector(recipe.action, values, count),
        state=_vector(recipe.state, values, count),
        language=_language(recipe.language, values, count),
        images={key: _lookup(values, key, count) for key in image_keys},
        kept=np.arange(count) if recipe.keep_steps is None else _kept(recipe.keep_steps(episode), count),
    )


@contextlib.contextmanager
def recipe_errors(where: str) -> Iterator[None]:
    """Say where a recipe's functions, which are the user's code, went wrong."""
    try:
        yield
    except DataError as error:
        raise error.at(where) from None
    except ConfigError as error:
        raise ConfigError(f"The recipe does not fit {where}: {error}") from None
    except (BridgeError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ConfigError(f"The recipe raised {error!r} on {where}. Fix it, or pass another.") from error


def transformed(transform: Callable[[Episode], Episode], episode: Episode) -> Episode:
    """The result of a recipe's transform, checked."""
    own_dicts = map_leaves(lambda leaf: leaf, episode.steps)  # the transform may add and remove keys in place
    result = transform(Episode(own_dicts, episode.metadata))
    if not isinstance(result, Episode):
        raise ConfigError(f"transform must return an Episode; found {type(result)}.")
    return Episode(result.steps, result.metadata or episode.metadata)


def _kept(mask: ArrayLike, count: int) -> NDArray[np.intp]:
    flags = np.asarray(mask)
    if flags.dtype != bool or flags.shape != (count,):
        raise ConfigError(
            f"keep_steps must give one bool for each of the {count} steps; found {flags.dtype} {flags.shape}."
        )
    return np.flatnonzero(flags)


def _lookup(values: Mapping[str, Any], key: str, count: int | None) -> Any:
    if key not in values:
        raise ConfigError(f"the steps have no array under {key!r}. {choices(key, values)}")
    found = len(values[key])
    if count not in (None, found):
        raise ConfigError(f"{key!r} has {found} steps where the action has {count}.")
    return values[key]


def _vector(parts: Sequence[Field | Constant], values: Mapping[str, Any], count: int) -> Vector:
    blocks = []
    dimensions = []
    for part in parts:
        if isinstance(part, Constant):
            block = np.full((count, len(part.names)), part.value, np.float32)
            names = part.names
        else:
            block = _field_values(part, _lookup(values, part.key, count))
            width = block.shape[-1]
            names = part.names or _default_names(part, width)
            if len(names) != width:
                raise ConfigError(f"{part.key!r} gives {width} dimensions for the names {names}.")
        blocks.append(block)
        dimensions += [Dimension(name, part.normalize, isinstance(part, Constant)) for name in names]
    return Vector(np.concatenate(blocks, axis=-1) if blocks else np.empty((count, 0), np.float32), dimensions)


def _default_names(part: Field, width: int) -> list[str]:
    stem = part.key.rpartition("/")[2]
    return [stem] if width == 1 else [f"{stem}_{at}" for at in range(width)]


def parts_by_dimension(parts: Sequence[Field | Constant], dimensions: Sequence[Dimension]) -> list[Field | Constant]:
    """The part that gave each dimension. A field without names has its width only in the data, so its names tell."""
    found: list[Field | Constant] = []
    for part in parts:
        width = len(part.names or ())
        if isinstance(part, Field) and not width:
            names = [dimension.name for dimension in dimensions[len(found) :]]
            width = next(n for n in range(len(names), -1, -1) if names[:n] == _default_names(part, n))
        found += [part] * width
    return found


def _field_values(part: Field, value: Any) -> NDArray[np.float32]:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{part.key!r} must hold numbers of one shape; found {array.dtype}.")
    block: NDArray[Any] = array.astype(np.float32).reshape(array.shape if array.ndim > 1 else (-1, 1))
    if part.columns is not None:
        try:
            picked = np.arange(block.shape[-1])[np.index_exp[part.columns,]]
        except IndexError:
            raise ConfigError(f"{part.key!r} has {block.shape[-1]} columns, too few for {part.columns}.") from None
        block = block[..., np.atleast_1d(picked)]
    if part.convert is not None:
        block = np.asarray(part.convert(block), np.float32)
        if block.ndim <= 1 or len(block) != len(array):
            raise ConfigError(
                f"convert of {part.key!r} must give shape ({len(array)}, dimensions); found {block.shape}."
            )
    return block


def _language(pattern: str | None, values: Mapping[str, Any], count: int) -> dict[str, list[bytes]]:
    if pattern is None:
        return {}
    texts = {}
    for key in sorted(fnmatch.filter(values, pattern)) or [pattern]:
        column = list(_lookup(values, key, count))
        if not all(isinstance(text, str | bytes) for text in column):
            raise ConfigError(f"the language key {key!r} must hold one string a step; found {column[0]!r:.60}.")
        texts[key] = [text.encode() if isinstance(text, str) else bytes(text) for text in column]
    return texts
