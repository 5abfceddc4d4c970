"""Describe a dataset, or list the datasets under a folder."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from rlds_bridge.cli.output import say
from rlds_bridge.core.errors import DataError
from rlds_bridge.formats.registry import datasets_under, is_dataset, open_reader
from rlds_bridge.storage.files import Location, location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    from rlds_bridge.review.overview import overview

    def listed(child: Location) -> dict[str, Any]:
        try:
            return overview(open_reader(child), read=False)
        except DataError as error:
            return {"path": str(child), "error": str(error)}

    path = location(options.path)
    if not is_dataset(path) and (children := datasets_under(path)):
        about: dict[str, Any] = {"datasets": list(map(listed, children))}
        lines = [f"{one['path']}: {one.get('error') or _summary(one)}" for one in about["datasets"]]
    else:
        about = overview(open_reader(path))
        lines = list(_lines(about))
    say(*([json.dumps(about, indent=2)] if options.json else [line.replace("\n", "\\n") for line in lines]))


def _summary(about: dict[str, Any]) -> str:
    splits = ", ".join(f"{split} {count}" for split, count in about["splits"].items())
    return f"{about['format']}, {about['episodes']} episodes ({splits or 'no split'}), {about['bytes'] / 1e6:,.1f} MB"


def _lines(about: dict[str, Any]) -> Iterator[str]:
    lengths = about["lengths"]
    recipe = about["recipe"]
    sampled = "" if lengths["episodes"] == about["episodes"] else f", in the first {lengths['episodes']} episodes"
    yield f"{about['name']} in {about['path']}"
    yield _summary(about) + (f", {about['rate']:g} steps a second" if about["rate"] else "")
    yield "Lengths{}: {min} to {max} steps, {mean:.1f} on average, {total} in all".format(sampled, **lengths)
    yield f"Tasks{sampled}: {about['distinct_tasks']}"
    yield from (f"  {count:6}  {task}" for task, count in about["tasks"].items())
    yield "Schema:"
    yield from (f"  {key}: {kind}" for key, kind in about["schema"].items())
    yield f"Recipe: {recipe['origin'] if recipe else 'none, since it has no numbers under action'}"
    for key, value in (recipe or {}).items():
        if value and key != "origin":
            items = [f"{view} = {key}" for view, key in value.items()] if isinstance(value, dict) else value
            yield f"  {key}: {', '.join(items) if isinstance(items, list) else items}"
    yield from (f"Fault: {fault}" for fault in about["faults"])
