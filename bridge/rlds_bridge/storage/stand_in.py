"""A folder of hard links that takes another's place, in one step, while that one is rearranged.

Every program then finds a whole dataset at the path. The real folder comes back afterwards, so a shell that is in it,
a container that has mounted it and its permissions are all as they were.
"""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from rlds_bridge.storage.trees import files_under, make_folders, sync_folders
from rlds_bridge.storage.writing import sync_folder

_MARK = ".rlds-bridge-stand-in"  # the file that tells the stand-in from the real folder
_CURRENT_FOLDER = -100  # Linux's AT_FDCWD
_SWAP = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


def aside(root: Path) -> Path:
    """Where the one of the two folders is that is not at `root`."""
    return root.with_name(f".{root.name}.aside")


def is_stand_in(folder: Path) -> bool:
    return (folder / _MARK).exists()


def put_in_place(root: Path, files: Mapping[str, str]) -> bool:
    """Show at `root` these files, by name and present path. False if the disk cannot, and nothing has changed."""
    folder = aside(root)
    try:
        folder.mkdir()
        (folder / _MARK).touch()
        make_folders(folder, files)
        for name, path in files.items():
            os.link(path, f"{folder}/{name}", follow_symlinks=False)
        sync_folders(folder, files)
        _exchange(root, folder)
    except OSError:
        remove(root)
        return False
    sync_folder(root.parent)
    return True


def take_away(root: Path) -> None:
    """Bring the real folder back, with whatever was saved in the stand-in meanwhile."""
    real = aside(root)
    if not real.exists():  # the stand-in was copied or moved here, and is all there is
        (root / _MARK).unlink()
        return
    for name in files_under(root, skip=[_MARK]):
        target = f"{real}/{name}"
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.lstat(f"{root}/{name}"), os.lstat(target)):
                continue
            os.unlink(target)
        make_folders(real, [name])
        os.link(f"{root}/{name}", target, follow_symlinks=False)
    _exchange(root, real)
    sync_folder(root.parent)
    remove(root)


def remove(root: Path) -> None:
    """Remove a stand-in that is not in use."""
    folder = aside(root)
    if is_stand_in(folder):
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry)
            elif entry.name != _MARK:
                os.unlink(entry)
        (folder / _MARK).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


def _exchange(one: Path, other: Path) -> None:
    """Swap two folders' names at once. Python has no call for this."""
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_CURRENT_FOLDER, bytes(one), _CURRENT_FOLDER, bytes(other), _SWAP)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(one), bytes(other), _SWAP)
    else:
        raise OSError("This system cannot swap two folders.")
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(one))
