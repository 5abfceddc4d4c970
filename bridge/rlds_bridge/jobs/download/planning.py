"""What is to be fetched of each dataset, and whether it fits. Only metadata is read, and nothing is written."""

import pkgutil
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.core.text import warn
from rlds_bridge.formats import registry
from rlds_bridge.formats.provenance import ColourOrder, DownloadRecord, read_download_record
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.transfer import FolderTransfer, Part, Transfer
from rlds_bridge.jobs.download.folder import DownloadFolder
from rlds_bridge.jobs.download.origins import Origin, destination_of
from rlds_bridge.jobs.download.resizing import Resize
from rlds_bridge.recipes.catalogue import Variant, colour_order, entry_of, publication_of
from rlds_bridge.recipes.publications import size_text
from rlds_bridge.storage.cache import digest
from rlds_bridge.storage.files import Location, read_json
from rlds_bridge.storage.pinned import PinnedFile
from rlds_bridge.storage.remote import prefetch_stats
from rlds_bridge.storage.streaming import listed_checksum

_RLDS_TRANSFER = "rlds_bridge.formats.rlds.transfer:RldsTransfer"
_MARGIN = 1.02


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `download`."""

    name: str
    data_dir: Path
    mirror: Location | None
    episodes: int | None
    resize: int | None
    variant: Variant
    overwrite: bool

    @property
    def command(self) -> str:
        """The same request on the command line."""
        words = ["rlds-bridge", "download", self.name, str(self.data_dir)]
        options = {"--from": self.mirror, "--episodes": self.episodes, "--resize": self.resize}
        words += [word for flag, value in options.items() if value is not None for word in (flag, str(value))]
        words += ["--variant", self.variant] if self.variant != "octo" else []
        words += ["--overwrite"] if self.overwrite else []
        return shlex.join(words)


@dataclass(frozen=True)
class DatasetPlan:
    """The download of one dataset."""

    name: str
    reader: DatasetReader
    folder: DownloadFolder
    transfer: Transfer | None
    """None for some episodes of a format whose files hold too many to be fetched whole. Those are copied by a job."""
    notes: Sequence[str]

    @property
    def parts(self) -> Sequence[Part]:
        return self.transfer.parts if self.transfer else ()

    def pending(self) -> list[Part]:
        finished = self.folder.finished(self.parts)
        return [part for part in self.parts if part.name not in finished]

    def pending_bytes(self) -> int:
        """About how much is still to be fetched."""
        if self.transfer or self.folder.is_complete(()):
            return sum(part.fetched_bytes for part in self.pending())
        files = {file for shard in self.reader.shards for file in shard.files()}
        share = min(1, len(self.reader.splits) * (self.folder.request.episodes or 0) / self.reader.episode_count)
        return int(share * sum(file.size for file in files))


def plan_dataset(origin: Origin, request: Request) -> DatasetPlan:
    """Open a dataset, and check all that its metadata can tell."""
    reader = registry.open_reader(origin.folder)
    if not reader.episode_count:
        raise DataError(f"{reader.path} has no episodes. Check the name and --from.")
    family = registry.family_at(reader.path)
    marker = registry.FORMATS[family].marker
    description = read_json(reader.path / marker)
    order = colour_order(reader, entry_of(reader))
    earlier = read_download_record(reader.path)
    changes = list(earlier.changes) if earlier else []
    if request.episodes is not None:
        changes.append(f"Only the first {request.episodes} episodes of each split are taken.")
    transfer: Transfer | None
    if family == "rlds":
        resize = None if request.resize is None else _resize(origin.name, reader, request.resize, order)
        transfer = pkgutil.resolve_name(_RLDS_TRANSFER)(reader, request.episodes, resize)
        if resize:
            changes += resize.changes
            order |= dict.fromkeys(resize.bgr & resize.specs.keys(), "rgb")
        version = _version(description)
    elif request.resize is not None:
        raise ConfigError(f"--resize is for RLDS, and {reader.path} is {reader.format}. The loader resizes its video.")
    else:
        transfer = _whole_folder(reader, marker) if request.episodes is None else None
        version = None
    if transfer:
        _check_present(reader, transfer.parts)
    else:
        reader.prefetch_stats()
    files = _source_files(reader, transfer)
    listed = [(name, checksum) for name in files if (checksum := listed_checksum(files[name].path))]
    record = DownloadRecord(
        command=request.command,
        source=str(reader.path),
        content=digest([description, [[name, file.size] for name, file in files.items()]]),
        checksums=digest([[name, own.digest.hex()] for name, own in listed]) if listed else None,
        episodes=request.episodes,
        resize=request.resize,
        changes=changes,
        colour_order=order,
    )
    destination = destination_of(request.data_dir, origin.name, reader.path, version)
    _check_apart(reader.path, destination)
    if blocker := next((path for path in destination.parents if path.is_file()), None):
        raise ConfigError(f"{blocker} is a file, and the download needs a folder there. Choose another DST.")
    plan = DatasetPlan(
        name=origin.name,
        reader=reader,
        folder=DownloadFolder(
            destination.resolve() if destination.is_symlink() else destination, record, marker, request.overwrite
        ),
        transfer=transfer,
        notes=[*filter(None, [origin.note]), *changes],
    )
    plan.folder.check(plan.parts)
    return plan


def _source_files(reader: DatasetReader, transfer: Transfer | None) -> dict[str, PinnedFile]:
    """The files that the download is made from, sorted by name."""
    if transfer:
        files = {part.name: part.source for part in transfer.parts}
    else:
        files = {str(file).removeprefix(str(reader.path)): file for shard in reader.shards for file in shard.files()}
    return dict(sorted(files.items()))


def free_bytes(folder: Path) -> int:
    """The room on the disk of a folder that need not exist yet."""
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def check_space(plans: Sequence[DatasetPlan], request: Request) -> None:
    """Raise unless all that is still to be written fits."""
    free = free_bytes(request.data_dir)
    needed = _MARGIN * sum(plan.pending_bytes() for plan in plans)
    if needed > free and request.resize is not None:  # only then is it worth trying some episodes
        needed = _MARGIN * sum(plan.pending_bytes() * _growth(plan) for plan in plans)
    if needed > free:
        smaller = "--episodes" if request.resize else "--episodes or --resize"
        raise ConfigError(
            f"{request.name} needs about {size_text(needed)} in {request.data_dir}, and {size_text(free)} is free. "
            f"Make room, choose another folder, or take less with {smaller}."
        )


def _growth(plan: DatasetPlan) -> float:
    pending = plan.pending()
    return pending[0].growth() if pending else 0.0


def _resize(name: str, reader: DatasetReader, side: int, order: ColourOrder) -> Resize:
    entry = entry_of(reader)
    publication = publication_of(entry.name if entry else name)
    keep = entry.keep if entry and publication and publication.prepared_without_failures else None
    return Resize.of(reader.schema, side, frozenset(key for key in order if order[key] == "bgr"), keep)


def _version(description: dict[str, object]) -> str:
    """The version in dataset_info.json, if it is fit to be a folder's name."""
    version = str(description.get("version"))
    numbers = version.split(".")
    return version if len(numbers) == 3 and all(number.isdigit() for number in numbers) else "1.0.0"


