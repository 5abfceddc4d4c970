"""Write the newest episodes as one HTML file, with cameras, plots and a scrubber, and open it."""

import argparse
import os
import sys
import webbrowser

from rlds_bridge.cli.arguments import numbers
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.review.view import default_path, write_view
from rlds_bridge.storage.files import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH")
    add("--split", default="all", help="a TFDS expression (default: all)")
    add("--episodes", type=numbers, metavar="0-9,15", help="positions within the split (default: the last ones)")
    add("--output", "-o", metavar="FILE", help="write here, and open no browser (default: in the cache folder)")
    add("--skip-bad", action="store_true", help="believe the files where the metadata disagrees")


def run(options: argparse.Namespace) -> None:
    reader = open_checked(options.path, options.skip_bad)
    target = local_path(options.output) if options.output else default_path(reader)
    if target.suffix not in (".html", ".htm"):
        raise ConfigError(f"--output names an .html file; found {target}.")
    written, total = write_view(reader, target, options.split, options.episodes)
    more = " Choose others with --episodes." if written < total else ""
    say(f"Wrote {written} of {total} episodes to {target}.{more}")
    has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_screen and not options.output:  # without a screen, webbrowser would start a text browser
        webbrowser.open(target.as_uri())
