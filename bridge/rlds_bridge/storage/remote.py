"""Files in object stores and on web servers. Every answer is checked, since an outage can look like data."""

import bisect
import io
import os
import sys
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Literal, NamedTuple, TypeVar

from rlds_bridge.core.errors import BridgeError, DataChangedError
from rlds_bridge.storage import hub
from rlds_bridge.storage.clients import EXTRAS, Answer, Client, Entry, client_for, version_text
from rlds_bridge.storage.remote_file import RemoteFile
from rlds_bridge.storage.retries import AccessRefused, BadAnswer, http_status, refusal, with_retries

_T = TypeVar("_T")
CONNECTIONS = 16
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "LastModified", "mtime")
_LARGEST_GAP = 1 << 16  # ranges this close are fetched as one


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
    witness: "Remote | None" = field(default=None, compare=False, repr=False)
    """A file that the store is known to have. That another is missing is believed only while this one is not."""
    _known: Entry = field(default_factory=dict, compare=False, repr=False)
    """What the store first said of it. Empty until then."""

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return Remote(f"{self.url}/{urllib.parse.quote(name) if self._is_web else name}", self.witness)

    @property
    def name(self) -> str:
        return hub.repository_name(self.url) or self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        if self.url.count("/") <= 2 or hub.repository_name(self.url):
            return self
        return Remote(self.url.rpartition("/")[0], self.witness)

    def resolve(self) -> "Remote":
        return self

    def refreshed(self) -> "Remote":
        """The same URL, about which the store will be asked again."""
        return Remote(self.url, self.witness)

    def exists(self) -> bool:
        """Whether it is a file. A store that may not be listed refuses to tell a missing file from a forbidden one."""
        return self._entry()["type"] == "file"

    def is_dir(self) -> bool:
        return self._entry()["type"] == "directory"

    def status(self) -> FileStatus | None:
        """Its size and version when the store was first asked, or None if it was no file."""
        entry = self._entry()
        if entry["type"] == "refused":
            raise AccessRefused(entry["reason"])
        return _status(entry)

    def iterdir(self) -> list["Remote"]:
        """Its children, which know what the listing said of them. Empty on a web server that has no index pages."""
        children = {}
        for entry in self._confirmed(self._list, lambda entries: not entries):
            name = entry["name"].rstrip("/").rpartition("/")[2]
            child = self / (urllib.parse.unquote(name) if self._is_web else name)
            if entry["type"] == "directory" or not self._is_web:  # an index page tells no sizes
                child._known.update(entry)
            children[name] = child
        return list(children.values())

    def open(self, mode: Literal["rb"]) -> io.RawIOBase:
        """A file object, for libraries that want to seek and read."""
        found = self.status()
        return RemoteFile(self.read, found.size if found else 0, (self.url, found))

    def read_bytes(self) -> bytes:
        """The whole file as it is now."""
        answer = self._confirmed(self._read_whole, lambda answer: not (answer and _is_plausible(answer)))
        if answer is None:
            raise FileNotFoundError(self.url)
        return answer.data

    def read(self, offset: int, size: int) -> bytes:
        """One range of the version that `status` gives, in one request. It is short if the file ends first.

        Raises `DataChangedError` if the store no longer has that version.
        """
        if not size:
            return b""
        pinned = self.status()
        if pinned is None:
            raise FileNotFoundError(self.url)
        span = range(offset, min(offset + size, pinned.size))
        if offset < 0 or not span:
            return b""
        return self._call(lambda client: self._read_checked(client, span, pinned))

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

    def check_unchanged(self) -> None:
        """Raise `DataChangedError` if the latest read found that the store no longer has the version of `status`."""
        if change := self._known.get("change"):
            raise DataChangedError(f"{self} was {change} while in use. Restore it, or open the dataset again.")

    def upload(self, path: "os.PathLike[str]") -> None:
        """Copy a local file here."""
        self._call(lambda client: client.upload(os.fspath(path), self.url))

    @property
    def _is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def _call(self, request: Callable[[Client], _T]) -> _T:
        client = client_for(self.url)
        return with_retries(self.url, lambda: request(client))

    def _entry(self) -> Entry:
        if not self._known:
            self._known.update(self._confirmed(self._info, lambda entry: not _is_versioned_file(entry)))
        return self._known

    def _confirmed(self, request: Callable[[Client], _T], is_doubtful: Callable[[_T], bool]) -> _T:
        """The result of a request. One that an outage could have caused must come again once the witness is seen."""

        def attempt(client: Client) -> _T:
            result = request(client)
            if self.witness is None or not is_doubtful(result):
                return result
            self._check_witness(client)
            again = request(client)
            if again != result and is_doubtful(again):
                self._check_witness(client)
            return again

        return self._call(attempt)

    def _check_witness(self, client: Client) -> None:
        """Raise unless the store gives a file that it is known to have."""
        if self.witness is None:
            raise BadAnswer("the file was there before, and now the server gives something else")
        entry = self.witness._info(client)
        if entry["type"] == "refused":
            raise AccessRefused(entry["reason"])
        if _status(entry) != self.witness.status() and not _is_versioned_file(entry):
            raise BadAnswer(f"the server no longer gives {self.witness}, so it is failing or the dataset was removed")

    def _info(self, client: Client) -> Entry:
        try:
            return client.info(self.url)
        except FileNotFoundError:
            return {"type": "missing"}
        except Exception as error:  # each store's library has errors of its own
            if http_status(error) != HTTPStatus.FORBIDDEN or self.url.startswith("hf://"):
                raise
            return {"type": "refused", "reason": str(refusal(self.url, error))}

    def _list(self, client: Client) -> list[Entry]:
        try:
            return client.list_folder(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _read_whole(self, client: Client) -> Answer | None:
        try:
            return client.read(self.url, None)
        except FileNotFoundError:
            return None

    def _read_checked(self, client: Client, span: range, pinned: FileStatus) -> bytes:
        try:
            answer = client.read(self.url, span)
        except Exception as error:
            if isinstance(error, FileNotFoundError) or http_status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self._check_version(client, pinned)
                raise BadAnswer("the server has the file, and does not give its bytes") from error
            raise
        fits = len(answer.data) == len(span) and answer.file_size in (None, pinned.size)
        if not (fits and self._is_vouched_for(answer, pinned)):
            self._check_version(client, pinned)
            if len(span) < len(answer.data) == pinned.size and not answer.is_page:
                raise BridgeError(f"The server of {self} does not serve byte ranges. Download the dataset first.")
            if not fits or (answer.is_page and answer.file_size is None):
                raise BadAnswer(f"expected {len(span)} bytes of the file, found {len(answer.data)} of something else")
        self._known.pop("change", None)  # it was restored
        return answer.data

    def _is_vouched_for(self, answer: Answer, pinned: FileStatus) -> bool:
        """Whether an answer itself shows that it is of the pinned version, which saves asking."""
        if hub.is_pinned(self.url):
            return answer.file_size is not None or not answer.is_page
        return not answer.versions.isdisjoint([pinned.version, version_text(self._known.get("generation"))])

    def _check_version(self, client: Client, pinned: FileStatus) -> None:
        """Raise unless the store still has the pinned version."""
        entry = self._info(client)
        if _status(entry) == pinned:
            return
        if not _is_versioned_file(entry):
            self._check_witness(client)
            entry = self._info(client)
            if _status(entry) == pinned:
                raise BadAnswer("the server failed for a moment")
        if entry["type"] == "refused":
            raise AccessRefused(entry["reason"])
        change = "changed or replaced" if _status(entry) else "removed"
        self._known["change"] = change
        self.check_unchanged()


def prefetch_stats(paths: Iterable[object]) -> None:
    """Learn the status of many remote files at once: from their folders' listings, or else side by side."""
    unknown = [path for path in paths if isinstance(path, Remote) and not path._known]
    if not unknown:
        return
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        parents = {path.parent for path in unknown if not path._is_web}
        listed = {child: child._known for children in pool.map(_listable_children, parents) for child in children}
        for path in unknown:
            path._known.update(listed.get(path, {}))
        list(pool.map(Remote.exists, unknown))


def is_open_to_all(path: object) -> bool:
    """Whether another process can read this path. A store such as `memory://` exists only in this one."""
    return not isinstance(path, Remote) or path.url.partition("://")[0] in EXTRAS


def current_settings() -> dict[str, Any]:
    """The stores' endpoints and credentials that fsspec was given, if it is in use, for `apply_settings`."""
    return dict(sys.modules["fsspec"].config.conf) if "fsspec" in sys.modules else {}


def apply_settings(settings: dict[str, Any]) -> None:
    """Reach the stores as another process does."""
    if settings:
        import fsspec

        fsspec.config.conf.update(settings)


def _listable_children(folder: Remote) -> list[Remote]:
    try:
        return folder.iterdir()
    except AccessRefused:
        return []


def _status(entry: Entry) -> FileStatus | None:
    if entry["type"] != "file":
        return None
    versions = (version_text(entry.get(key)) for key in _VERSION_KEYS)
    return FileStatus(int(entry.get("size") or 0), next(filter(None, versions), ""))


def _is_versioned_file(entry: Entry) -> bool:
    """Whether an entry is more than an error page or a proxy's excuse could give."""
    found = _status(entry)
    return bool(found and found.version) and "text/html" not in str(entry.get("mimetype") or entry.get("ContentType"))


def _is_plausible(answer: Answer) -> bool:
    """Whether a whole file is more than an error page could give."""
    return bool(answer.versions) and not answer.is_page
