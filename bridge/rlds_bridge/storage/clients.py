"""One client for each kind of store, around its fsspec file system.

fsspec gives a range's bytes and drops the headers that came with them. Those tell which version of the file the
bytes are from, and whether they are from that file at all, so ranges are requested one level lower.
"""

import datetime
import functools
import os
import sys
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.storage import hub
from rlds_bridge.storage.retries import http_status, is_refusal

_T = TypeVar("_T")
Entry: TypeAlias = dict[str, Any]
"""What a store says of a file or a folder, in fsspec's terms."""
EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf", "http": "http", "https": "http"}
"""By protocol, the extra that installs its client."""


class Answer(NamedTuple):
    """The bytes that a store sent, and what it said about them."""

    data: bytes
    file_size: int | None = None
    """The size of the whole file, if the store sent a range and told it."""
    versions: frozenset[str] = frozenset()
    """The file's ETag, generation and time, as far as the store told them."""
    is_page: bool = False
    """Whether it is declared as HTML, which no file of a dataset is."""

    @classmethod
    def from_http(cls, data: bytes, headers: Mapping[str, str]) -> "Answer":
        headers = {name.lower(): value for name, value in headers.items()}
        versions = {version_text(headers.get(name)) for name in ("etag", "x-goog-generation", "last-modified")}
        total = headers.get("content-range", "").rpartition("/")[2]
        is_page = headers.get("content-type", "").startswith("text/html")
        return cls(data, int(total) if total.isdigit() else None, frozenset(versions - {""}), is_page)


class Client:
    """Any fsspec file system. Each method raises `FileNotFoundError` for what the store does not have."""

    def __init__(self, file_system: Any) -> None:
        self._file_system = file_system

    def info(self, url: str) -> Entry:
        return self._file_system.info(url)

    def list_folder(self, url: str) -> list[Entry]:
        return self._file_system.ls(url, detail=True)

    def read(self, url: str, span: range | None) -> Answer:
        """Some of a file's bytes, or all of them."""
        if span is None:
            return Answer(self._file_system.cat_file(url))
        return Answer(self._file_system.cat_file(url, start=span.start, end=span.stop))

    def upload(self, path: str, url: str) -> None:
        self._file_system.put_file(path, url)

    def _wait_for(self, coroutine: Callable[..., Any], *arguments: object) -> Any:
        from fsspec.asyn import sync

        return sync(self._file_system.loop, coroutine, *arguments)


class _WebClient(Client):
    def info(self, url: str) -> Entry:
        try:
            return super().info(url)
        except FileNotFoundError as error:  # fsspec raises this for every fault
            if error.__cause__ is None or http_status(error.__cause__) == HTTPStatus.NOT_FOUND:
                raise
            raise error.__cause__ from None

    def list_folder(self, url: str) -> list[Entry]:
        return super().list_folder(f"{url}/")

    def read(self, url: str, span: range | None) -> Answer:
        return self._wait_for(self._get, url, span)

    async def _get(self, url: str, span: range | None) -> Answer:
        options = dict(self._file_system.kwargs)
        options["headers"] = {**options.get("headers", {}), **_range_header(span)}
        session = await self._file_system.set_session()
        async with session.get(self._file_system.encode_url(url), **options) as response:
            if response.status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(url)
            response.raise_for_status()
            return Answer.from_http(await response.read(), response.headers)


class _S3Client(Client):
    def read(self, url: str, span: range | None) -> Answer:
        bucket, key, version = self._file_system.split_path(url)
        options = {"VersionId": version} if version else {}
        options |= {**self._file_system.req_kw, **_range_header(span)}
        response = self._file_system.call_s3("get_object", Bucket=bucket, Key=key, **options)
        answer = Answer.from_http(self._wait_for(self._body, response), response["ResponseMetadata"]["HTTPHeaders"])
        return answer._replace(versions=(answer.versions | {version_text(response.get("LastModified"))}) - {""})

    @staticmethod
    async def _body(response: Mapping[str, Any]) -> bytes:
        try:
            return await response["Body"].read()
        finally:
            response["Body"].close()


