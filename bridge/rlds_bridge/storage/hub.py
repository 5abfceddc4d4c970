"""Datasets on the Hugging Face Hub: their ids, and the commit that each is read at."""

import functools
import importlib
import re
import time
import urllib.parse
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.storage.retries import is_rate_limit, refusal, with_retries

_T = TypeVar("_T")
_PREFIX = "hf://datasets/"
_ADDRESS = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII,
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_FILE_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt")  # "out/statistics.json" names no repository
_FORMAT_TAG = re.compile(r"v(3\.0|2\.[01])(\.\d+)?")
_LEROBOT_MARKER = "meta/info.json"
_LOOK_UP_SECONDS = 5  # a mistyped local path waits no longer for a Hub that says nothing
_READ_SECONDS = 30
_MISS_SECONDS = 30  # all the members of a mix fail on one look-up

_misses: dict[str, tuple[float, str]] = {}
"""By repository, when it was not found and why."""
_asked_revisions: dict[tuple[str, str], str | None] = {}
"""By repository and commit, the revision that the user named."""


class _Address(NamedTuple):
    repository: str
    revision: str | None
    path: str

    @property
    def url(self) -> str:
        revision = f"@{urllib.parse.quote(self.revision, safe='')}" if self.revision else ""
        return f"{_PREFIX}{self.repository}{revision}/{self.path}".rstrip("/")


def find(text: str) -> str | None:
    """The pinned URL of "owner/name[@revision][/path]". None if the Hub has no such dataset, or cannot be asked."""
    address = _parse(text)
    if address is None or address.repository.endswith(_FILE_SUFFIXES):
        return None
    if address.repository in _misses and time.monotonic() < _misses[address.repository][0] + _MISS_SECONDS:
        return None
    if reason := with_retries(address.url, lambda: _why_absent(address)):
        _misses[address.repository] = (time.monotonic(), reason)
        return None
    _misses.pop(address.repository, None)
    return pin(address.url)


def why_not_found(text: str) -> str:
    """A sentence on why `find` did not take this text for a dataset on the Hub. Empty if it never tried."""
    address = _parse(text)
    return _misses[address.repository][1] if address and address.repository in _misses else ""


def pin(url: str) -> str:
    """A Hub dataset's URL at one commit, which is the same for as long as this process lives. Others as they are."""
    address = _parse_url(url)
    if address is None or is_pinned(url):
        return url
    commit = _commit(address.repository, address.revision or _default_revision(address.repository, address.path))
    _asked_revisions.setdefault((address.repository, commit), address.revision)
    return address._replace(revision=commit).url


def unpin(url: str) -> str:
    """The URL as it was before `pin`, for writing: a commit cannot be added to."""
    address = _parse_url(url)
    if address is None or address.revision is None:
        return url
    return address._replace(revision=_asked_revisions.get((address.repository, address.revision), address.revision)).url


def is_pinned(url: str) -> bool:
    """Whether this URL names a commit, whose files never change."""
    address = _parse_url(url)
    return bool(address and _COMMIT.fullmatch(address.revision or ""))


def repository_name(url: str) -> str | None:
    """The name without owner and revision, if this is the URL of a whole repository."""
    address = _parse_url(url)
    return address.repository.partition("/")[2] if address and not address.path else None


def get(url: str, headers: Mapping[str, str]) -> tuple[bytes, Mapping[str, str]]:
    """The body and the headers of one request for a file, with the user's token."""
    from huggingface_hub import hf_hub_url

    utils: Any = importlib.import_module("huggingface_hub.utils")  # its types hide what it documents

    address = _parse_url(url)
    assert address is not None
    source = hf_hub_url(address.repository, address.path, repo_type="dataset", revision=address.revision)
    response = utils.get_session().get(source, headers={**utils.build_hf_headers(), **headers}, timeout=_READ_SECONDS)
    if response.status_code == HTTPStatus.NOT_FOUND and response.headers.get("X-Error-Code") == "EntryNotFound":
        raise FileNotFoundError(url)
    utils.hf_raise_for_status(response)
    return response.content, response.headers


