"""Opening an HDF5 file, or a folder of them, as a dataset."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

from rlds_bridge.core.errors import DataError
from rlds_bridge.core.frames import Frames
from rlds_bridge.core.schema import Schema, TextSpec
from rlds_bridge.core.spec_inference import infer_spec
from rlds_bridge.core.text import as_text
from rlds_bridge.core.tree import nested
from rlds_bridge.formats.hdf5.files import episode_groups, natural_order, open_file
from rlds_bridge.formats.hdf5.frames import Hdf5Frames
from rlds_bridge.formats.hdf5.layouts import Layout, recognise
from rlds_bridge.formats.hdf5.shard import Content, Hdf5Shard
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.reader import DatasetReader, Problem, ReadOptions, Shard
from rlds_bridge.storage.files import children
from rlds_bridge.storage.pinned import PinnedFile

_SUFFIXES = (".hdf5", ".h5")


class _Place(NamedTuple):
    path: Path
    group: str
    split: str = "train"


def open_reader(root: Path, options: ReadOptions) -> DatasetReader:
    """The dataset in this file or folder. Its first whole episode gives the schema."""
    files = [root] if root.is_file() else [Path(str(path)) for path in children(root) if path.name.endswith(_SUFFIXES)]
    files.sort(key=lambda path: natural_order(path.name))
    layout, first, has_groups = _first_episode(files, options.bgr)
    problems: list[Problem] = []
    places = _grouped_episodes(files, problems) if has_groups else [_Place(path, "/") for path in files]
    splits: dict[str, tuple[Shard, ...]] = {}
    number = 0
    for (split, path), group in itertools.groupby(
        sorted(places, key=lambda own: own.split), lambda own: (own.split, own.path)
    ):
        names = [place.group for place in group]
        splits[split] = (*splits.get(split, ()), Hdf5Shard(path, number, len(names), names, layout, options.bgr))
        number += len(names)
    swapped = [key for key, values in first.steps.items() if isinstance(values, Hdf5Frames) and values.is_bgr]
    notes = [*layout.notes, *leftover_notes(root, first.left_out)]
    if swapped:
        notes.append(f"Red and blue are swapped in {', '.join(swapped)}, stored as BGR. --no-bgr leaves them.")
    return DatasetReader(
        root,
        root.stem if root.is_file() else root.resolve().name,
        f"hdf5 ({layout.name})" if layout.name else "hdf5",
        _schema(first),
        splits,
        rate=layout.rate,
        robot=layout.robot,
        ends_with_observation=False,
        problems=problems,
        dimension_names=layout.dimension_names,
        action_keys=layout.action_keys,
        state_keys=layout.state_keys,
        notes=notes,
        swaps_channels=True,
    )


def _first_episode(files: list[Path], bgr: bool | None) -> tuple[Layout, Content, bool]:
    """The layout and content of the first episode that reads, and whether its file has a group for each."""
    errors = []
    for path in files:
        try:
            with open_file(PinnedFile(path)) as opened:
                groups = episode_groups(opened)
                if groups == []:
                    raise DataError(f"{path} has no episode. Move it away.")
                name = groups[0] if groups else "/"
                layout = recognise(opened[name])
            return layout, Hdf5Shard(path, 0, 1, [name], layout, bgr).content(0), groups is not None
        except DataError as error:
            errors.append(error)
    raise errors[0]


def _grouped_episodes(files: list[Path], problems: list[Problem]) -> list[_Place]:
    places = []
    for path in files:
        try:
            with open_file(PinnedFile(path)) as opened:
                held_out = set(map(as_text, opened["mask/valid"][()])) if "mask/valid" in opened else set()
                groups = episode_groups(opened)
                for name in ["/"] if groups is None else groups:
                    places.append(_Place(path, name, "val" if name.rpartition("/")[2] in held_out else "train"))
        except DataError as error:
            problems.append(Problem(str(error)))
    return places


def _schema(first: Content) -> Schema:
    def spec(key: str, value: Any) -> Any:
        return TextSpec() if isinstance(value, bytes) else infer_spec(value, key)

    steps = {key: spec(key, own if isinstance(own, Frames) else own[0]) for key, own in first.steps.items()}
    return Schema(nested(steps, "/"), nested({key: spec(key, own) for key, own in first.metadata.items()}, "/"))