class _GcsClient(Client):
    """One bucket. Where no credentials are set up, it is asked without any until it refuses.

    gcsfs would first look for a cloud machine's metadata server, which elsewhere takes seconds in every process.
    """

    def __init__(self, connect: Callable[..., Any]) -> None:
        self._connect = connect
        self._is_anonymous = not _has_google_credentials()
        super().__init__(connect(token="anon") if self._is_anonymous else connect())

    def info(self, url: str) -> Entry:
        return self._request(lambda: self._file_system.info(url))

    def list_folder(self, url: str) -> list[Entry]:
        return self._request(lambda: self._file_system.ls(url, detail=True))

    def read(self, url: str, span: range | None) -> Answer:
        address = self._file_system.url(url)
        headers, data = self._request(lambda: self._file_system.call("GET", address, headers=_range_header(span)))
        return Answer.from_http(data, headers)

    def upload(self, path: str, url: str) -> None:
        self._request(lambda: self._file_system.put_file(path, url))

    def _request(self, request: Callable[[], _T]) -> _T:
        was_anonymous = self._is_anonymous
        try:
            return request()
        except Exception as error:
            # A bucket whose readers pay answers an unknown one with a `ValueError`.
            if not (was_anonymous and (is_refusal(error) or isinstance(error, ValueError))):
                raise
        if self._is_anonymous:
            self._file_system = self._connect()
            self._is_anonymous = False
        return request()


class _HubClient(Client):
    def read(self, url: str, span: range | None) -> Answer:
        if hub.is_pinned(url):  # the file system would list the file's folder first, in every process
            return Answer.from_http(*hub.get(url, _range_header(span)))
        if span is None:
            return super().read(url, None)
        return Answer(self._file_system.cat_file(url, start=span.start, end=span.stop, cache_type="none"))


def client_for(url: str) -> Client:
    """This process's client for a URL. Connections do not survive a fork."""
    protocol, _, path = url.partition("://")
    return _client(protocol, path.partition("/")[0] if EXTRAS.get(protocol) == "gcs" else "", os.getpid())


def version_text(value: object) -> str:
    """The same text from a listing and from a header, which differ in quotes and in fractions of a second."""
    if isinstance(value, datetime.datetime):
        return str(int(value.timestamp()))
    return str(value or "").strip('"')


@functools.cache
def _client(protocol: str, bucket: str, process: int) -> Client:
    import fsspec

    extra = EXTRAS.get(protocol)
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        fix = f'Install rlds-bridge with the extra "{extra}".' if extra else "Check it."
        raise ConfigError(f"{protocol}:// cannot be read ({error}). {fix}") from None
    package = kind.__module__.partition(".")[0]
    if package == "gcsfs":
        from gcsfs.core import GCSFileSystem

        kind = GCSFileSystem  # the default is a subclass that uses gRPC, which hangs after a fork
    connect = functools.partial(kind, skip_instance_cache=True, use_listings_cache=False)
    if package == "gcsfs":
        return _GcsClient(connect)
    if extra == "http":
        return _WebClient(connect())
    return {"s3fs": _S3Client, "huggingface_hub": _HubClient}.get(package, Client)(connect())


def _range_header(span: range | None) -> dict[str, str]:
    return {} if span is None else {"Range": f"bytes={span.start}-{span.stop - 1}"}


def _has_google_credentials() -> bool:
    """Whether the user gave gcsfs a token, or has one of the files that it takes them from."""
    from fsspec.config import conf

    if any("token" in conf.get(protocol, {}) for protocol in ("gs", "gcs")):
        return True
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    files = [Path(gcloud, "application_default_credentials.json"), Path(os.path.expanduser("~/.gcs_tokens"))]
    return bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")) or any(map(os.path.exists, files))


def _forget_event_loop() -> None:
    """fsspec before 2025.5.1 keeps its loop in a forked child, where no thread runs it."""
    module = sys.modules.get("fsspec.asyn")
    if module and not hasattr(module, "reset_after_fork"):
        module.reset_lock()


os.register_at_fork(after_in_child=_forget_event_loop)
