"""Look at episodes in a browser: with --serve all of them, and mark them; otherwise a few, as one HTML file."""

import argparse
import contextlib
import errno
import os
import shlex
import sys
import warnings
import webbrowser
from pathlib import Path

from rlds_bridge.cli.arguments import numbers
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import snake_case
from rlds_bridge.formats.marks import MARKS_NAME
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.review.view import default_path, write_view
from rlds_bridge.storage.files import local_path

_PORT = 8642


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH")
    add("--serve", action="store_true", help="serve the whole dataset to this machine, and save marks")
    add("--port", type=int, metavar="N", help=f"with --serve (default: {_PORT}, or any that is free)")
    add("--marks", metavar="FILE", help=f"with --serve, where marks are saved (default: PATH/{MARKS_NAME})")
    add("--split", default="all", help="a TFDS expression (default: all)")
    add("--episodes", type=numbers, metavar="0-9,15", help="positions within the split (default: the last ones)")
    add("--output", "-o", metavar="FILE", help="write here, and open no browser (default: in the cache folder)")
    add("--skip-bad", action="store_true", help="believe the files where the metadata disagrees")


def run(options: argparse.Namespace) -> None:
    if options.serve and (options.output or options.episodes or options.split != "all"):
        raise ConfigError(
            "--serve shows every episode, and writes no page. Leave out --output, --episodes and --split."
        )
    if not options.serve and (options.marks or options.port is not None):
        raise ConfigError("--marks and --port go with --serve.")
    reader = open_checked(options.path, options.skip_bad)
    if options.serve:
        _serve(reader, options)
        return
    target = local_path(options.output) if options.output else default_path(reader)
    if target.suffix not in (".html", ".htm"):
        raise ConfigError(f"--output names an .html file; found {target}.")
    written, total = write_view(reader, target, options.split, options.episodes)
    more = " Choose others with --episodes, or see all with --serve." if written < total else ""
    say(f"Wrote {written} of {total} episodes to {target}.{more}")
    if not options.output:
        _open_browser(target.as_uri())


def _serve(reader: DatasetReader, options: argparse.Namespace) -> None:
    from rlds_bridge.review.server import ViewerServer
    from rlds_bridge.review.session import Review

    if not 0 <= (options.port or 0) < 2**16:
        raise ConfigError(f"--port is from 0 to 65535; found {options.port}.")
    marks = local_path(options.marks) if options.marks else _default_marks(reader)
    warnings.simplefilter("ignore")  # what reading warns of is a finding in the list
    with contextlib.closing(Review(reader, marks, options.skip_bad)) as review:
        try:
            server = ViewerServer(review, _PORT if options.port is None else options.port)
        except OSError as error:
            if options.port is not None or error.errno != errno.EADDRINUSE:
                raise ConfigError(f"Port {options.port} cannot be used ({error.strerror}). Choose another.") from None
            server = ViewerServer(review, 0)
        with server, contextlib.suppress(KeyboardInterrupt):
            say(
                f"Serving {reader.episode_count} episodes at {server.url}", f"Marks are saved in {marks}. Ctrl-C stops."
            )
            sys.stdout.flush()
            _open_browser(server.url)
            server.serve_forever()
    if marks.exists():
        say(f"`rlds-bridge edit {shlex.quote(options.path)} --marks {shlex.quote(str(marks))}` applies the marks.")


def _default_marks(reader: DatasetReader) -> Path:
    """In the dataset's folder or, where nothing can be saved there, in the current one."""
    root = reader.path
    if isinstance(root, Path) and root.is_dir() and os.access(root, os.W_OK):
        return root / MARKS_NAME
    return local_path(f"{snake_case(reader.name)}.{MARKS_NAME}")


def _open_browser(url: str) -> None:
    has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_screen:  # without one, webbrowser would start a text browser
        webbrowser.open(url)
