"""The forms in which `write_rlds` takes an episode."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import DataError
from rlds_bridge.core.tree import Tree

GivenEpisode: TypeAlias = Episode | Sequence[Mapping[str, Any]]
"""An `Episode`, or a dict for each step. Such a list may also be an `Episode`'s `steps`."""


def as_episode(given: GivenEpisode, add_flags: bool) -> Episode:
    """The episode with a sequence at each leaf. With `add_flags`, it gains those of RLDS's that it lacks."""
    steps, metadata = (given.steps, given.metadata) if isinstance(given, Episode) else (given, {})
    if not isinstance(steps, Mapping):
        if not (isinstance(steps, Sequence) and steps and all(isinstance(step, Mapping) for step in steps)):
            raise DataError(f"expected an Episode, or a list with a dict for each step; found {given!r:.80}.")
        steps = _columns(steps, "")
    elif not isinstance(given, Episode):
        raise DataError("expected an Episode, or a list with a dict for each step; found a dict. Use Episode(steps).")
    episode = Episode(dict(steps), metadata)
    if not add_flags:
        return episode
    at = np.arange(len(episode))
    flags = {"is_first": at == 0, "is_last": at == len(episode) - 1, "is_terminal": np.zeros(len(episode), bool)}
    return Episode(flags | episode.steps, metadata)


def _columns(steps: Sequence[Mapping[str, Any]], prefix: str) -> Tree:
    for number, step in enumerate(steps):
        if not isinstance(step, Mapping) or step.keys() != steps[0].keys():
            found = list(step) if isinstance(step, Mapping) else type(step).__name__
            raise DataError(
                f"step {number}{prefix and f', {prefix}'}: expected the keys {list(steps[0])}, found {found}."
            )
    columns = {key: [step[key] for step in steps] for key in steps[0]}
    return {
        key: _columns(own, f"{prefix}{key}/") if isinstance(own[0], Mapping) else own for key, own in columns.items()
    }
