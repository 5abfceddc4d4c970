"""A real S3-compatible server on loopback, which is rclone's, behind a proxy that makes it slow and unreliable."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_UNAVAILABLE = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


def has_rclone() -> bool:
    """Whether an rclone with `serve s3`, which came with version 1.65, is on the path."""
    return (
        bool(shutil.which("rclone"))
        and b"s3" in subprocess.run(["rclone", "serve", "--help"], capture_output=True).stdout
    )


class Proxy:
    """A TCP proxy on loopback that counts `requests`, answered `bytes` and `injected` faults.

    Each request waits `delay` seconds. A share `faults` of them get an error, no answer, or half of one.
    """

    def __init__(self, target: int) -> None:
        self.delay = 0.0
        self.faults = 0.0
        self.requests = 0
        self.bytes = 0
        self.injected = 0
        self._target = target
        self._random = random.Random(0)
        self._count_lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=[self._listener.accept()[0]], daemon=True).start()

    def _forward(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            cut = threading.Event()
            answers = threading.Thread(target=self._answer, args=[server, client, cut], daemon=True)
            answers.start()
            try:
                while (data := client.recv(1 << 16)) and self._lets_through(data, client, cut):
                    server.sendall(data)
            finally:
                with contextlib.suppress(OSError):
                    server.shutdown(socket.SHUT_RDWR)
                answers.join()

    def _lets_through(self, data: bytes, client: socket.socket, cut: threading.Event) -> bool:
        if not data.startswith((b"GET ", b"HEAD ")):
            return True
        with self._count_lock:
            fault = self._random.choice(["error", "silence", "half"]) if self._random.random() < self.faults else None
            self.requests += 1
            if fault:
                self.injected += 1
        time.sleep(self.delay)
        if fault == "error":
            client.sendall(_UNAVAILABLE)
        if fault == "half":
            cut.set()
        return fault in (None, "half")

    def _answer(self, server: socket.socket, client: socket.socket, cut: threading.Event) -> None:
        outlet, inlet = os.pipe()  # splicing copies nothing, so the proxy takes little from what is measured
        with contextlib.suppress(OSError):
            while size := os.splice(server.fileno(), inlet, 1 << 16):
                with self._count_lock:
                    self.bytes += size
                if cut.is_set():
                    client.sendall(os.read(outlet, size)[:-20])
                    break
                while size:
                    size -= os.splice(outlet, client.fileno(), size)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        os.close(outlet)
        os.close(inlet)


@contextlib.contextmanager
def serving(root: Path, protocol: str = "s3") -> Iterator[Proxy]:
    """Serve each folder in `root` as a bucket. S3 clients of this process and its children are pointed here alone."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        "rclone",
        "serve",
        protocol,
        str(root),
        f"--addr=127.0.0.1:{port}",
        f"--config={os.devnull}",
    ]
    if protocol == "s3":
        command += ["--auth-key=key,secret", "--etag-hash="]
    before = dict(os.environ)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, contextlib.closing(Proxy(port)) as proxy:
        try:
            while not _answers(port):
                if server.poll() is not None:
                    raise RuntimeError(f"{' '.join(command)} failed.")
                time.sleep(0.05)
            if protocol == "s3":
                os.environ.update(AWS_ENDPOINT_URL=proxy.url, AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret")
                os.environ.update(
                    AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1"
                )
            yield proxy
        finally:
            server.kill()
            for name in os.environ.keys() - before.keys():
                if name.startswith("AWS_"):
                    del os.environ[name]


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
