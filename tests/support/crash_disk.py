"""Watches every write, sync, rename and removal under a folder, and tells what a crash there would leave."""

import contextlib
import errno
import os
import threading
from pathlib import Path
from unittest import mock


class Disk:
    """`crashed(kind, files)` is called before each operation. Operation number `fail_at` raises instead."""

    def __init__(self, root, crashed=None, fail_at=None):
        self.root, self.crashed, self.fail_at, self.count = root, crashed, fail_at, 0
        self.lock, self.handles = threading.RLock(), {}
        self.synced_names = {folder: self.names(folder) for folder in self.folders()}
        self.synced_data = {inode: self.data(inode) for inode in self.handles}

    def __enter__(self):
        self.patches = contextlib.ExitStack()
        for name in ("write", "fsync", "rename", "replace", "unlink"):
            self.patches.enter_context(mock.patch.object(os, name, self.watched(name, getattr(os, name))))
        return self

    def __exit__(self, *_):
        self.patches.close()
        self.report()
        for handle in self.handles.values():
            os.close(handle)

    def watched(self, name, real):
        def operation(target, *arguments, **keywords):
            path = Path(os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else target)
            if not path.is_relative_to(self.root) or path.name == "lock":
                return real(target, *arguments, **keywords)
            with self.lock:
                self.report()
                self.count += 1
                if name == "write":  # half of it lands first, and the caller must see to the rest
                    written = real(target, arguments[0][: max(200, len(arguments[0]) // 2)])
                if self.count == self.fail_at:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if name == "write":
                    return written
                if name != "fsync":
                    return real(target, *arguments, **keywords)
                if path.is_dir():
                    self.synced_names[path] = self.names(path)
                elif (inode := os.fstat(target).st_ino) in self.names(path.parent).values():
                    self.synced_data[inode] = self.data(inode)

        return operation

    def report(self):
        if self.crashed is None:
            return
        now = {folder: self.names(folder) for folder in self.folders()}

        def image(names, data):
            return {
                (folder / name).relative_to(self.root): data(inode)
                for folder in names
                for name, inode in names[folder].items()
            }

        self.crashed("kill", image(now, self.data))
        # A disk may have kept any folder's changes without the files' contents, or without the other folders'.
        for names in (now, self.synced_names, *({**self.synced_names, folder: now[folder]} for folder in now)):
            self.crashed("power cut", image(names, lambda inode: self.synced_data.get(inode, b"")))

    def folders(self):
        return [Path(folder) for folder, _, _ in os.walk(self.root)]

    def names(self, folder):
        found = {}
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(folder):
                if entry.is_file() and entry.name != "lock":
                    if entry.inode() not in self.handles:  # held open, so that the number is not reused
                        self.handles[entry.inode()] = os.open(entry.path, os.O_RDONLY)
                    found[entry.name] = entry.inode()
        return found

    def data(self, inode):
        return os.pread(self.handles[inode], 1 << 20, 0)


def lay_out(folder, files):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
