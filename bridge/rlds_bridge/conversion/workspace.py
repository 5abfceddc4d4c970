"""DST.partial: where a conversion lives until it is whole, and from where it resumes."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from rlds_bridge.errors import ConfigError, require
from rlds_bridge.storage.files import read_json, sync_folder, write_json

VERSION = 1
PROVENANCE = "meta/rlds_bridge.json"


class Workspace:
    def __init__(self, target: Path, source: Path, key: str, overwrite: bool) -> None:
        require(
            not (source.is_relative_to(target) or target.is_relative_to(source)),
            f"{target} and the source {source} lie one inside the other. Choose a folder beside it.",
        )
        self.target, self._key, self._overwrite = target, key, overwrite
        self.folder = target.with_name(f"{target.name}.partial")
        self.draft = self.folder / "draft"
        self._marker = self.folder / "conversion.json"

    def unit(self, number: int) -> Path:
        return self.folder / "units" / f"{number}.zip"

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """The workspace is removed if the block succeeds, and kept for resuming if it does not."""
        self._check_target()
        strays = {path.name for path in self.folder.glob("[!.]*")} - {"lock"}
        require(self._marker.exists() or not strays, f"{self.folder} is in the way, and is not ours. Move it.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ConfigError(f"Another conversion is writing {self.target}. Wait for it, or stop it.") from None
        with lock:
            self._resume_or_start()
            yield
            self._clear()
            shutil.rmtree(self.folder)

    def publish(self) -> None:
        self._check_target()
        if self.target.exists() and any(self.target.iterdir()):
            os.rename(self.target, self.folder / "replaced")
        os.rename(self.draft, self.target)
        sync_folder(self.target.parent)

    def _check_target(self) -> None:
        if not self.target.exists() or (self.target.is_dir() and not any(self.target.iterdir())):
            return
        require(
            (self.target / "meta/info.json").exists(),
            f"{self.target} exists and is not a LeRobot dataset, so it is never replaced. Choose another folder.",
        )
        # A kill between publishing and tidying up leaves this conversion's own output there.
        provenance = self.target / PROVENANCE
        is_own = self._marker.exists() and provenance.exists() and read_json(provenance).get("key") == self._key
        require(
            self._overwrite or is_own,
            f"{self.target} exists. Pass --overwrite to replace it, or choose another folder.",
        )

    def _resume_or_start(self) -> None:
        expected = {"version": VERSION, "key": self._key}
        if self._marker.exists() and read_json(self._marker) != expected:
            require(
                self._overwrite or not any(self.folder.glob("units/*.zip")),
                f"{self.folder} holds an unfinished conversion with other options or data. Repeat that command to "
                "resume it, or pass --overwrite to start again.",
            )
            self._clear()
        write_json(self._marker, expected)
        for name in ("draft", "replaced"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.unit(0).parent.mkdir(exist_ok=True)
        self.draft.mkdir()

    def _clear(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
