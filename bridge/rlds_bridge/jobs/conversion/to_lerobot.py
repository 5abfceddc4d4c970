"""RLDS to LeRobot: the plan, for which one episode is read, and the writing of packed episodes."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.lerobot.features import EncodedEpisode, exact_rate, plain_rate
from rlds_bridge.formats.lerobot.layouts import Limits
from rlds_bridge.formats.lerobot.writer import LeRobotWriter
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.rlds.recording_info import read_recording_info
from rlds_bridge.jobs.conversion.mapping import Mapping, make_mapping
from rlds_bridge.jobs.conversion.options import Options
from rlds_bridge.jobs.conversion.packing import pack
from rlds_bridge.jobs.conversion.steps import Choice, Reader, Steps
from rlds_bridge.jobs.conversion.units import Outcome
from rlds_bridge.recipes.catalogue import bgr_keys
from rlds_bridge.recipes.entry import CatalogEntry
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.recipe import Recipe
from rlds_bridge.recipes.transforms import drop_final_observation


@dataclass(frozen=True)
class ToLeRobot:
    reader: Reader
    mapping: Mapping
    fps: Fraction
    robot: str | None
    tasks: tuple[str, ...]
    provenance: dict[str, Any]
    """How the output was made. It is stored with it."""
    limits: Limits

    @property
    def settings(self) -> object:
        """All that a packed episode depends on."""
        return self.reader, repr(self.mapping), self.fps

    @property
    def notes(self) -> tuple[str, ...]:
        return self.mapping.notes

    @property
    def lines(self) -> list[str]:
        mapping = self.mapping
        lines = ["  {values} values, recipe: {recipe}".format(**self.provenance)]
        for key, feature in mapping.routes:
            kind = feature.encoding.codec if feature.encoding else "depth" if feature.depth_unit else feature.dtype
            names = f" ({', '.join(feature.names)})" if feature.names else ""
            lines.append(f"  {key} -> {feature.name}: {kind} {list(feature.shape)}{names}")
        lines.append(f"  {mapping.task_key or repr(self.reader.choice.options.task)} -> task")
        return lines + [f"  {key} -> metadata/{key}, in meta/episodes" for key in mapping.metadata]

    def pack(self, episode: Episode, where: str) -> Outcome:
        if isinstance(steps := self.reader.read(episode, where), str):
            return Outcome(None, steps)
        packed = pack(steps, episode, self.mapping, self.fps, where)
        return Outcome(packed, lost_final_observation=steps.lost_final_observation)

    def write(self, root: Path, episodes: Iterable[tuple[EncodedEpisode, str]], describe: Callable[[], None]) -> None:
        features = [route.feature for route in self.mapping.routes]
        format = self.reader.choice.options.format
        metadata = {f"metadata/{key}": kind for key, kind in self.mapping.metadata.items()}
        writer = LeRobotWriter(root, format, features, metadata, self.fps, self.limits, tasks=self.tasks)
        with contextlib.closing(writer):
            for packed, split in episodes:
                writer.add(packed, split)
            describe()
            writer.finish(self.robot)


def plan_lerobot(
    folder: DatasetReader, choice: Choice, limits: Limits, episodes: Iterable[tuple[Episode, str]]
) -> ToLeRobot:
    """The mapping comes from the first episode that is converted, since a transform can change keys and shapes."""
    options = choice.options
    notes = read_recording_info(folder.path)
    # What came from LeRobot goes back as it was.
    before = notes.lerobot if notes and not (options.recipe or options.raw) else None
    raw = options.raw or bool(before)
    recipe, origin = _recipe(folder, options, raw)
    unchanged = recipe.stored_rate if raw and isinstance(recipe, CatalogEntry) else None
    rate = (
        options.fps or unchanged or (options.recipe and options.recipe.rate) or folder.rate or (recipe and recipe.rate)
    )
    if not rate:
        raise ConfigError(f"Neither {folder.path} nor its recipe says how many steps a second it has. Give --fps.")
    # A built-in recipe has its own way with the last step, which is Octo's.
    trims = folder.ends_with_observation and (raw or origin != "built-in")
    if recipe and recipe.transform is drop_final_observation:
        recipe = replace(recipe, transform=None)  # the reader does that, and counts it
    used = None if raw else recipe
    bgr = bgr_keys(folder, recipe, options.bgr) if recipe and (used or options.bgr) else frozenset()
    reader = Reader(choice, used, trims, before.get("task") if before else None, bgr)
    steps = "it is damaged or excluded"
    for episode, where in episodes:
        if isinstance(first := reader.read(episode, where), Steps):
            break
        steps = first
    else:
        raise ConfigError(f"Every episode of {folder.path} would be skipped, the last because {steps}.")
    mapping = make_mapping(first, folder.schema, recipe, options, before and before.get("features"))
    if bgr:
        note = f"Red and blue are swapped in {', '.join(sorted(bgr))}, stored as BGR. --no-bgr leaves them."
        mapping = replace(mapping, notes=(*mapping.notes, note))
    if used and used.keep_steps:
        mapping = replace(
            mapping, notes=(*mapping.notes, "The recipe's keep_steps is for sampling: all steps are kept.")
        )
    provenance = {
        "values": "raw" if raw else "standardised",
        "recipe": origin,
        "action": used and [_described(part) for part in used.action],
        "state": used and [_described(part) for part in used.state],
        "transform": used and _described(used.transform),
        "fps": plain_rate(exact_rate(rate)),
        "features": {feature.name: key for key, feature in mapping.routes},
    }
    robot = (recipe and recipe.robot) or folder.robot
    tasks = tuple((before or {}).get("tasks", ()))
    return ToLeRobot(reader, mapping, exact_rate(rate), robot, tasks, provenance, limits)


def _recipe(folder: DatasetReader, options: Options, raw: bool) -> tuple[Recipe | None, str]:
    recipe = options.recipe
    if recipe is None:
        with contextlib.suppress(*([ConfigError] if raw else [])):
            recipe = default_recipe(folder)
    if isinstance(recipe, CatalogEntry):
        return recipe, "built-in"
    return recipe, "given" if options.recipe else "inferred" if recipe else "none"


def _described(part: Any) -> Any:
    if callable(part):
        return getattr(part, "__qualname__", type(part).__qualname__)
    if hasattr(part, "__dataclass_fields__"):
        return {name: _described(value) for name, value in vars(part).items() if value is not None}
    return list(part) if isinstance(part, tuple) else part if isinstance(part, str | int | float | None) else str(part)
