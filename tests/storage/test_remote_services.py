"""gs:// and hf:// through their real clients, against stand-ins on loopback for the few calls that they make."""

import json
import os
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.lerobot_sets import make
from support.toy_data import python, write

CLIENT = """
import sys
def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        assert (arguments if event == "socket.getaddrinfo" else arguments[1])[0] == "127.0.0.1", arguments
sys.addaudithook(guard)
import rlds_bridge as rb, rlds_bridge.storage.remote
rlds_bridge.storage.remote._ATTEMPTS = 2
for root in sys.argv[1:]:
    sources = [rb.Source(f"{root}/{name}", split="train") for name in ("toy", "videos")]
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 8))], blocks=rb.Blocks(window=16, lanes=2))
    print([int(sample["observation"]["image_primary"].sum()) for sample in rb.TorchRLDSDataset(pipeline, repeat=False)])
"""


class Service(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.send([self.of_hub(self.server.root / name) for name in asked if (self.server.root / name).exists()])

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        route, query, root = urllib.parse.unquote(url.path), dict(urllib.parse.parse_qsl(url.query)), self.server.root
        if match := re.fullmatch(r"(?:/download/storage/v1/b/bucket/o|/datasets/lab/data/resolve/main)/(.+)", route):
            start, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-99999999")))
            return self.send((root / match[1]).read_bytes()[start : last + 1] if (root / match[1]).is_file() else None)
        if match := re.fullmatch(r"/storage/v1/b/bucket/o/(.+)", route):
            return self.send(self.of_bucket(root / match[1]) if (root / match[1]).is_file() else None)
        if route.rstrip("/") == "/storage/v1/b/bucket/o":
            children = list((root / query.get("prefix", "")).glob("*"))
            folders = [f"{path.relative_to(root)}/" for path in children if path.is_dir()]
            return self.send(
                {"items": [self.of_bucket(path) for path in children if path.is_file()], "prefixes": folders}
            )
        if match := re.fullmatch(r"/api/datasets/lab/data/tree/main/?(.*)", route):
            return self.send(
                list(map(self.of_hub, (root / match[1]).iterdir())) if (root / match[1]).is_dir() else None
            )
        self.send({"id": "lab/data"} if route.startswith("/api/datasets/lab/data") else None)

    def of_bucket(self, path):
        return {
            "name": str(path.relative_to(self.server.root)),
            "bucket": "bucket",
            "size": str(path.stat().st_size),
            "etag": "1",
        }

    def of_hub(self, path):
        kind = "directory" if path.is_dir() else "file"
        return {"type": kind, "path": str(path.relative_to(self.server.root)), "size": path.stat().st_size, "oid": "1"}

    def send(self, content):
        body = content if isinstance(content, bytes) else json.dumps({} if content is None else content).encode()
        self.send_response(404 if content is None else 200)
        for header in {
            "Content-Length": len(body),
            **({"X-Error-Code": "EntryNotFound"} if content is None else {}),
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


def test_both_give_the_local_samples(tmp_path):
    write(tmp_path), make(tmp_path / "videos", (3, 4))
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.root, url = tmp_path, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "STORAGE_EMULATOR_HOST": url,
            "FSSPEC_GS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
        settings |= {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        try:
            lines = python(
                CLIENT, tmp_path, "gs://bucket", "hf://datasets/lab/data", env=os.environ | settings
            ).splitlines()
        finally:
            server.shutdown()
    assert len(json.loads(lines[0])) == 26 and lines == lines[:1] * 3
