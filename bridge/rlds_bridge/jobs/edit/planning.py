"""Checking a request against a dataset, and working out what the result will be. Nothing is written."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from rlds_bridge.core.errors import ConfigError, choices, did_you_mean
from rlds_bridge.core.language import instruction_key
from rlds_bridge.core.parallel import in_order
from rlds_bridge.core.schema import ImageSpec, Schema, Spec, TensorSpec, TextSpec
from rlds_bridge.core.tree import flatten, nested
from rlds_bridge.formats.editor import EditedDataset, Kept, Labels
from rlds_bridge.formats.marks import Mark
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.vocabulary import success_key
from rlds_bridge.formats.writer import EpisodeChanges
from rlds_bridge.jobs.edit.changes import Changes, schema_of
from rlds_bridge.jobs.edit.request import Request
from rlds_bridge.jobs.edit.resizing import resized_spec
from rlds_bridge.jobs.edit.selectors import by_episode, episode_numbers
from rlds_bridge.jobs.edit.trimming import Trim, idle_trim
from rlds_bridge.jobs.new_values import blank_for, find_key, spec_for, value_for
from rlds_bridge.recipes.catalogue import entry_of, stored_rate
from rlds_bridge.recipes.infer import camera_keys, inferred_recipe
from rlds_bridge.recipes.naming import checked_names

_VALIDATION = "val"  # the name that Octo and OpenVLA look for
_METADATA_GROUP = "episode_metadata"
_TASK_WORDS = ("language", "instruction", "annotation")  # in the keys that a model may take its task from
_MOST_NAMED = 12  # episodes in one sentence


class EditPlan(NamedTuple):
    """The result of `plan_edit`."""

    dataset: EditedDataset
    changes: list[str]
    """Sentences on what it does. Empty if that is nothing."""
    notes: list[str]
    cut: set[int]
    """The episodes whose steps may get other numbers."""


def plan_edit(reader: DatasetReader, request: Request, marks: Mapping[int, Mark], workers: int) -> EditPlan:
    """The request, on top of these marks."""
    return _Planner(reader, request, marks).plan(workers)


class _Planner:
    def __init__(self, reader: DatasetReader, request: Request, marks: Mapping[int, Mark]) -> None:
        self._reader = reader
        self._request = request
        self._marks = marks
        self._episodes = list(reader.episodes())
        self._deleted = {*episode_numbers(reader, request.delete, "delete"), *(n for n in marks if marks[n].bad)}
        self._steps: dict[str, Spec] = flatten(reader.schema.steps)
        self._metadata: dict[str, Spec] = flatten(reader.schema.metadata)
        self._changes = Changes(function=request.function)
        self._idle_steps = 0
        self._lines: list[str] = []
        self._notes: list[str] = []

    def plan(self, workers: int) -> EditPlan:
        request = self._request
        changes = self._changes
        self._plan_trims()
        if request.keep or request.trim_idle:
            self._read_all(workers)
        self._tell("Delete", self._deleted, is_deletion=True)
        self._tell("Trim", changes.trims, f", by {self._idle_steps} idle steps in all" if self._idle_steps else "")
        self._plan_new_keys()
        self._plan_tasks()
        self._plan_metadata()
        self._plan_resizing()
        kept = self._kept()
        schema = self._schema(kept[0].episode)
        names = self._dimension_names(schema)
        self._lines += [f"Rename {old} to {new}." if new else f"Drop {old}." for old, new in request.rename.items()]
        self._lines += [f"Set the robot to {request.robot}."] if request.robot else []
        changed = {own.episode.number for own in kept if changes.touches(own.episode.number)}
        labelled = changed & {*changes.tasks, *changes.metadata}
        labels = {n: Labels(changes.tasks.get(n), changes.metadata.get(n, {})) for n in labelled}
        keeps_pixels = not (changes.trims or changes.resized or changes.function)
        dataset = EditedDataset(
            reader=self._reader,
            episodes=kept,
            changes=EpisodeChanges(
                schema=schema, apply=changes, keeps_pixels=keeps_pixels, dimension_names=names, robot=request.robot
            ),
            changed=changed,
            labels=labels if changes.is_only_labels else None,
            rename=request.rename,
        )
        return EditPlan(dataset, self._lines, self._notes, changed if changes.function else set(changes.trims))

    def _plan_trims(self) -> None:
        trims = {n: Trim(mark.start, mark.stop) for n, mark in self._marks.items() if mark.start or mark.stop}
        for number, given in by_episode(self._reader, self._request.trim, "trim").items():
            ends: Any = (given.start, given.stop) if isinstance(given, slice) and given.step in (None, 1) else given
            if np.shape(ends) != (2,) or not all(isinstance(end, int | np.integer | None) for end in ends):
                raise ConfigError(f"trim: expected the steps to keep as (start, stop) or a slice; found {given!r:.80}.")
            trims[number] = Trim(*ends)
        self._changes.trims = trims

    def _read_all(self, workers: int) -> None:
        """Make the choices that depend on what each episode holds."""
        request = self._request
        recipe = inferred_recipe(self._reader) if request.trim_idle else None
        rate = stored_rate(self._reader)

        def examine(stored: EpisodeRef) -> tuple[bool, Trim | None, int]:
            episode = stored.read().episode
            is_kept = request.keep is None or request.keep(episode)
            return (
                is_kept,
                idle_trim(episode, recipe, rate) if recipe and is_kept and len(episode) else None,
                len(episode),
            )

        episodes = [episode for episode in self._episodes if episode.number not in self._deleted]
        results = tqdm(in_order(examine, episodes, workers), "Reading", len(episodes), unit=" episodes", delay=1)
        for episode, (is_kept, trim, count) in zip(episodes, results, strict=True):
            if not is_kept:
                self._deleted.add(episode.number)
            elif trim and episode.number not in self._changes.trims:
                self._changes.trims[episode.number] = trim
                self._idle_steps += count - len(range(count)[trim.start : trim.stop])

    def _plan_new_keys(self) -> None:
        for key, value in self._request.add.items():
            if any(f"{path}/".replace("/", ".").startswith(f"{key}/".replace("/", ".")) for path in self._steps):
                raise ConfigError(f"The steps have {key!r} already. Choose another name, or change it with a function.")
            self._steps[key] = spec_for(key, value)
            self._changes.new_steps[key] = value_for(key, value, self._steps[key])
            self._lines.append(f"Add {key} to every step.")

    def _plan_tasks(self) -> None:
        changes = self._changes
        changes.tasks = {number: mark.task for number, mark in self._marks.items() if mark.task is not None}
        changes.tasks |= by_episode(self._reader, self._request.task, "task")
        if not changes.tasks:
            return
        if wrong := [task for task in changes.tasks.values() if not isinstance(task, str)]:
            raise ConfigError(f"task: expected text; found {wrong[0]!r:.80}.")
        texts = [key for key, spec in self._steps.items() if isinstance(spec, TensorSpec) and spec.dtype == "string"]
        texts = [key for key in texts if getattr(self._steps[key], "shape", None) == ()]
        recipe = entry_of(self._reader)
        if recipe and recipe.language and "*" not in recipe.language and recipe.language not in texts:
            raise ConfigError(
                f"The recipe of {self._reader.name} works its instruction out from other keys, so a new one would "
                "never be used. Change those keys with a function."
            )
        own_key = self._reader.task_key or instruction_key(texts)
        changes.task_key = own_key or "language_instruction"
        if own_key is None:
            self._steps[changes.task_key] = TextSpec()
            changes.new_steps[changes.task_key] = blank_for(TextSpec())
            self._notes.append(f"{changes.task_key} is a new key, and is empty where it is not set.")
        others = [key for key in self._steps if key != changes.task_key and any(word in key for word in _TASK_WORDS)]
        if others:
            self._notes.append(f"Only {changes.task_key} is set. These stay as they are: {', '.join(others)}.")
        self._tell("Set the instruction of", changes.tasks)

    def _plan_metadata(self) -> None:
        given: dict[int, dict[str, Any]] = collections.defaultdict(dict)
        successes = {number: mark.success for number, mark in self._marks.items() if mark.success is not None}
        for number, success in (successes | by_episode(self._reader, self._request.success, "success")).items():
            if success not in (True, False):
                raise ConfigError(f"success: expected True or False; found {success!r:.80}.")
            given[number][success_key(self._metadata) or "success"] = bool(success)
        for episodes, values in (self._request.metadata or {}).items():
            if not isinstance(values, Mapping):
                raise ConfigError(f'metadata: expected such as {{2: {{"operator": "a"}}}}; found {values!r:.80}.')
            for number in episode_numbers(self._reader, episodes, "metadata"):
                given[number] |= values
        by_path = collections.defaultdict(list)
        for number, values in given.items():
            for key, value in values.items():
                path = find_key(key, self._metadata) or self._add_metadata(
                    key, [own[key] for own in given.values() if key in own]
                )
                self._changes.metadata.setdefault(number, {})[path] = value_for(path, value, self._metadata[path])
                by_path[path].append(number)
        for path, numbers in by_path.items():
            self._tell(f"Set {path} of", numbers)
            if path in self._changes.new_metadata and len({*numbers, *self._deleted}) < len(self._episodes):
                self._notes.append(f"{path} is a new key. It reads as false, zero or empty where it is not set.")

    def _add_metadata(self, key: str, values: list[object]) -> str:
        """Add a key that can hold these values, and give its path."""
        if nearest := did_you_mean(key, [path.rpartition("/")[2] for path in self._metadata]):
            self._notes.append(f"There was no key {key!r}. {nearest}")
        has_group = isinstance(self._reader.schema.metadata.get(_METADATA_GROUP), Mapping)
        path = f"{_METADATA_GROUP}/{key}" if has_group and "/" not in key else key
        specs = [spec_for(key, value) for value in values]
        spec = next((own for own in specs if own.dtype.startswith("float")), specs[0])
        self._metadata[path] = spec
        self._changes.new_metadata[path] = blank_for(spec)
        return path

    def _plan_resizing(self) -> None:
        given = self._request.resize
        if given is None:
            return
        cameras = {key: self._steps[key] for key in camera_keys(self._steps)}
        if not cameras:
            raise ConfigError(f"{self._reader.path} has no camera to resize.")
        for key, size in (given if isinstance(given, Mapping) else dict.fromkeys(cameras, given)).items():
            path = find_key(key, cameras)
            if path is None:
                raise ConfigError(f"resize: there is no camera {key!r}. {choices(key, cameras)}")
            sides: Any = size if np.shape(size) else (size, size)
            if np.shape(sides) != (2,) or not all(
                isinstance(side, int | np.integer) and 0 < side <= 8192 for side in sides
            ):
                raise ConfigError(f"resize: expected a side, or a height and a width, from 1 to 8192; found {size!r}.")
            old = cameras[path]
            assert isinstance(old, ImageSpec | TensorSpec)
            if (new := resized_spec(old, (int(sides[0]), int(sides[1])))) != old:
                self._steps[path] = self._changes.resized[path] = new
                self._lines.append(f"Resize {path} to {sides[0]}x{sides[1]}.")

    def _kept(self) -> list[Kept]:
        episodes = [episode for episode in self._episodes if episode.number not in self._deleted]
        if not episodes:
            raise ConfigError(f"That would leave {self._reader.path} without an episode. Remove the folder instead.")
        splits = {episode.number: episode.split for episode in episodes}
        splits |= by_episode(self._reader, self._request.move, "move")
        if self._request.validation is not None:
            splits |= self._validation_split([episode.number for episode in episodes], splits)
        kept = [Kept(episode, splits[episode.number]) for episode in episodes]
        order = list(dict.fromkeys(["train", *self._reader.splits, *splits.values()]))
        for split in order:
            self._tell(
                "Move", [own.episode.number for own in kept if own.episode.split != own.split == split], f" to {split}"
            )
        if all(own.split == own.episode.split for own in kept):
            return kept
        return sorted(kept, key=lambda own: (order.index(own.split), own.split != own.episode.split))

    def _validation_split(self, numbers: list[int], splits: Mapping[int, str]) -> dict[int, str]:
        """Enough episodes of "train", drawn at random, to make "val" that share of the two."""
        share = self._request.validation
        train = [number for number in numbers if splits[number] == "train"]
        present = sum(splits[number] == _VALIDATION for number in numbers)
        if not isinstance(share, float) or not 0 < share < 1 or len(train) < 2:
            raise ConfigError(
                f"validation is a share between 0 and 1, of two or more episodes of 'train'; "
                f"found {share!r} and {len(train)}."
            )
        count = min(max(1, round(share * (len(train) + present))) - present, len(train) - 1)
        drawn = np.random.default_rng(self._request.seed).permutation(train)[: max(count, 0)]
        return dict.fromkeys(drawn.tolist(), _VALIDATION)

    def _schema(self, first: EpisodeRef) -> Schema:
        before = self._reader.schema
        schema = before
        if (self._steps, self._metadata) != (flatten(before.steps), flatten(before.metadata)):
            schema = Schema(nested(self._steps, "/"), nested(self._metadata, "/"))
        if self._changes.function and (result := self._changes(first)) is not None:
            self._lines.append("Pass every episode through a function.")
            return schema_of(result, schema)
        return schema

    def _dimension_names(self, schema: Schema) -> dict[str, tuple[str, ...]]:
        specs = flatten(schema.steps)
        new_names = {new: old for old, new in self._request.rename.items()}
        names = checked_names({new_names.get(key, key): own for key, own in self._request.names.items()}, specs)
        self._lines += [f"Name the dimensions of {path}." for path in names]
        return names

    def _tell(self, verb: str, numbers: Iterable[int], ending: str = "", *, is_deletion: bool = False) -> None:
        """Add a sentence on these episodes, unless there is none."""
        own = sorted(set(numbers) if is_deletion else set(numbers) - self._deleted)
        if len(own) > _MOST_NAMED:
            self._lines.append(f"{verb} {len(own)} episodes{ending}.")
        elif own:
            self._lines.append(f"{verb} {', '.join(self._episodes[number].label for number in own)}{ending}.")
