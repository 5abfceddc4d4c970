"""Files in object stores and on web servers, through fsspec, with retries."""

import functools
import os
import random
import time
import urllib.parse
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlds_bridge.core.errors import BridgeError, ConfigError

CONNECTIONS = 16
_ATTEMPTS = 10
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 20.0  # about a minute in all
_PATIENCE = 300  # seconds; the stores' libraries retry too, and wait long for a server that says nothing
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf", "http": "http", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime")


class FileStatus(NamedTuple):
    size: int
    version: str
    """Changes when the content does, where the store tells."""


@dataclass(frozen=True)
class Remote:
    """A URL with the few methods of `Path` that datasets are read through.

    A store that cannot be reached raises a plain `BridgeError`. A `DataError` would let `skip_bad` take an
    outage for damage.
    """

    url: str
    _known: list[FileStatus | None] = field(default_factory=list, compare=False, repr=False)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return Remote(f"{self.url}/{urllib.parse.quote(name) if self._is_web else name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        return Remote(self.url.rpartition("/")[0]) if self.url.count("/") > 2 else self

    def resolve(self) -> "Remote":
        return self

    def exists(self) -> bool:
        """Whether it is a file."""
        return self.status() is not None

    def status(self) -> FileStatus | None:
        """As it was when first asked."""
        if not self._known:
            try:
                self._known.append(_status(self._call(lambda store: store.info(self.url))))
            except FileNotFoundError:
                self._known.append(None)
        return self._known[0]

    def folders(self) -> list["Remote"]:
        return [self / name for name, entry in self.listing().items() if entry["type"] == "directory"]

    def listing(self) -> dict[str, Any]:
        """What the store says of each child. Nothing, on a web server that has no index pages."""
        try:
            entries = self._call(lambda store: store.ls(self.url + "/" * self._is_web, detail=True))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        names = (entry["name"].rstrip("/").rpartition("/")[2] for entry in entries)
        return dict(zip(map(urllib.parse.unquote, names) if self._is_web else names, entries, strict=True))

    def read_bytes(self) -> bytes:
        return self._call(lambda store: store.cat_file(self.url))

    def read(self, offset: int, size: int) -> bytes:
        exact = {"cache_type": "none"} if self.url.startswith("hf://") else {}  # it would read 5 MB ahead
        data = (
            self._call(lambda store: store.cat_file(self.url, start=offset, end=offset + size, **exact))
            if size
            else b""
        )
        if len(data) > size:
            raise BridgeError(f"The server of {self} does not serve byte ranges. Download the dataset first.")
        return data

    def upload(self, path: "os.PathLike[str]") -> None:
        self._call(lambda store: store.put_file(os.fspath(path), self.url))

    @property
    def _is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def _call(self, request: Callable[[Any], Any]) -> Any:
        store = _store(self.url.partition("://")[0], os.getpid())
        deadline = time.monotonic() + _PATIENCE
        for attempt in range(_ATTEMPTS):
            try:
                return request(store)
            except Exception as error:  # each store's library has errors of its own
                fault = error.__cause__ if self._is_web and error.__cause__ else error
                code = getattr(fault, "status", None) or getattr(fault, "code", None)
                if isinstance(fault, FileNotFoundError | NotADirectoryError) or code == 404:
                    raise
                if isinstance(fault, PermissionError) or code in (401, 403) or "Credential" in type(fault).__name__:
                    raise ConfigError(
                        f"Access to {self} is refused ({fault}). Set up the store's credentials, or for a public "
                        "bucket FSSPEC_S3_ANON=true or FSSPEC_GS_TOKEN=anon."
                    ) from error
                if attempt + 1 == _ATTEMPTS or time.monotonic() > deadline or isinstance(fault, NotImplementedError):
                    raise BridgeError(
                        f"{self} cannot be reached after {attempt + 1} tries ({fault!r}). Check the address and "
                        "the network, and run again."
                    ) from error
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1.5))


_jitter = random.SystemRandom()  # the user's generator stays as they seeded it


def prefetch_stats(paths: Iterable[object]) -> None:
    """Learn the status of many remote files at once: from their folders' listings, or else side by side."""
    unknown = [path for path in paths if isinstance(path, Remote) and not path._known]
    if not unknown:
        return
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        parents = list({path.parent for path in unknown if not path._is_web})
        listings = dict(zip(parents, pool.map(Remote.listing, parents), strict=True))
        for path in unknown:
            if entry := listings.get(path.parent, {}).get(path.name):
                path._known.append(_status(entry))
        list(pool.map(Remote.status, unknown))


def _status(entry: dict[str, Any]) -> FileStatus | None:
    version = next((str(entry[key]) for key in _VERSION_KEYS if entry.get(key)), "")
    return FileStatus(int(entry.get("size") or 0), version) if entry["type"] == "file" else None


@functools.cache
def _store(protocol: str, process: int) -> Any:
    """One for each process, since connections do not survive a fork."""
    import fsspec

    try:
        return fsspec.filesystem(protocol, skip_instance_cache=True, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        cure = f'Install rlds-bridge with the extra "{_EXTRAS[protocol]}".' if protocol in _EXTRAS else "Check it."
        raise ConfigError(f"{protocol}:// cannot be read ({error}). {cure}") from None
