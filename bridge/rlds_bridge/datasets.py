"""Opening a dataset by its path."""

from rlds_bridge.rlds.folder import open_folder
from rlds_bridge.rlds.reader import RldsDataset
from rlds_bridge.storage.files import PathLike


def open_dataset(path: PathLike, split: str = "train", *, skip_bad: bool = False) -> RldsDataset:
    """A sequence of `Episode`, which also has `.name`, `.schema` and `.skipped`.

    `path` is a dataset's folder or one of its version folders. `split` is a TFDS expression such as
    "train[:95%]", "train+val" or "all". A missing shard is refused here and a damaged record when it is
    read, with a `DataError`. `skip_bad` instead reads everything now and leaves out what is damaged.
    """
    return RldsDataset(open_folder(path), split, skip_bad)
