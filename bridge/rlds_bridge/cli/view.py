"""Write the newest episodes as one HTML file, with cameras, plots and a scrubber, and open it."""

import argparse
import os
import re
import sys
import webbrowser
from collections.abc import Iterator
from typing import Any

from rlds_bridge.cli.arguments import numbers
from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import ConfigError, DataError
from rlds_bridge.formats.registry import open_checked
from rlds_bridge.recipes.catalogue import stored_rate
from rlds_bridge.review.page import page, shown
from rlds_bridge.storage.cache import cache_folder
from rlds_bridge.storage.files import local_path
from rlds_bridge.storage.writing import atomic_write

_MOST_EPISODES = 50
_MOST_IMAGES = 5000  # about 70 MB, which a browser opens in a second or two


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH")
    add("--split", default="all", help="a TFDS expression (default: all)")
    add("--episodes", type=numbers, metavar="0-9,15", help="positions within the split (default: the last ones)")
    add("--output", "-o", metavar="FILE", help="write here, and open no browser (default: in the cache folder)")
    add("--skip-bad", action="store_true", help="believe the files where LeRobot's metadata disagrees")


def run(options: argparse.Namespace) -> None:
    folder = open_checked(options.path, options.skip_bad)
    places = [(shard, number) for shard, records in folder.select(options.split) for number in records]
    if not places:
        raise ConfigError(f"{folder.path} has no episode in {options.split!r}.")
    beyond = [at for at in options.episodes or () if at >= len(places)]
    if beyond:
        raise ConfigError(f"{options.split!r} has {len(places)} episodes, numbered from 0, so no episode {beyond[:1]}.")
    written = []

    def episodes() -> Iterator[dict[str, Any]]:
        images = 0
        for shard, number in [places[at] for at in options.episodes or ()] or places[: -_MOST_EPISODES - 1 : -1]:
            split, span = next(item for item in folder.spans.items() if shard.first + number in item[1])
            written.append(label := f"{split} episode {shard.first + number - span.start}")
            try:
                yield (episode := shown(label, shard.read(number, folder.schema).episode, stored_rate(folder)))
                images += sum(map(len, episode["cameras"].values()))
            except DataError as error:
                yield {"label": label, "error": str(error)}
            if images > _MOST_IMAGES and not options.episodes:
                return

    default = re.sub(r"\W", "_", folder.name)[:80] + ".html"
    target = local_path(options.output) if options.output else cache_folder("views") / default
    if target.suffix not in (".html", ".htm"):
        raise ConfigError(f"--output names an .html file; found {target}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    atomic_write(target, page(folder.name, episodes()))
    more = " Choose others with --episodes." if len(written) < len(places) else ""
    say(f"Wrote {len(written)} of {len(places)} episodes to {target}.{more}")
    has_screen = sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if has_screen and not options.output:
        webbrowser.open(target.as_uri())
