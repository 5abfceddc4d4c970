"""Write api.md from the docstrings of the public names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).resolve().parents[1]
MODULES = ("rlds_bridge", "rlds_bridge.octo", "rlds_bridge.ports", "rlds_logger")
RETURNED = (
    "rlds_bridge.formats.episodes.EpisodeSequence",
    "rlds_bridge.index.statistics.VectorStatistics",
    "rlds_bridge.pipeline.iterator.SampleIterator",
    "rlds_bridge.octo.dataset.OctoDataset",
    "rlds_bridge.jobs.job.Report",
    "rlds_bridge.jobs.merge.MergeReport",
)
"""Classes that public calls return, and that programs have no need to import."""
FIRST = ("TorchRLDSDataset",)
"""What comes first in its section, and so has the methods that it shares with others described."""
SPECIAL_METHODS = ("__len__", "__iter__")
HEADINGS = {"parameters": "Argument", "attributes": "Attribute", "raises": "Raises"}
HEAD = """# API reference

`docs/make_api.py` makes this page from the docstrings. Anything that is not listed here is internal.
"""


def text() -> str:
    """The whole page."""
    loader = griffe.GriffeLoader(search_paths=[ROOT / "bridge", ROOT / "logger"], docstring_parser="google")
    for package in ("rlds_bridge", "rlds_logger"):
        loader.load(package)
    modules = loader.modules_collection
    sections = {
        f"`{name}`": {export: modules[f"{name}.{export}"] for export in modules[name].exports} for name in MODULES
    }
    sections["Returned objects"] = {path.rpartition(".")[2]: modules[path] for path in RETURNED}
    lines = [HEAD]
    first_owners: dict[str, str] = {}
    for title, members in sections.items():
        lines += [f"## {title}\n", " · ".join(f"[`{name}`](#{name.lower()})" for name in members) + "\n"]
        for name, member in sorted(members.items(), key=lambda item: item[0] not in FIRST):
            lines += [f"### {name}\n", *entry(name, member, first_owners)]
    return "\n".join(lines)


def entry(name: str, member: Any, first_owners: dict[str, str]) -> Iterator[str]:
    """The paragraphs on one function, class or constant. `first_owners` says where each method is described."""
    if not member.docstring:
        raise ValueError(f"{name} has no docstring.")
    if member.is_function or (member.is_class and has_constructor(member)):
        yield f"```text\n{signature(name, member)}\n```\n"
    yield from described(member)
    if not member.is_class:
        return
    members = {key: inner for key, inner in member.all_members.items() if is_listed(key, inner)}
    if attributes := {key: inner.docstring.value for key, inner in members.items() if inner.is_attribute}:
        yield table("Attribute", attributes)
    shared: dict[str, list[str]] = {}
    for key, inner in members.items():
        if not inner.is_function:
            continue
        owner = first_owners.setdefault(inner.canonical_path, name)
        if owner != name:
            shared.setdefault(owner, []).append(f"`{key}`")
        else:
            yield f"#### `{name}.{key}({', '.join(parameters(inner))})`\n"
            yield from described(inner)
    for owner, keys in shared.items():
        yield f"It also has {', '.join(keys)}, as [`{owner}`](#{owner.lower()}) does.\n"


def has_constructor(member: Any) -> bool:
    """Whether programs make instances of this class themselves."""
    return bool(parameters(member)) and member.path not in RETURNED and member.name != "Frames"


def is_listed(name: str, member: Any) -> bool:
    is_public = not name.startswith("_") or name in SPECIAL_METHODS
    return bool(is_public and member.docstring and not member.docstring.value.startswith("Internal"))


def signature(name: str, member: Any) -> str:
    one_line = f"{name}({', '.join(parameters(member))})"
    return one_line if len(one_line) <= 100 else f"{name}(\n" + "".join(f"    {p},\n" for p in parameters(member)) + ")"


def parameters(member: Any) -> list[str]:
    """Each parameter with its default, and `*` before the first that is keyword-only."""
    found: list[str] = []
    for parameter in member.parameters:
        field = member.all_members.get(parameter.name) if member.is_class else None
        is_hidden = field and (
            "init=False" in str(getattr(field, "source", ""))
            or (field.docstring and not is_listed(parameter.name, field))
        )
        if parameter.name in ("self", "cls") or is_hidden:
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not any(item.startswith("*") for item in found):
            found.append("*")
        found.append(
            stars + parameter.name if stars or parameter.default is None else f"{parameter.name}={parameter.default}"
        )
    return found


def described(member: Any) -> Iterator[str]:
    for section in member.docstring.parse("google", warnings=False):
        if isinstance(section.value, str):
            yield f"{section.value}\n"
        elif section.kind.value == "returns":
            yield f"Returns: {' '.join(item.description for item in section.value)}\n"
        else:
            rows = {getattr(item, "name", str(item.annotation)): item.description for item in section.value}
            yield table(HEADINGS[section.kind.value], rows)


def table(heading: str, rows: dict[str, str]) -> str:
    cells = {name: re.sub(r"\s+", " ", meaning).replace("|", "\\|") for name, meaning in rows.items()}
    return f"| {heading} | Meaning |\n|---|---|\n" + "".join(f"| `{name}` | {cell} |\n" for name, cell in cells.items())


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(text())
