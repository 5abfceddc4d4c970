"""Folders of files, which are named by their `a/b/c` paths within the folder."""

import contextlib
import os
import posixpath
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from rlds_bridge.storage.writing import sync_folder, sync_path


def files_under(root: Path, skip: Collection[str] = ()) -> list[str]:
    """Every file and symbolic link under a folder, hidden ones too. `skip` names entries of the folder itself."""
    names = []
    with os.scandir(root) as entries:
        for entry in entries:
            if entry.name in skip:
                continue
            if entry.is_dir(follow_symlinks=False):
                names += [f"{entry.name}/{name}" for name in files_under(Path(entry.path))]
            else:
                names.append(entry.name)
    return sorted(names)


def folders_of(names: Iterable[str]) -> list[str]:
    """The folders that hold these files, each after its parent. "" is the top one."""
    folders = {""}
    for name in names:
        while (name := posixpath.dirname(name)) not in folders:
            folders.add(name)
    return sorted(folders)


def make_folders(root: Path, names: Iterable[str]) -> None:
    """Make the folders that these files will need."""
    for folder in folders_of(names):
        (root / folder).mkdir(parents=True, exist_ok=True)


def sync_folders(root: Path, names: Iterable[str]) -> None:
    """Make these files' names survive a power cut."""
    for folder in folders_of(names):
        if (root / folder).exists():
            sync_folder(root / folder)


def remove_empty_folders(root: Path, names: Iterable[str]) -> None:
    """Remove the folders below `root` that held these files, and hold nothing now."""
    for folder in reversed(folders_of(names)[1:]):
        with contextlib.suppress(OSError):
            (root / folder).rmdir()


def share_file(source: Path | str, target: Path | str) -> None:
    """Give a file that will never change a second name. Where the disk has no hard links, it is copied."""
    try:
        os.link(source, target)
    except (FileNotFoundError, FileExistsError):
        raise
    except OSError:
        duplicate_file(source, target)


def duplicate_file(source: Path | str, target: Path | str) -> None:
    """Copy a file so that the copy survives a power cut."""
    shutil.copyfile(source, target)
    sync_path(Path(target))
