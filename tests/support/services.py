"""Stand-ins on loopback for a web server, S3, GCS and the Hub, which answer the calls that the real clients make.

One server is all four, over one folder: `URL/web/`, `s3://bucket/`, `gs://bucket/` and the Hub's `lab/data`.
"""

import contextlib
import email.utils
import hashlib
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pytest

from rlds_bridge.storage import clients, hub, retries


def commit_of(folder):
    return hashlib.sha1(str(folder).encode()).hexdigest()


class Services(ThreadingHTTPServer):
    """`requests` lists what was asked. `fault(request)` may answer in the server's place, and then returns True.

    `repositories` has, by name and then by branch or tag, the folder that the Hub serves.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Request)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.roots = {"web": f"{self.url}/web", "s3": "s3://bucket", "gs": "gs://bucket", "hub": "lab/data"}
        self.repositories = {"lab/data": {"main": root}}
        self.commits = {}
        self.requests = []
        self.fault = None
        self.may_list = True

    def handle_error(self, *_):
        pass  # a client may hang up


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        self.route = urllib.parse.unquote(url.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.route}")
        if self.server.fault and self.server.fault(self):
            return
        if self.route.startswith("/web/"):
            self.send_file(self.server.root / self.route.removeprefix("/web/"))
        elif self.route.startswith("/bucket"):
            self.as_s3(self.route.removeprefix("/bucket").lstrip("/"))
        elif "/storage/v1/b/" in self.route:
            self.as_gcs(self.route.partition("/b/bucket/o")[2].lstrip("/"))
        else:
            self.as_hub()

    do_HEAD = do_POST = do_GET

    def as_s3(self, key):
        root = self.server.root
        if not self.server.may_list and not (root / key).is_file():
            return self.send(403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
        if key:
            return self.send_file(root / key, b"<Error><Code>NoSuchKey</Code></Error>")
        items = [
            f"<CommonPrefixes><Prefix>{path.relative_to(root)}/</Prefix></CommonPrefixes>"
            if path.is_dir()
            else f"<Contents><Key>{path.relative_to(root)}</Key><Size>{path.stat().st_size}</Size>"
            f'<ETag>"{path.stat().st_mtime_ns}"</ETag></Contents>'
            for path in sorted((root / self.query.get("prefix", "")).glob("*"))
        ]
        self.send(
            200, f"<ListBucketResult><KeyCount>{len(items)}</KeyCount>{''.join(items)}</ListBucketResult>".encode()
        )

    def as_gcs(self, key):
        root = self.server.root

        def described(path):
            found = path.stat()
            about = {"name": str(path.relative_to(root)), "bucket": "bucket", "size": str(found.st_size)}
            return {**about, "etag": f"C{found.st_mtime_ns}", "generation": str(found.st_mtime_ns)}

        if not self.server.may_list and not (root / key).is_file():
            return self.send(403, {"error": {"code": 403, "message": "The caller lacks storage.objects.list access."}})
        if self.route.startswith("/download"):
            return self.send_file(root / key)
        if key:
            return self.send(200, described(root / key)) if (root / key).is_file() else self.send(404)
        children = sorted((root / self.query.get("prefix", "")).glob("*"))
        folders = [f"{path.relative_to(root)}/" for path in children if path.is_dir()]
        self.send(200, {"items": [described(path) for path in children if path.is_file()], "prefixes": folders})

    def as_hub(self):
        name, call, revision, inner = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", self.route
        ).groups()
        if name not in self.server.repositories:
            return self.send(401, {"error": "Invalid username or password."}, {"X-Error-Code": "RepoNotFound"})
        refs = self.server.repositories[name]
        self.server.commits |= {commit_of(folder): folder for folder in refs.values()}
        if call == "refs":
            listed = [{"name": ref, "ref": f"refs/tags/{ref}", "targetCommit": "0" * 40} for ref in refs]
            return self.send(200, {"branches": listed[:1], "tags": listed[1:], "converts": []})
        root = (refs | self.server.commits).get(revision or "main")
        if root is None:
            return self.send(404, {}, {"X-Error-Code": "RevisionNotFound"})

        def described(path):
            kind = "directory" if path.is_dir() else "file"
            return {"type": kind, "path": str(path.relative_to(root)), "size": path.stat().st_size, "oid": "1"}

        if call == "paths-info":
            asked = urllib.parse.parse_qs(self.body.decode())["paths"]
            self.send(200, [described(root / path) for path in asked if (root / path).exists()])
        elif call == "tree" and (root / inner).is_dir():
            self.send(200, list(map(described, sorted((root / inner).iterdir()))))
        elif call == "resolve" and (root / inner).is_file():
            self.send_file(root / inner)
        elif call in ("tree", "resolve"):
            self.send(404, {}, {"X-Error-Code": "EntryNotFound"})
        else:
            self.send(200, {"id": name, "sha": commit_of(root)})

    def send_file(self, path, if_missing=b""):
        if not path.is_file():
            return self.send(404, if_missing)
        data = path.read_bytes()
        version = path.stat().st_mtime_ns
        headers = {"Last-Modified": email.utils.formatdate(version / 1e9, usegmt=True), "ETag": f'"{version}"'}
        if self.route.startswith("/download"):
            headers = {"X-Goog-Generation": version}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted is None:
            return self.send(200, data, headers)
        start = int(wanted[1])
        if start >= len(data):
            return self.send(416)
        part = data[start : int(wanted[2] or len(data)) + 1]
        self.send(206, part, {**headers, "Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})

    def send(self, status, content=b"", headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True


def forget_stores():
    for cached in (clients._client, hub._commit, hub._format_tag, hub._default_revision):
        cached.cache_clear()
    hub._misses.clear()
    hub._asked_revisions.clear()


@contextlib.contextmanager
def serving(root):
    """Serve `root`, and point this process and its children there. No client is given anything but the address."""
    with Services(root) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "HF_ENDPOINT"):
            patch.setenv(name, server.url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "none")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("CLOUDSDK_CONFIG", str(root / ".no-credentials"))
        patch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        # The Hub's client read its address when it was imported.
        constants = huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        patch.setattr(constants, "ENDPOINT", server.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        patch.setattr(retries, "_FIRST_PAUSE", 0.0001)
        forget_stores()
        try:
            yield server
        finally:
            server.shutdown()
            forget_stores()
