"""A pipeline, opened: its datasets indexed, checked against each other and weighted."""

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import printable
from rlds_bridge.formats.exclusions import read_exclusions
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.registry import open_all
from rlds_bridge.pipeline.config import Pipeline, Source
from rlds_bridge.pipeline.fetch import open_pieces
from rlds_bridge.pipeline.order import Order
from rlds_bridge.pipeline.sources import Member
from rlds_bridge.pipeline.views import resolve
from rlds_bridge.recipes.catalogue import resolve_alias


class Mixture:
    """`like_octo` keeps Octo's masks, depth scale, rounding and dataset sizes, which its checkpoints expect."""

    def __init__(self, pipeline: Pipeline, *, train: bool, like_octo: bool = False) -> None:
        sources = pipeline.sources
        folders = open_all((resolve_alias(source.path), source.skip_bad) for source in sources)
        names = [source.name or folder.name for source, folder in zip(sources, folders, strict=True)]
        if len(set(names)) != len(names):
            raise ConfigError(f"Two sources share a name: {names}. Give each its own name=.")
        self.train = train
        self.like_octo = like_octo
        parts = zip(sources, folders, _exclusions(sources, folders), strict=True)
        self.members = [Member(*part, pipeline, train=train, like_octo=like_octo) for part in parts]
        # Without the recipes, which may be lambdas that a spawned worker could not be sent.
        self.pipeline = replace(pipeline, sources=[Source(source.path) for source in sources])
        self.views = [
            resolve(camera, kind, self.members, train=train, lenient=like_octo)
            for kind, cameras in (("image", pipeline.cameras), ("depth", pipeline.depth))
            for camera in cameras
        ]
        layouts = {member.name: member.index.layout for member in self.members}
        self.action_dim = _width("action", pipeline.action_dim, {n: len(x.action) for n, x in layouts.items()})
        states = {name: len(layout.state) for name, layout in layouts.items() if layout.state}
        self.proprio_dim = _width("proprio", pipeline.proprio_dim, states) if pipeline.proprio else 0
        for name, layout in layouts.items():
            if len(layout.action_shape) != 1 and (not layout.action_shape[0] >= pipeline.horizon):
                raise ConfigError(
                    f"{name} stores chunks of {layout.action_shape[0]} actions, fewer than the horizon of "
                    f"{pipeline.horizon}."
                )
            if len(layout.action_shape) != 1 and pipeline.future_actions is not None:
                raise ConfigError(f"{name} stores chunks of actions, so it takes horizon= and not future_actions=.")
        self._weigh(np.array([source.weight for source in sources], np.float64))
        lengths = [member.kept[: None if w else 0] for member, w in zip(self.members, self.weights, strict=True)]
        self.order = Order(lengths, pipeline.seed, pipeline.subsample_length if train else None)
        self.pieces = open_pieces(self.members, self.views, self.weights, pipeline)
        if os.environ.get("RANK", "0") == "0":
            print(printable(str(self)), file=sys.stderr)

    def __str__(self) -> str:
        lines = []
        for member, weight in zip(self.members, self.weights, strict=True):
            dropped = ", ".join(f"{count} {reason}" for reason, count in member.dropped.items())
            dropped = dropped and f"; without {dropped}"
            size = f"{len(member.lengths)} episodes, {member.kept.sum()} steps"
            lines.append(f"{weight:7.2%}  {member.name} {member.split}: {size}{dropped}")
            if member.bgr:
                keys = ", ".join(sorted(member.bgr))
                lines.append(f"{'':9}swapping red and blue in {keys}, stored as BGR; Source(bgr=False) leaves them")
        return "\n".join(lines)

    def _weigh(self, given: NDArray[np.float64]) -> None:
        if not given.any():
            raise ConfigError("Every source has weight 0.")
        steps = np.array([member.kept.sum() for member in self.members])
        empty = [
            f"{member.name} has no episode left in {member.split!r} (dropped: {member.dropped or 'none'})."
            for member, weight in zip(self.members, given, strict=True)
            if weight and not len(member.lengths)
        ]
        weights = given * (steps > 0)
        if empty:
            message = f"{' '.join(empty)} Choose another split or filter, or leave the source out."
            if self.train or not weights.any():
                raise ConfigError(message)
            warnings.warn(message, stacklevel=2)  # a small set has no last 5%, which need not stop validation
        if self.like_octo:
            steps = np.array([member.statistics.num_transitions for member in self.members])
        if self.pipeline.balance_weights:
            weights *= steps
        self.weights = weights / weights.sum()


def _exclusions(sources: Sequence[Source], folders: Sequence[DatasetReader]) -> list[frozenset[int]]:
    """A list that several sources share need only be about one of them."""
    found: dict[DatasetReader, frozenset[int]] = {}
    for path in {source.exclude for source in sources}:
        sharing = [folder for source, folder in zip(sources, folders, strict=True) if source.exclude == path]
        found.update(zip(sharing, read_exclusions(path, sharing), strict=True))
    return [found[folder] for folder in folders]


def _width(what: str, wanted: int | None, widths: dict[str, int]) -> int:
    if not (widths or wanted):
        raise ConfigError(f"{what}=True, but no dataset's recipe has a state.")
    widest = max(widths.values(), default=0)
    if not (widest <= wanted if wanted else len(set(widths.values())) == 1):
        raise ConfigError(
            f"The {what} widths are {widths}. Pad them with {what}_dim={widest} or more "
            f"(max_{what}_dim under Octo's names)."
        )
    return wanted or widest
