"""Making pytree libraries look inside a subclass of `dict`, which they would take for a leaf."""

import functools
import sys
from typing import Any

from rlds_bridge.torch import compat


def register_with_imported_libraries(kind: type[dict[str, Any]]) -> None:
    """Register `kind` with JAX and optree, if the program has imported them. dm-tree and tf.nest need nothing."""
    if sys.modules.get("jax"):
        _register_with_jax(kind)
    if sys.modules.get("optree"):
        _register_with_optree(kind)


@functools.cache
def _register_with_jax(kind: type[dict[str, Any]]) -> None:
    tree_util = sys.modules["jax"].tree_util

    def flatten(node: dict[str, Any]) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        keys = tuple(sorted(node))
        return [(tree_util.DictKey(key), node[key]) for key in keys], keys

    tree_util.register_pytree_with_keys(kind, flatten, lambda keys, values: kind(zip(keys, values, strict=True)))


@functools.cache
def _register_with_optree(kind: type[dict[str, Any]]) -> None:
    def flatten(node: dict[str, Any]) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        keys = tuple(sorted(node))
        return [node[key] for key in keys], keys, keys

    sys.modules["optree"].register_pytree_node(
        kind,
        flatten,
        lambda keys, values: kind(zip(keys, values, strict=True)),
        namespace=compat.optree_default_namespace(),
    )
