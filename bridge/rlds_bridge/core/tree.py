"""Nested dicts, and the `a/b/c` paths that name their leaves."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

Tree = dict[str, Any]
_TREES = (dict, Mapping)


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and value of every leaf."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves by path. A key may itself hold `/`, so paths are looked up whole and never split."""
    return dict(leaves(tree))


def map_leaves(function: Callable[[Any], Any], tree: Mapping[str, Any]) -> Tree:
    """A new tree with `function`'s result at each leaf."""
    # Arrays and dicts are told first, since asking for a `Mapping` costs more than most `function`s.
    return {
        key: function(value)
        if isinstance(value, np.ndarray) or not isinstance(value, _TREES)
        else map_leaves(function, value)
        for key, value in tree.items()
    }


def take(tree: Mapping[str, Any], rows: Any) -> Tree:
    """Index the first axis of every leaf."""
    return {k: take(v, rows) if isinstance(v, dict) else v[rows] for k, v in tree.items()}


def nested(values: Mapping[str, Any], separator: str = ".") -> Tree:
    """The tree that these separated names describe.

    A name that goes on past another's, as `action.joints` past `action`, keeps the rest in one key.
    """
    tree: Tree = {}
    for name in sorted(values):
        node = tree
        key, *rest = name.split(separator)
        while rest and isinstance(node.setdefault(key, {}), dict):
            node = node[key]
            key = rest.pop(0)
        node[separator.join([key, *rest])] = values[name]
    return tree
