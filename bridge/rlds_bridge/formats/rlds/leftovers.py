"""The files and fields of an RLDS dataset that its reader passes over."""

from rlds_bridge.formats.leftovers import other_files
from rlds_bridge.formats.provenance import PROVENANCE
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.rlds import features
from rlds_bridge.formats.rlds.reader import INFO_NAME
from rlds_bridge.formats.rlds.recording_info import RECORDING_INFO_NAME
from rlds_bridge.storage.files import read_json, status

_INFO_KEYS = ("name", "version", "fileFormat", "splits")


def leftovers(reader: DatasetReader) -> list[str]:
    """Their names, for a note."""
    shards = {shard.path.name for own in reader.splits.values() for shard in own}
    files = other_files(reader.path, {INFO_NAME, features.FILE_NAME, RECORDING_INFO_NAME, *shards})
    if "meta" in files and status(reader.path / PROVENANCE):
        files.remove("meta")
        files += other_files(reader.path, (), "meta")
    info = read_json(reader.path / INFO_NAME)
    return [*files, *(f"{key} in {INFO_NAME}" for key, value in info.items() if value and key not in _INFO_KEYS)]