def _parse(text: str) -> _Address | None:
    found = _ADDRESS.fullmatch(text.rstrip("/"))
    if found is None:
        return None
    return _Address(found["repository"], urllib.parse.unquote(found["revision"] or "") or None, found["path"] or "")


def _parse_url(url: str) -> _Address | None:
    return _parse(url.removeprefix(_PREFIX)) if url.startswith(_PREFIX) else None


def _why_absent(address: _Address) -> str | None:
    """Why a repository cannot be had, from a single try, since it may be a mistyped local path."""
    repository = address.repository
    if any(known == repository for known, _ in list(_asked_revisions)):
        return None
    try:
        from huggingface_hub import HfApi, errors
    except ImportError:
        return f'If you mean the dataset {repository} on the Hub, install rlds-bridge with the extra "hf".'
    try:
        HfApi().dataset_info(repository, expand=["sha"], timeout=_LOOK_UP_SECONDS)
    except errors.GatedRepoError as error:
        raise refusal(address.url, error) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        return _not_found(repository)
    except Exception as error:  # the client's errors differ between its releases
        if is_rate_limit(error):
            raise
        return f"The Hub could not be asked for a dataset {repository} ({type(error).__name__}: {error!s:.200})."
    return None


@functools.cache
def _default_revision(repository: str, path: str) -> str | None:
    """The tag that LeRobot reads, or else None for the main branch.

    LeRobot takes the tag of its format's version, and the main branch if there is none. What it would refuse as too
    old is read as the release of that format would. A tag says nothing about what is not a LeRobot dataset.
    """
    tag = _format_tag(repository)
    if tag is None:
        return None
    marker = f"{path}/{_LEROBOT_MARKER}".lstrip("/")
    asked = sorted({marker, _LEROBOT_MARKER, path or marker})
    commit = _commit(repository, tag)
    entries = _ask(repository, lambda api: api.get_paths_info(repository, asked, revision=commit, repo_type="dataset"))
    found = {entry.path for entry in entries}
    return tag if marker in found or found >= {_LEROBOT_MARKER, path} else None


@functools.cache
def _format_tag(repository: str) -> str | None:
    refs = _ask(repository, lambda api: api.list_repo_refs(repository, repo_type="dataset"))
    tags = [tag for ref in [*refs.branches, *refs.tags] if (tag := _FORMAT_TAG.fullmatch(ref.name))]
    # Of one format, the tag without a patch number goes first, and then the highest.
    best = max(tags, key=lambda tag: (tag[1], not tag[2], int((tag[2] or ".0")[1:])), default=None)
    return best[0] if best else None


@functools.cache
def _commit(repository: str, revision: str | None) -> str:
    def request(api: Any) -> str:
        return api.dataset_info(repository, revision=revision, expand=["sha"], timeout=_READ_SECONDS).sha

    commit = _ask(f"{repository}@{revision}" if revision else repository, request)
    if not _COMMIT.fullmatch(str(commit)):
        raise DataError(f"The Hub named no commit for {repository}, but {commit!r:.80}. Check HF_ENDPOINT.")
    return commit


def _ask(name: str, request: Callable[[Any], _T]) -> _T:
    """The result of a request to the Hub's API about the repository, or repository@revision, `name`."""
    try:
        from huggingface_hub import HfApi, errors
    except ImportError as error:
        raise ConfigError(f'hf:// cannot be read ({error}). Install rlds-bridge with the extra "hf".') from None

    def attempt() -> _T:
        try:
            return request(HfApi())
        except errors.GatedRepoError as error:
            raise refusal(_PREFIX + name, error) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise DataError(_not_found(name.partition("@")[0])) from None
        except errors.RevisionNotFoundError:
            raise DataError(f"The Hub has no revision {name}. Name a branch, a tag or a commit after the @.") from None

    return with_retries(_PREFIX + name, attempt)


def _not_found(repository: str) -> str:
    return (
        f"The Hub has no dataset {repository}, or it is private. Check the name, or log in with `hf auth login` or "
        "HF_TOKEN."
    )
