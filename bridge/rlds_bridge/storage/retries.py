"""Trying a request to a store again for as long as that may help, and naming the cause when it cannot."""

import itertools
import random
import re
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from rlds_bridge.core.errors import BridgeError, ConfigError
from rlds_bridge.core.text import printable

_T = TypeVar("_T")
_ATTEMPTS = 10
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 20.0  # about a minute in all
_PATIENCE = 300  # seconds; the stores' libraries retry too, and wait long for a server that says nothing
_RATE_LIMIT_PATIENCE = 900  # the Hub counts requests in windows of five minutes
_BUGS = (TypeError, AttributeError, NameError)
_THROTTLING_CODES = ("SlowDown", "Throttling")  # S3's way to say 429
_ACCESS_FIXES = {
    "hf": "If the dataset is gated, accept its terms on the Hub. Then log in with `hf auth login`, or set HF_TOKEN.",
    "s3": "Set up AWS credentials, or for a public bucket set FSSPEC_S3_ANON=true.",
    **dict.fromkeys(("gs", "gcs"), "Check the bucket's name, or run `gcloud auth application-default login`."),
}
_jitter = random.SystemRandom()  # the user's generator stays as they seeded it
_sleep = time.sleep


class AccessRefused(ConfigError):
    """The store answered that these credentials may not do this."""


class Unreachable(BridgeError):
    """The store gave no usable answer. It is not a `DataError`, so that nothing takes an outage for damage."""


class BadAnswer(Exception):
    """An answer that cannot be from a store that works, such as a maintenance page. It is tried again."""


def with_retries(url: str, request: Callable[[], _T]) -> _T:
    """The result of a request about `url`. `FileNotFoundError` and our own errors pass as they are."""
    started = time.monotonic()
    failures = 0
    waited = 0.0
    for attempt in itertools.count():
        try:
            return request()
        except (BridgeError, FileNotFoundError, NotADirectoryError, *_BUGS):
            raise
        except Exception as error:  # each store's library has errors of its own
            if is_refusal(error):
                raise refusal(url, error) from error
            pause = min(_FIRST_PAUSE * 2 ** min(attempt, 20), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1.5)
            if is_rate_limit(error) and waited < _RATE_LIMIT_PATIENCE:
                pause = min(pause + _asked_pause(error), _RATE_LIMIT_PATIENCE)
                waited += pause
                if pause > _LONGEST_PAUSE:
                    print(printable(f"Too many requests for {url}: waiting {pause:.0f} s."), file=sys.stderr)
            else:
                failures += 1
                if failures >= _ATTEMPTS or time.monotonic() > started + waited + _PATIENCE or _is_final(error):
                    raise Unreachable(
                        f"{url} cannot be reached after {attempt + 1} tries ({error!r:.400}). Check the address and "
                        "the network, and run again."
                    ) from error
        _sleep(pause)
    raise AssertionError


def http_status(error: BaseException) -> object:
    """The HTTP status behind an error of aiohttp, gcsfs, s3fs or the Hub's client."""
    response = _response(error)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # all that gcsfs leaves of the status
        return HTTPStatus.FORBIDDEN
    return getattr(response, "status_code", None) or getattr(error, "status", None) or getattr(error, "code", None)


def is_refusal(error: BaseException) -> bool:
    """Whether an error says that credentials are missing or do not suffice."""
    if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
        return True
    return http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def refusal(url: str, error: BaseException) -> AccessRefused:
    """The error for a refused request, with the store's own words and what to do."""
    fix = _ACCESS_FIXES.get(url.partition("://")[0], "Check the address and the credentials.")
    return AccessRefused(f"Access to {url} is refused ({' '.join(str(error).split()):.400}). {fix}")


def is_rate_limit(error: BaseException) -> bool:
    """Whether the store works, and wants fewer requests."""
    response = _response(error)
    if isinstance(response, dict) and response.get("Error", {}).get("Code") in _THROTTLING_CODES:
        return True
    return http_status(error) == HTTPStatus.TOO_MANY_REQUESTS


def _response(error: BaseException) -> object:
    response = getattr(error, "response", None)
    return getattr(error.__cause__, "response", None) if response is None else response


def _asked_pause(error: BaseException) -> int:
    """The seconds that a server asks for, in `Retry-After` or in the Hub's `RateLimit`."""
    headers = getattr(_response(error), "headers", None) or getattr(error, "headers", None) or {}
    found = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
    found = found or re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    return int(found[1]) if found else 0


def _is_final(error: BaseException) -> bool:
    return isinstance(error, NotImplementedError) or type(error).__name__ == "OfflineModeIsEnabled"
