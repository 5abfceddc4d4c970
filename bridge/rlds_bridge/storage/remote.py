"""Files in object stores and on web servers, through fsspec, with retries."""

import bisect
import datetime
import functools
import io
import itertools
import os
import random
import sys
import time
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from rlds_bridge.core.errors import BridgeError, ConfigError

CONNECTIONS = 16
_ATTEMPTS = 10
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 20.0  # about a minute in all
_PATIENCE = 300  # seconds; the stores' libraries retry too, and wait long for a server that says nothing
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf", "http": "http", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "LastModified", "mtime")
_LARGEST_GAP = 1 << 16  # ranges this close are fetched as one
_BUGS = (TypeError, AttributeError, NameError)  # no second try can help


class FileStatus(NamedTuple):
    """What tells one version of a file from another, without reading it."""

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
    _known: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What the store first said of it, in fsspec's terms. Empty until then."""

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

    def is_dir(self) -> bool:
        return self._entry()["type"] == "directory"

    def status(self) -> FileStatus | None:
        """Its size and version when the store was first asked, or None if it was no file."""
        entry = self._entry()
        if entry["type"] != "file":
            return None
        versions = (_version_text(entry.get(key)) for key in _VERSION_KEYS)
        return FileStatus(int(entry.get("size") or 0), next(filter(None, versions), ""))

    def iterdir(self) -> list["Remote"]:
        """Its children, which know what the listing said of them. Empty on a web server that has no index pages."""
        try:
            entries = self._call(lambda store: store.ls(f"{self.url}/" if self._is_web else self.url, detail=True))
        except (FileNotFoundError, NotADirectoryError):
            return []
        children = {}
        for entry in entries:
            name = entry["name"].rstrip("/").rpartition("/")[2]
            child = self / (urllib.parse.unquote(name) if self._is_web else name)
            if entry["type"] == "directory" or not self._is_web:  # an index page tells no sizes
                child._known.update(entry)
            children[name] = child
        return list(children.values())

    def open(self, mode: Literal["rb"]) -> io.RawIOBase:
        """A file object, for libraries that want to seek and read."""
        return _RemoteFile(self)

    def read_bytes(self) -> bytes:
        return self._call(lambda store: store.cat_file(self.url))

    def read(self, offset: int, size: int) -> bytes:
        """One range, in one request. It is short if the file ends first."""
        if not size:
            return b""
        options = {"cache_type": "none"} if self.url.startswith("hf://") else {}  # it would read 5 MB ahead
        try:
            data = self._call(lambda store: store.cat_file(self.url, start=offset, end=offset + size, **options))
        except _PastTheEnd:
            return b""
        if len(data) > size:
            raise BridgeError(f"The server of {self} does not serve byte ranges. Download the dataset first.")
        return data

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes at each (offset, size), with one request for those that lie close together."""
        starts: list[int] = []
        stops: list[int] = []
        for offset, size in sorted(item for item in ranges if item[1]):
            if stops and offset <= stops[-1] + _LARGEST_GAP:
                stops[-1] = max(stops[-1], offset + size)
            else:
                starts.append(offset)
                stops.append(offset + size)
        fetched = [self.read(start, stop - start) for start, stop in zip(starts, stops, strict=True)]

        def cut(offset: int, size: int) -> bytes:
            request = bisect.bisect(starts, offset) - 1
            start = offset - starts[request]
            return fetched[request][start : start + size]

        return [cut(offset, size) if size else b"" for offset, size in ranges]

    def upload(self, path: "os.PathLike[str]") -> None:
        """Copy a local file here."""
        self._call(lambda store: store.put_file(os.fspath(path), self.url))

    @property
    def _is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def _entry(self) -> dict[str, Any]:
        if not self._known:
            try:
                self._known.update(self._call(lambda store: store.info(self.url)))
            except FileNotFoundError:
                self._known.update(type="missing")
        return self._known

    def _call(self, request: Callable[[Any], Any]) -> Any:
        """The result of a request to the store's file system, tried again for as long as that may help."""
        store = _store(self.url.partition("://")[0], os.getpid())
        deadline = time.monotonic() + _PATIENCE
        for attempt in itertools.count():
            try:
                return request(store)
            except Exception as error:  # each store's library has errors of its own
                fault = error.__cause__ if self._is_web and error.__cause__ else error
                if isinstance(fault, _BUGS):
                    raise fault from None
                code = _http_status(fault)
                if code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    raise _PastTheEnd from error
                if isinstance(fault, FileNotFoundError | NotADirectoryError) or code == 404:
                    raise
                if isinstance(fault, PermissionError) or code in (401, 403) or "Credential" in type(fault).__name__:
                    raise ConfigError(
                        f"Access to {self} is refused ({fault}). Set up the store's credentials, or for a public "
                        "bucket FSSPEC_S3_ANON=true or FSSPEC_GS_TOKEN=anon."
                    ) from error
                if attempt + 1 >= _ATTEMPTS or time.monotonic() > deadline or isinstance(fault, NotImplementedError):
                    raise BridgeError(
                        f"{self} cannot be reached after {attempt + 1} tries ({fault!r}). Check the address and "
                        "the network, and run again."
                    ) from error
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1.5))


_jitter = random.SystemRandom()  # the user's generator stays as they seeded it


class _PastTheEnd(Exception):
    """A range starts beyond the end of its file."""


class _RemoteFile(io.RawIOBase):
    """A `Remote` opened for reading. Each read is one request."""

    def __init__(self, path: Remote) -> None:
        found = path.status()
        self._path = path
        self._size = found.size if found else 0
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        data = self._path.read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data


def prefetch_stats(paths: Iterable[object]) -> None:
    """Learn the status of many remote files at once: from their folders' listings, or else side by side."""
    unknown = [path for path in paths if isinstance(path, Remote) and not path._known]
    if not unknown:
        return
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        parents = {path.parent for path in unknown if not path._is_web}
        listed = {child: child._known for children in pool.map(Remote.iterdir, parents) for child in children}
        for path in unknown:
            path._known.update(listed.get(path, {}))
        list(pool.map(Remote.status, unknown))


def is_open_to_all(path: object) -> bool:
    """Whether another process can read this path. A store such as `memory://` exists only in this one."""
    return not isinstance(path, Remote) or path.url.partition("://")[0] in _EXTRAS


def current_settings() -> dict[str, Any]:
    """The stores' endpoints and credentials that fsspec was given, if it is in use, for `apply_settings`."""
    return dict(sys.modules["fsspec"].config.conf) if "fsspec" in sys.modules else {}


def apply_settings(settings: dict[str, Any]) -> None:
    """Reach the stores as another process does."""
    if settings:
        import fsspec

        fsspec.config.conf.update(settings)


def _version_text(value: object) -> str:
    """The same text from a listing and from a header, which differ in quotes and in fractions of a second."""
    if isinstance(value, datetime.datetime):
        return str(int(value.timestamp()))
    return str(value or "").strip('"')


def _http_status(error: BaseException) -> object:
    """The HTTP status behind an error of aiohttp, gcsfs or s3fs."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None) or getattr(error, "code", None)


@functools.cache
def _store(protocol: str, process: int) -> Any:
    """The fsspec file system of a protocol. There is one for each process, since connections do not survive a fork."""
    import fsspec

    try:
        return fsspec.filesystem(protocol, skip_instance_cache=True, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        fix = f'Install rlds-bridge with the extra "{_EXTRAS[protocol]}".' if protocol in _EXTRAS else "Check it."
        raise ConfigError(f"{protocol}:// cannot be read ({error}). {fix}") from None
