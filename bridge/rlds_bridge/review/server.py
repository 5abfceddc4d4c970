"""The viewer's HTTP server. It listens on loopback, and answers only pages that it served itself."""

import json
import re
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from rlds_bridge.core.errors import BridgeError
from rlds_bridge.review.page import page
from rlds_bridge.review.session import Review

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")  # any port, since an SSH tunnel may have another
_LARGEST_BODY = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ViewerServer(ThreadingHTTPServer):
    """Serves one review. Port 0 stands for any that is free."""

    def __init__(self, review: Review, port: int) -> None:
        super().__init__((_LOOPBACK, port), _Handler)
        self.review = review
        self.page = b"".join(page())

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        review = self.server.review
        answers: dict[str, Callable[[], object]] = {
            "/api/update": lambda: review.update(
                query.get("version", ""),
                _number(query.get("since", "0")),
                [_number(part) for part in query.get("wanted", "").split(",") if part],
            ),
            "/api/episode": lambda: review.episode(_number(query["number"])),
            "/api/frames": lambda: review.frames(
                *(_number(query[name]) for name in ("number", "camera", "first", "count"))
            ),
        }
        if not self._is_allowed(may_be_linked=url.path == "/"):
            return
        if url.path == "/":
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page)
        elif url.path in answers:
            self._answer(answers[url.path])
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        if not self._is_allowed(may_be_linked=False):
            return
        if self.path != "/api/mark" or self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.BAD_REQUEST, "Only marks are taken, as JSON.")
        else:
            self._answer(self._mark)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Say nothing of each request."""

    def _mark(self) -> None:
        size = _number(self.headers.get("Content-Length", ""))
        if size > _LARGEST_BODY:
            raise ValueError(f"a mark has at most {_LARGEST_BODY} bytes")
        body = json.loads(self.rfile.read(size))
        self.server.review.mark(_number(str(body["number"])), body["id"], body["changes"])

    def _is_allowed(self, *, may_be_linked: bool) -> bool:
        """Refuse another site's page, and another name that was made to point to this machine."""
        host = self.headers.get("Host", "")
        is_own_origin = self.headers.get("Origin") in (None, f"http://{host}")
        is_own_site = may_be_linked or self.headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        if _OWN_HOST.fullmatch(host) and is_own_origin and is_own_site:
            return True
        self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url} in a browser on this machine, or through SSH.")
        return False

    def _answer(self, work: Callable[[], object]) -> None:
        try:
            body = json.dumps(work(), separators=(",", ":")).encode()
        except (BridgeError, OSError) as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        except (LookupError, TypeError, ValueError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, f"The request is not understood ({error!r}).")
        else:
            self._send(HTTPStatus.OK, "application/json", body)

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self.close_connection = True  # a body may be left unread
        self._send(status, "application/json", json.dumps({"error": message}).encode())

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        headers = {"Content-Type": content_type, "Content-Length": str(len(body)), **_HEADERS}
        if self.close_connection:
            headers["Connection"] = "close"
        try:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:  # the page was closed
            self.close_connection = True


def _number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"expected a number from 0 up; found {text!r:.40}")
    return int(text)
