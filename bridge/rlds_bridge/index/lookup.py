"""Whether a dataset has an index already, so that using it reads none of the shards."""

from rlds_bridge.formats.policy import BadDataPolicy
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.index import published
from rlds_bridge.index.cache import IndexCache
from rlds_bridge.index.columns import Columns


def has_index(reader: DatasetReader, columns: Columns, policy: BadDataPolicy) -> bool:
    """Whether the cache has this index, or it is published."""
    if IndexCache(reader, columns.fingerprint().digest, policy).current():
        return True
    return published.exists(reader, columns, policy)
