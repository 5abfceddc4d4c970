"""DST.partial: where a new dataset lives until it is whole, and from where a conversion resumes."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.storage.files import Location, PathLike, local_path, read_json
from rlds_bridge.storage.janitor import Janitor
from rlds_bridge.storage.writing import sync_folder, write_json

VERSION = 1
PROVENANCE = "meta/rlds_bridge.json"
_LOCK_SECONDS = 2  # a killed merge's janitor may still be at work


class Staging:
    """Work with a `key` is kept after a failure, to be resumed. Work without one is removed, even after a kill."""

    def __init__(
        self, target: PathLike, is_rlds: bool, sources: Iterable[Location], key: str | None, overwrite: bool
    ) -> None:
        self.target = local_path(target).resolve()
        self._key = key
        self._overwrite = overwrite
        self.folder = self.target.with_name(f"{self.target.name}.partial")
        for source in (path.resolve() for path in sources if isinstance(path, Path)):
            if any(map(source.is_relative_to, (self.target, self.folder))) or self.target.is_relative_to(source):
                raise ConfigError(
                    f"{self.target} and the source {source} lie one inside the other. Choose a folder beside it."
                )
        self._kind, self._sign = ("an RLDS", "dataset_info.json") if is_rlds else ("a LeRobot", "meta/info.json")
        self.draft = self.folder / "draft"
        self._marker = self.folder / "conversion.json"

    def unit(self, number: int) -> Path:
        return self.folder / "units" / f"{number}.zip"

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self._check_target()
        with self._locked() as lock, contextlib.ExitStack() as stack:
            self._check_earlier_work()
            if self._key is None:
                stack.callback(Janitor(self.folder, self.target, lock).sweep)
            self._prepare()
            yield
            self._clear()
            shutil.rmtree(self.folder)

    def describe(self, about: Mapping[str, Any]) -> None:
        """Keep with the dataset how it was made."""
        (self.draft / PROVENANCE).parent.mkdir(exist_ok=True)
        write_json(self.draft / PROVENANCE, {"version": VERSION, "key": self._key, **about})

    def publish(self) -> None:
        self._check_target()
        if self.target.exists() and any(self.target.iterdir()):
            os.rename(self.target, self.folder / "replaced")
        os.rename(self.draft, self.target)
        sync_folder(self.target.parent)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        deadline = time.monotonic() + _LOCK_SECONDS
        path = self.folder / "lock"
        while time.monotonic() < deadline:
            with contextlib.ExitStack() as stack:
                try:
                    self.folder.mkdir(parents=True, exist_ok=True)
                    strays = {item.name for item in self.folder.glob("[!.]*")} - {"lock"}
                    if not path.exists() and strays:
                        raise ConfigError(f"{self.folder} is in the way, and is not ours. Move it.")
                    file = stack.enter_context(path.open("a"))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.stat()  # it may have been swept away meanwhile
                except (BlockingIOError, FileNotFoundError):
                    time.sleep(0.05)
                    continue
                yield file.fileno()
                return
        raise ConfigError(f"Another conversion or merge is writing {self.target}. Wait for it, or stop it.")

    def _check_target(self) -> None:
        if not self.target.exists() or (self.target.is_dir() and not any(self.target.iterdir())):
            return
        if not (self.target / self._sign).exists():
            raise ConfigError(
                f"{self.target} exists and is not {self._kind} dataset, so it is never replaced. Choose another folder."
            )
        if not (self.target / PROVENANCE).exists() and (self.target / "recording.json").exists():
            raise ConfigError(f"{self.target} holds a recording, so it is never replaced. Choose another folder.")
        # A kill between publishing and tidying up leaves this conversion's own output there.
        provenance = self.target / PROVENANCE
        is_own = (
            self._key
            and self._marker.exists()
            and provenance.exists()
            and read_json(provenance).get("key") == self._key
        )
        if not (self._overwrite or is_own):
            raise ConfigError(f"{self.target} exists. Pass --overwrite to replace it, or choose another folder.")

    def _check_earlier_work(self) -> None:
        strays = {path.name for path in self.folder.glob("[!.]*")} - {"lock", "units", "draft", "replaced"}
        if not self._marker.exists() and strays:
            raise ConfigError(f"{self.folder} is in the way, and is not ours. Move it.")
        if self._marker.exists() and read_json(self._marker) != {"version": VERSION, "key": self._key}:
            if not self._overwrite and any(self.folder.glob("units/*.zip")):
                raise ConfigError(
                    f"{self.folder} holds an unfinished conversion with other options or data. Repeat that command to "
                    "resume it, or pass --overwrite to start again."
                )
            self._clear()

    def _prepare(self) -> None:
        write_json(self._marker, {"version": VERSION, "key": self._key})
        for name in ("draft", "replaced"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.unit(0).parent.mkdir(exist_ok=True)
        self.draft.mkdir()

    def _clear(self) -> None:
        for path in self.folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
