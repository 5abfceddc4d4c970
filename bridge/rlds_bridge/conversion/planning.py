"""From a source and options to a job and its units. It reads one episode and writes nothing."""

import contextlib
import hashlib
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from rlds_bridge.conversion.mapping import Mapping, make_mapping
from rlds_bridge.conversion.options import Options
from rlds_bridge.conversion.steps import Reader, Steps
from rlds_bridge.conversion.units import Job, Unit, read_record
from rlds_bridge.errors import ConfigError, DataError, require
from rlds_bridge.index.fingerprint import fingerprint
from rlds_bridge.lerobot.features import plain_rate
from rlds_bridge.oxe.catalogue import RECIPES
from rlds_bridge.oxe.infer import default_recipe, without_actionless_end
from rlds_bridge.oxe.recipe import Recipe
from rlds_bridge.rlds.folder import Folder
from rlds_bridge.rlds.notes import read_notes
from rlds_bridge.tree import flatten

_UNIT_BYTES = 8 << 20  # a second or two of work: little to lose to a kill, and enough to hide the cost of a task


@dataclass(frozen=True)
class Plan:
    job: Job
    units: list[Unit]
    robot: str | None
    provenance: dict[str, Any]
    """How the output was made. It is stored with it."""
    key: str
    """Equal for two plans only if their units give the same results."""

    def __str__(self) -> str:
        about, mapping = self.provenance, self.job.mapping
        count = sum(len(unit.records) for unit in self.units)
        lines = [
            "{name}: {count} episodes at {fps} fps, {values} values, recipe: {recipe}".format(count=count, **about)
        ]
        for key, feature in mapping.routes:
            kind = feature.encoding.codec if feature.encoding else "depth" if feature.depth_unit else feature.dtype
            names = f" ({', '.join(feature.names)})" if feature.names else ""
            lines.append(f"  {key} -> {feature.name}: {kind} {list(feature.shape)}{names}")
        lines.append(f"  {mapping.task_key or repr(self.job.reader.options.task)} -> task")
        lines += [f"  {key} -> metadata/{key}, in meta/episodes" for key in mapping.metadata]
        return "\n".join([*lines, *mapping.notes])


def make_plan(folder: Folder, split: str, options: Options, skip_bad: bool) -> Plan:
    recipe, origin = _recipe(folder, options)
    notes = read_notes(folder.path)
    rate = options.fps or (options.recipe and options.recipe.rate) or (notes and notes.rate) or (recipe and recipe.rate)
    if not rate:
        raise ConfigError(f"Neither {folder.path} nor its recipe says how many steps a second it has. Give --fps.")
    fps = Fraction(str(rate)).limit_denominator(10_000)
    # A built-in recipe has its own way with the last step, which is Octo's.
    trims = options.raw or origin != "built-in"
    if recipe and recipe.transform is without_actionless_end:
        recipe = replace(recipe, transform=None)  # the reader does that, and counts it
    reader = Reader(
        options, None if options.raw else recipe, trims, _success_key(folder) if options.success_only else None
    )
    units = _units(folder, split, options)
    if not skip_bad:
        for shard in dict.fromkeys(unit.shard for unit in units):
            shard.check()
    mapping = _mapping(folder, reader, recipe, units, skip_bad)
    provenance = {
        "name": folder.name,
        "source": str(folder.path),
        "split": split,
        "values": "raw" if options.raw else "standardised",
        "recipe": origin,
        "action": None if options.raw or recipe is None else [_described(part) for part in recipe.action],
        "state": None if options.raw or recipe is None else [_described(part) for part in recipe.state],
        "transform": None if options.raw or recipe is None else _described(recipe.transform),
        "fps": plain_rate(fps),
        "features": {feature.name: key for key, feature in mapping.routes},
    }
    work = [(unit.split, unit.records, unit.shard.stamp()) for unit in units]
    key = hashlib.sha256(repr((fingerprint(reader), mapping, fps, str(folder.path), work)).encode()).hexdigest()[:24]
    return Plan(
        Job(folder.schema, reader, mapping, fps, skip_bad), units, recipe.robot if recipe else None, provenance, key
    )


def _recipe(folder: Folder, options: Options) -> tuple[Recipe | None, str]:
    recipe = options.recipe
    if recipe is None:
        with contextlib.suppress(*([ConfigError] if options.raw else [])):
            recipe = default_recipe(folder)
    if any(recipe is known for known in RECIPES.values()):
        return recipe, "built-in"
    return recipe, "given" if options.recipe else "inferred" if recipe else "none"


def _described(part: Any) -> Any:
    if callable(part):
        return getattr(part, "__qualname__", type(part).__qualname__)
    if hasattr(part, "__dataclass_fields__"):
        return {name: _described(value) for name, value in vars(part).items() if value is not None}
    return list(part) if isinstance(part, tuple) else part if isinstance(part, str | int | float | None) else str(part)


def _success_key(folder: Folder) -> str:
    keys = list(flatten(folder.schema.metadata))
    found = [key for key in keys if key.rpartition("/")[2] in ("success", "is_success")]
    require(found, f"{folder.path} does not mark successes: its episode metadata is {keys}. Choose with --episodes.")
    return found[0]


def _units(folder: Folder, split: str, options: Options) -> list[Unit]:
    split_of = {shard: name for name, shards in folder.splits.items() for shard in shards}
    units, position = [], 0
    for shard, records in folder.select(split):
        wanted = [r for at, r in enumerate(records, position) if options.episodes is None or at in options.episodes]
        position += len(records)
        size = shard.path.stat().st_size if shard.path.exists() else 0
        step, name = min(64, max(1, _UNIT_BYTES * shard.count // max(size, 1))), split_of[shard]
        first = folder.splits[name][0].first
        units += [Unit(name, shard, tuple(wanted[at : at + step]), first) for at in range(0, len(wanted), step)]
    beyond = sorted(number for number in options.episodes or () if not 0 <= number < position)
    require(not beyond, f"{split!r} has {position} episodes, numbered from 0, so there is no episode {beyond[:1]}.")
    require(units, f"{folder.path} has no episode in {split!r}. If its recorder was killed, run `rlds-logger recover`.")
    order = list(dict.fromkeys(["train", *(unit.split for unit in units)]))
    return sorted(units, key=lambda unit: order.index(unit.split))  # LeRobot's splits are ranges


def _mapping(folder: Folder, reader: Reader, recipe: Recipe | None, units: list[Unit], skip_bad: bool) -> Mapping:
    """From the first episode that will be converted, since a transform can change keys and shapes."""
    reason: Steps | str = ""
    for unit in units:
        for record in unit.records:
            try:
                if isinstance(reason := read_record(folder.schema, reader, unit.shard, record)[1], Steps):
                    return make_mapping(reason, folder.schema, recipe, reader.options)
            except DataError as error:
                if not skip_bad:
                    raise
                reason = str(error)
    raise ConfigError(f"Every episode of {folder.path} would be skipped, the last because {reason}.")
