"""Describe a dataset, or list the datasets under a folder."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from rlds_bridge.cli.output import say
from rlds_bridge.formats.registry import datasets_under, is_dataset, open_reader
from rlds_bridge.review.overview import brief_overview, overview
from rlds_bridge.storage.files import location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    path = location(options.path)
    if not is_dataset(path) and (children := datasets_under(path)):
        about: dict[str, Any] = {"datasets": [brief_overview(child) for child in children]}
        lines = [f"{one['path']}: {one.get('error') or _summary(one)}" for one in about["datasets"]]
    else:
        about = overview(open_reader(path))
        lines = list(_lines(about))
    if options.json:
        say(json.dumps(about, indent=2))
    else:
        say(*(line.replace("\n", "\\n") for line in lines))


def _summary(about: dict[str, Any]) -> str:
    splits = ", ".join(f"{split} {count}" for split, count in about["splits"].items())
    return f"{about['format']}, {about['episodes']} episodes ({splits or 'no split'}), {about['bytes'] / 1e6:,.1f} MB"


def _lines(about: dict[str, Any]) -> Iterator[str]:
    lengths = about["lengths"]
    sampled = "" if lengths["episodes"] == about["episodes"] else f", in the first {lengths['episodes']} episodes"
    rate = f", {about['rate']:g} steps a second" if about["rate"] else ""
    yield f"{about['name']} in {about['path']}"
    yield _summary(about) + rate
    yield "Lengths{}: {min} to {max} steps, {mean:.1f} on average, {total} in all".format(sampled, **lengths)
    yield f"Tasks{sampled}: {about['distinct_tasks']}"
    for task, count in about["tasks"].items():
        yield f"  {count:6}  {task}"
    yield "Schema:"
    for key, kind in about["schema"].items():
        yield f"  {key}: {kind}"
    yield from _recipe_lines(about["recipe"])
    for fault in about["faults"]:
        yield f"Fault: {fault}"


def _recipe_lines(recipe: dict[str, Any] | None) -> Iterator[str]:
    if recipe is None:
        yield "Recipe: none, since it has no numbers under action"
        return
    yield f"Recipe: {recipe['origin']}"
    for name, value in recipe.items():
        if isinstance(value, dict):
            value = [f"{view} = {key}" for view, key in value.items()]
        if isinstance(value, list):
            value = ", ".join(value)
        if value and name != "origin":
            yield f"  {name}: {value}"