def _check_present(reader: DatasetReader, parts: Sequence[Part]) -> None:
    prefetch_stats(part.source.path for part in parts)
    missing = [str(part.source) for part in parts if part.source.status is None]
    if missing:
        raise DataError(
            f"{reader.path} is itself partial: {len(missing)} of its files are missing, such as {missing[0]}. "
            "Name a whole copy with --from, or take only its first --episodes."
        )


def _whole_folder(reader: DatasetReader, marker: str) -> FolderTransfer:
    transfer = FolderTransfer(reader.path)
    if marker not in {part.name for part in transfer.parts}:
        raise ConfigError(f"The files of {reader.path} cannot be listed. Name another copy, or pass --episodes.")
    listed = {str(part.source) for part in transfer.parts}
    if missing := sorted({str(file) for shard in reader.shards for file in shard.files()} - listed):
        warn(f"The source lacks {len(missing)} files that its metadata names, such as {missing[0]}.", stacklevel=2)
    return transfer


def _check_apart(source: Location, destination: Path) -> None:
    if isinstance(source, Path):
        folders = [source.resolve(), destination.resolve()]
        if folders[0].is_relative_to(folders[1]) or folders[1].is_relative_to(folders[0]):
            raise ConfigError(f"{destination} and the source {source} lie one inside the other. Choose another DST.")
