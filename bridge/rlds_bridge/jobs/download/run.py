"""The function `download`, which takes its steps in order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from rlds_bridge.core.errors import BridgeError, ConfigError, DataError, choices
from rlds_bridge.core.text import warn
from rlds_bridge.formats import registry
from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.provenance import named_folder
from rlds_bridge.formats.writer import FileLimits, WriteOptions
from rlds_bridge.index.build import load_index
from rlds_bridge.index.columns import recipe_columns
from rlds_bridge.jobs.download.fetching import fetch
from rlds_bridge.jobs.download.origins import Wanted, find_dataset, find_repository, is_repository, wanted_datasets
from rlds_bridge.jobs.download.planning import DatasetPlan, Request, check_space, free_bytes, plan_dataset
from rlds_bridge.jobs.engine import run_job
from rlds_bridge.jobs.job import ChangeOptions, Job, Selection, worker_count
from rlds_bridge.jobs.merge import plan_merge
from rlds_bridge.recipes.catalogue import VARIANTS, Variant, resolve_alias
from rlds_bridge.recipes.infer import default_recipe
from rlds_bridge.recipes.publications import size_text
from rlds_bridge.storage.files import PathLike, local_path, location

_Item = TypeVar("_Item")
_LARGEST_SIDE = 4096


@dataclass
class DownloadReport:
    """What `download` did.

    Attributes:
        plan: Lines on each dataset's address, version, inner name and size, and on the free space.
        paths: The folder of each dataset, by its name. Empty after a dry run.
        episodes: The number of episodes in each dataset, by its name.
        notes: What was left out or changed.
    """

    plan: str
    paths: dict[str, Path] = field(default_factory=dict)
    episodes: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def download(
    name: str,
    destination: PathLike,
    *,
    source: PathLike | None = None,
    episodes: int | None = None,
    resize: int | None = None,
    variant: Variant = "octo",
    index: bool = True,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> DownloadReport:
    """Fetch public datasets into a `data_dir`. After an interruption, the same call resumes.

    Args:
        name: A dataset of the catalogue, perhaps as "name:1.0.0", a mix, or a Hub repository as "owner/name".
        destination: A local folder, which becomes the `data_dir`. Nothing in it that is not ours is ever deleted.
        source: A folder or URL that holds the datasets' folders, in place of their public addresses.
        episodes: Take only this many episodes, from the start of each split.
        resize: Store cameras as RGB JPEGs with this side. 256 makes the copy that Octo pretrains on. RLDS only.
        variant: Whose mix a name means, and whose recipes the index is built for.
        index: Whether to build each dataset's index, for its default recipe.
        overwrite: Replace an earlier download that had other options, once the new one is whole.
        dry_run: Only make the plan. For the catalogue's own addresses that opens no connection.
        workers: The number of cores to resize on. By default all.
        ray: The address of a Ray cluster to work on. Its nodes must see `destination` at the same path.
    """
    _check_options(episodes, resize, variant)
    cores = worker_count(workers)
    mirror = None if source is None else location(source)
    request = Request(
        name=name,
        data_dir=local_path(destination),
        mirror=mirror,
        episodes=episodes,
        resize=resize,
        variant=variant,
        overwrite=overwrite,
    )
    if is_repository(name):
        plans = _plan_all(find_repository(name, mirror), lambda origin: plan_dataset(origin, request))
    else:
        wanted = wanted_datasets(name, variant, mirror is not None)
        if dry_run and mirror is None:
            return DownloadReport("\n".join(_catalogue_lines(wanted, request)))
        plans = _plan_all(wanted, lambda own: plan_dataset(find_dataset(own, mirror), request))
    report = DownloadReport("\n".join(_plan_lines(plans, request)))
    if dry_run:
        return report
    check_space(plans, request)
    for plan in plans:
        report.notes += [f"{plan.name}: {note}" for note in [*plan.notes, *_download_one(plan, cores, ray)]]
        _warn_if_hidden(plan.folder.destination)
        report.paths[plan.name] = plan.folder.destination
        report.episodes[plan.name] = registry.open_reader(plan.folder.destination).episode_count
        if index:
            _build_index(plan.folder.destination, variant, ray)
    return report


def _check_options(episodes: int | None, resize: int | None, variant: str) -> None:
    if episodes is not None and not (isinstance(episodes, int) and episodes >= 1):
        raise ConfigError(f"episodes is a whole number, 1 or more; found {episodes!r}.")
    if resize is not None and not (isinstance(resize, int) and 1 <= resize <= _LARGEST_SIDE):
        raise ConfigError(f"resize is one side in pixels, from 1 to {_LARGEST_SIDE}; found {resize!r}.")
    if variant not in VARIANTS:
        raise ConfigError(f"There is no variant {variant!r}. {choices(variant, VARIANTS)}")


def _plan_all(items: Sequence[_Item], plan: Callable[[_Item], DatasetPlan]) -> list[DatasetPlan]:
    """Every dataset's plan. One error names all faults, before hours go into the first dataset."""
    plans = []
    errors: list[BridgeError] = []
    for item in items:
        try:
            plans.append(plan(item))
        except (ConfigError, DataError) as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else ConfigError("\n".join(dict.fromkeys(map(str, errors))))
    destinations = [own.folder.destination for own in plans]
    if shared := next((path for path in destinations if destinations.count(path) > 1), None):
        raise ConfigError(f"Two datasets would both become {shared}. Download each by its name, with --from.")
    return plans


