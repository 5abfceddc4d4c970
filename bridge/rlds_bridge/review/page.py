"""The viewer's page. With episodes in it, it is one HTML file that needs no server and no network."""

import base64
import hashlib
import importlib.resources
import json
from collections.abc import Iterable, Iterator

_SCRIPTS = ("elements", "sources", "plots", "player", "list", "main")
_SIGNATURE_END = b"img-src data:;"


def page(contents: Iterable[tuple[str, object]] | None = None) -> Iterator[bytes]:
    """The HTML, a part at a time. `contents` are JSON values, each with its kind. Without them it asks its server.

    A dataset's text is only ever JSON, which the script shows as text. The page's policy lets no other script run.
    """
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    html = _read("page.html").replace("SCRIPT_DIGEST", digest)
    yield html.replace("CONNECT", "'self'" if contents is None else "'none'").encode()
    for kind, content in contents or ():
        text = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
        yield f'<script type="application/json" class="{kind}">{text}</script>\n'.encode()
    yield f"<script>{script}</script>\n".encode()


def signature() -> bytes:
    """How every page starts that any release has written."""
    return _read("page.html").encode().partition(_SIGNATURE_END)[0]


def _read(name: str) -> str:
    return (importlib.resources.files(__package__) / "viewer" / name).read_text("utf-8")
