"""Opening a folder for recording: lock it, recover it, and check that it takes what is to come."""

import warnings

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.rlds.writer import check_identity, check_split
from rlds_bridge.storage.files import PathLike
from rlds_logger.errors import RecordingError
from rlds_logger.recovery import dataset_folder, recover_store, set_aside
from rlds_logger.store import Store


def open_store(
    log_dir: PathLike, name: str | None, version: str, split: str, rate: float | None, *, take_over: bool
) -> Store:
    """With `take_over`, a dataset of another name moves into a subfolder instead of being an error."""
    check_identity(name or "unnamed", version)
    check_split(split)
    if rate is not None and (not 0 < rate < float("inf")):
        raise ConfigError(f"The rate is in steps per second, above 0; found {rate!r}.")
    path = dataset_folder(log_dir)
    try:
        store = Store(path)
        try:
            _prepare(store, name, split, rate, take_over)
        except BaseException:
            store.close()
            raise
    except OSError as error:
        raise RecordingError(
            f"{path} cannot be written ({error}). Check the permissions and the free space."
        ) from error
    return store


def _prepare(store: Store, name: str | None, split: str, rate: float | None, take_over: bool) -> None:
    if report := recover_store(store):
        warnings.warn(f"{store.path}: {report}", stacklevel=4)
    if store.info and name not in (None, stored := store.info["name"]):
        if not take_over:
            raise ConfigError(
                f"{store.path} holds the dataset {stored!r}, not {name!r}. Use that name or another folder."
            )
        warnings.warn(f"{store.path} held the dataset {stored!r}, which is now in {set_aside(store)}.", stacklevel=4)
    if not store.can_grow(split):
        raise ConfigError(
            f"The shard names of {store.path} state their total, so none can be added. Record into another folder."
        )
    if None not in (rate, store.notes.rate) and rate != store.notes.rate:
        raise ConfigError(
            f"{store.path} was recorded at {store.notes.rate} Hz, not {rate}. Use that rate or another folder."
        )
