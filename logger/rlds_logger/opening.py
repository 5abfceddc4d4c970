"""Opening a folder for recording: lock it, recover it, and check that it takes what is to come."""

import itertools
import math
from pathlib import Path

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.formats.rlds import features
from rlds_bridge.formats.rlds.reader import INFO_NAME
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME
from rlds_bridge.formats.rlds.writer import check_identity, check_split
from rlds_bridge.storage.files import PathLike
from rlds_bridge.storage.writing import copy_file, sync_folder
from rlds_logger.errors import RecordingError
from rlds_logger.recovery import dataset_folder, recover_store
from rlds_logger.store import RecordingStore, check_room, remove_durably

DEFAULT_NAME = "recording"


def open_store(
    log_dir: PathLike, name: str | None, version: str, split: str, rate: float | None, *, move_other_dataset: bool
) -> RecordingStore:
    """The locked and recovered folder for an `EpisodeLogger` with these arguments."""
    check_identity(name or DEFAULT_NAME, version)
    check_split(split)
    if rate is not None and not 0 < rate < math.inf:
        raise ConfigError(f"The rate is in steps per second, above 0; found {rate!r}.")
    path = dataset_folder(log_dir)
    try:
        store = RecordingStore(path)
        try:
            _prepare(store, name, split, rate, move_other_dataset)
        except BaseException:
            store.close()
            raise
    except OSError as error:
        raise RecordingError(
            f"{path} cannot be written ({error}). Check the permissions and the free space."
        ) from error
    return store


def _prepare(store: RecordingStore, name: str | None, split: str, rate: float | None, move_other_dataset: bool) -> None:
    if report := recover_store(store):
        warn(f"{store.path}: {report}", stacklevel=4)
    stored_name = store.name
    if store.has_dataset and name not in (None, stored_name):
        if not move_other_dataset:
            raise ConfigError(
                f"{store.path} holds the dataset {stored_name!r}, not {name!r}. Use that name or another folder."
            )
        subfolder = _move_to_subfolder(store)
        warn(f"{store.path} held the dataset {stored_name!r}, which is now in {subfolder}.", stacklevel=4)
    if not store.can_grow(split):
        raise ConfigError(
            f"The shard names of {store.path} state their total, so none can be added. Record into another folder."
        )
    check_room(store.path, len(store.shard_lengths(split)))
    stored_rate = store.recording_info.rate
    if rate is not None and stored_rate is not None and rate != stored_rate:
        raise ConfigError(
            f"{store.path} was recorded at {stored_rate} Hz, not {rate}. Use that rate or another folder."
        )


def _move_to_subfolder(store: RecordingStore) -> Path:
    """Move the folder's dataset into a new subfolder, so that another can take its place."""
    files = [Path(str(shard.path)) for shard in open_checked(store.path).shards]
    files += [store.path / name for name in (features.FILE_NAME, RECORDING_INFO_NAME, "metadata.json", INFO_NAME)]
    files = [path for path in files if path.exists()]
    candidates = (store.path / f"previous_{store.name}_{number}" for number in itertools.count(1))
    subfolder = next(folder for folder in candidates if not folder.exists())
    subfolder.mkdir()
    sync_folder(store.path)
    # The copy is whole before the original stops being a dataset.
    for path in files:
        copy_file(path, subfolder)
    for path in reversed(files):
        remove_durably(path)
    store.reload()
    return subfolder