def _download_one(plan: DatasetPlan, workers: int, ray: str | None) -> list[str]:
    """Fetch what is missing of one dataset, and give the notes that arose."""
    folder = plan.folder
    if folder.is_complete(plan.parts) and not folder.staging.exists():
        return []
    notes = []
    with folder.staged():
        if folder.is_complete(plan.parts):
            return []
        if plan.transfer is None:
            notes = _copy_first_episodes(plan, workers)
        else:
            resizes = folder.request.resize is not None
            fetch(plan.pending(), folder.draft, f"Downloading {plan.name}", resizes=resizes, workers=workers, ray=ray)
            plan.transfer.describe(folder.draft, folder.finished(plan.parts))
        folder.publish()
    return notes


def _copy_first_episodes(plan: DatasetPlan, workers: int) -> list[str]:
    reader = plan.reader
    first = [number for span in reader.spans.values() for number in span[: plan.folder.request.episodes]]
    format = reader.format if reader.format in registry.writable_formats() else None
    job = Job(
        sources=[str(reader.path)],
        exclude=None,
        skip_bad=False,
        selection=Selection(episodes=frozenset(first)),
        changes=ChangeOptions({}),
        target=WriteOptions(plan.folder.draft.resolve(), format, None, FileLimits(), workers),
        overwrite=True,
    )
    return run_job(job, plan_merge).notes


def _build_index(path: Path, variant: Variant, ray: str | None) -> None:
    """A dataset that its default recipe does not fit is still worth having, and so are the rest of its mix."""
    try:
        reader = registry.open_checked(path)
        load_index(reader, recipe_columns(reader, default_recipe(reader, variant)), BadDataPolicy(), ray=ray)
    except (ConfigError, DataError) as error:
        fix = " To fetch a file again, delete it and repeat the download." if isinstance(error, DataError) else ""
        warn(f"{path} is downloaded, but has no index: {error}{fix}", stacklevel=3)


def _warn_if_hidden(destination: Path) -> None:
    """A dataset's name alone means its newest version."""
    folder = named_folder(destination)
    with contextlib.suppress(DataError):
        if (opened := registry.open_reader(resolve_alias(str(folder))).path) != destination:
            warn(f"{folder} means {opened}, and not the version that was downloaded. Name {destination}.", stacklevel=3)


def _catalogue_lines(wanted: Sequence[Wanted], request: Request) -> Iterator[str]:
    sizes = []
    for own in wanted:
        publication = own.publication
        assert publication is not None
        version = own.version or publication.version
        is_listed = version == publication.version
        size = publication.size if is_listed else None
        inner_name = next(iter(publication.inner_names), publication.folder) if is_listed else "unknown"
        sizes.append(size)
        yield f"{own.name}: {size_text(size)}, version {version}, inner name {inner_name}"
        yield f"  {publication.root}/{publication.folder}/{version} -> {request.data_dir / own.name / version}"
    unknown = f", and {sizes.count(None)} of unknown size" if None in sizes else ""
    yield f"Published: {size_text(sum(filter(None, sizes)))}{unknown}. Free: {size_text(free_bytes(request.data_dir))}."
    if request.episodes or request.resize:
        yield "Those are the sizes before --episodes and --resize."


def _plan_lines(plans: Sequence[DatasetPlan], request: Request) -> Iterator[str]:
    sizes = [plan.pending_bytes() for plan in plans]
    for plan, size in zip(plans, sizes, strict=True):
        reader = plan.reader
        yield f"{plan.name}: {size_text(size)} to fetch, of {reader.episode_count} episodes, inner name {reader.name}"
        yield f"  {reader.path} -> {plan.folder.destination}"
        yield from (f"  {note}" for note in plan.notes)
    yield f"To fetch: {size_text(sum(sizes))}. Free: {size_text(free_bytes(request.data_dir))}."
