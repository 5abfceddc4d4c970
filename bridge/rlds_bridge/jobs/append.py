"""`convert --append`: only the episodes that the destination lacks are encoded, and the others are copied."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats import registry
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.provenance import PROVENANCE, edited_ids
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index.fingerprint import Fingerprint
from rlds_bridge.jobs.change import Earlier, Plan, Planner, source_digest
from rlds_bridge.jobs.choose import Unit, choose_episodes
from rlds_bridge.jobs.colour_order import with_colour_order
from rlds_bridge.jobs.destination import replaceable_files
from rlds_bridge.jobs.job import Job, Report
from rlds_bridge.jobs.publish import publish
from rlds_bridge.jobs.sources import JobSource, open_sources
from rlds_bridge.jobs.staging import Staging, open_staging
from rlds_bridge.jobs.write import write_draft
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import read_json
from rlds_bridge.storage.replacement import settle_if_interrupted

_AFRESH = "Convert it afresh with --overwrite in place of --append, or choose another folder."


def run_append(job: Job, plan_conversion: Planner) -> Report:
    """`run_job`, for a destination that holds an earlier conversion."""
    destination = job.target.destination
    sources = open_sources(job)
    units = choose_episodes(sources, job.selection)
    plan = with_colour_order(plan_conversion(job, sources, units), job, sources)
    settle_if_interrupted(destination)
    replaceable_files(destination, plan.family, is_link=False)
    provenance = read_json(destination / PROVENANCE)
    _check_settings(destination, provenance, plan)
    earlier = Earlier(registry.open_checked(destination), provenance)
    units = _new_units(sources[0], units, earlier)
    count = sum(len(unit.episodes) for unit in units)
    mapping = f"{plan.mapping}\n{destination} has {earlier.reader.episode_count} episodes, and lacks {count}."
    if job.dry_run or not units:
        return Report(mapping, plan.notes if job.dry_run else [])
    assert plan.fingerprint is not None
    fingerprint = Fingerprint(digest([plan.fingerprint.digest, provenance]), plan.fingerprint.blind_spots)
    plan = replace(plan, earlier=earlier, fingerprint=fingerprint)
    with open_staging(
        Staging(destination, plan.family, True, fingerprint, appends=True), [sources[0].reader]
    ) as staging:
        if read_json(destination / PROVENANCE) != provenance:
            raise ConfigError(f"Another command has just changed {destination}. Run this one again.")
        report = write_draft(job, sources, units, plan, staging)
        report.notes += publish(staging)
    return report


def _check_settings(destination: Path, provenance: dict[str, Any], plan: Plan) -> None:
    before = provenance.get("settings")
    if not isinstance(before, list) or "episodes" not in provenance:
        raise ConfigError(
            f"{destination} does not record which episodes it was converted from: it was merged, or an earlier "
            f"release wrote it. {_AFRESH}"
        )
    now = plan.provenance["settings"]
    differences = [f"  it has: {line}" for line in before if line not in now]
    differences += [f"  now:    {line}" for line in now if line not in before]
    if differences:
        heading = f"{destination} was converted with other options, or from other keys."
        raise ConfigError("\n".join([heading, *differences, f"Repeat the earlier options. Or: {_AFRESH}"]))


def _current_ids(reader: DatasetReader) -> list[str]:
    """By number, each episode's `Result.id`. Empty for one that cannot be read."""
    identities = Identities(reader)
    ids = []
    for number, episode in enumerate(map(reader.episode, range(reader.episode_count))):
        id = identities.listed_as(number).id
        ids.append(f"{id}/{episode.shard.labels_digest(episode.record)}" if id else "")
    return ids


def _check_not_edited(source: JobSource, ids: Sequence[str], earlier: Earlier) -> None:
    """Raise if episodes that were converted from this source, wherever it lay, are no longer in it as they were."""
    reader = source.reader
    contents = {id.partition("/")[0] for id in ids} | edited_ids(reader.path).keys()
    by_source: Mapping[str, Mapping[str, list[str]]] = earlier.provenance["episodes"]
    for place, by_split in by_source.items():
        is_related = any(id.partition("/")[0] in contents for listed in by_split.values() for id in listed)
        if not is_related and place == source_digest(reader):
            raise ConfigError(
                f"{reader.path} has none of the episodes that {earlier.reader.path} took from there. If it was "
                "emptied for a new day, give it another name and append that. Do not overwrite the only copy."
            )
        lost = 0
        for split, listed in by_split.items() if is_related else ():
            wanted = (ids[number] for number in reader.spans.get(split, ()) if number not in source.policy.excluded)
            lost += (collections.Counter(listed) - collections.Counter(wanted)).total()
        if lost:
            advice = _AFRESH if len(by_source) == 1 else "It has other sources' too, so append all to a new folder."
            raise ConfigError(
                f"{reader.path} has been edited since it was converted: {lost} episodes of {earlier.reader.path} are "
                f"now deleted, changed, excluded or in another split. {advice}"
            )


def _new_units(source: JobSource, units: Sequence[Unit], earlier: Earlier) -> list[Unit]:
    """The units, without the episodes that were converted before."""
    ids = _current_ids(source.reader)
    _check_not_edited(source, ids, earlier)
    by_source = earlier.provenance["episodes"].values()
    converted = collections.Counter(id for by_split in by_source for listed in by_split.values() for id in listed)
    new_units = []
    for unit in units:
        episodes = []
        for episode in unit.episodes:
            if converted[ids[episode.number]] > 0 and episode.number not in source.policy.excluded:
                converted[ids[episode.number]] -= 1
            else:
                episodes.append(episode)
        if episodes:
            new_units.append(Unit(unit.source, episodes))
    return new_units
